"""A call whose answers are decoded, and whose silence is noticed."""

from collections.abc import Callable
from typing import Generic, TypeVar

from google.protobuf.message import DecodeError, Message

from ._connection import Call
from ._errors import Error, Silent, Unreachable
from ._loop import Timer
from ._route import Route

Reply = TypeVar("Reply", bound=Message)

# How long to wait for a first answer, until a server has said how often it sends pulses.
FIRST_PATIENCE = 5.0


class Stream(Generic[Reply]):
    """It fails once, and stays open until it is closed. Hold the loop's lock to use it."""

    def __init__(
        self,
        route: Route,
        method: str,
        reply_type: type[Reply],
        *,
        first: Callable[[str], Message],
        on_reply: Callable[[Reply], None],
        on_failure: Callable[[Error], None],
        patience: float,
        is_unary: bool = False,
    ) -> None:
        """`first` makes the first request, given our end of the connection."""
        self.connection = route.connection()
        self._loop = route.loop
        self._reply_type = reply_type
        self._first = first
        self._listeners: tuple[Callable[[Reply], None], Callable[[Error], None]] | None = (
            on_reply,
            on_failure,
        )
        self._is_unary = is_unary
        self._silence = Timer()
        self._call = Call(method, self)
        self.connection.start(self._call)
        self.expect_within(patience)

    def send(self, request: Message) -> None:
        self.connection.send(self._call, request.SerializeToString(), self._is_unary)

    def expect_within(self, seconds: float) -> None:
        """Sets the time by which an answer must come, unless an earlier limit is still running."""
        if self._listeners and not self._silence.work:
            self._silence = self._loop.later(
                seconds, lambda: self.ended(Silent("the server has fallen silent"))
            )

    def close(self) -> None:
        self._listeners = None
        self._silence.cancel()
        self.connection.cancel(self._call)

    def opened(self, local_address: str) -> None:
        self.send(self._first(local_address))

    def received(self, message: bytes) -> None:
        self._silence.cancel()
        try:
            reply = self._reply_type.FromString(message)
        except DecodeError:
            return self.ended(Unreachable("the answer is not livelist's"))
        if self._listeners:
            on_reply, _ = self._listeners
            on_reply(reply)

    def ended(self, error: Error) -> None:
        self._silence.cancel()
        if self._listeners:
            _, on_failure = self._listeners
            self._listeners = None
            on_failure(error)
