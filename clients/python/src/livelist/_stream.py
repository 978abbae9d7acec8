"""Streams that can be read with a timeout, and opened again."""

import queue
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import grpc
import tenacity

from ._errors import Error, Unreachable, error_of
from ._route import Route

Request = TypeVar("Request")
Reply = TypeVar("Reply")

# For a first answer, until a server has said how often it speaks.
FIRST_PATIENCE = 5.0


class Stream(Generic[Request, Reply]):
    """A two-way call on a connection of its own."""

    def __init__(
        self, route: Route, start: Callable[[grpc.Channel, Iterator[Request]], Iterable[Reply]]
    ) -> None:
        self._channel, self.failed = route.connect()
        self._requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Reply | Error] = queue.SimpleQueue()
        replies = start(self._channel, iter(self._requests.get, None))
        threading.Thread(target=self._read, args=(replies,), name="livelist", daemon=True).start()

    def _read(self, replies: Iterable[Reply]) -> None:
        try:
            for reply in replies:
                self._replies.put(reply)
            self._replies.put(Unreachable("the server ended the stream"))
        except grpc.RpcError as failure:
            self._replies.put(error_of(failure))

    def send(self, request: Request) -> None:
        self._requests.put(request)

    def receive(self, timeout: float) -> Reply | None:
        """Returns None if nothing comes in time."""
        try:
            reply = self._replies.get(timeout=max(timeout, 0))
        except queue.Empty:
            return None
        if isinstance(reply, Error):
            raise reply
        return reply

    def expect(self, timeout: float) -> Reply:
        reply = self.receive(timeout)
        if reply is None:
            raise Unreachable("the server has fallen silent")
        return reply

    def close(self) -> None:
        self._channel.close()
        self._requests.put(None)


def keep_trying(session: Callable[[], None], closed: threading.Event) -> None:
    """Runs one session after another until `closed`, or until one raises Refused. A session that
    never got going raises Unreachable, which makes the next pause longer."""

    def pause(seconds: float) -> None:
        closed.wait(seconds)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unreachable),
        wait=tenacity.wait_random_exponential(multiplier=0.1, max=2),
        sleep=pause,
    )
    while not closed.is_set():
        retrying(lambda: None if closed.is_set() else session())
        pause(random.uniform(0.05, 0.1))
