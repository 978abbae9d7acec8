"""An executor's registration, and its stop."""

import atexit
import os
import signal
import threading
import time
from types import FrameType

from google.protobuf.message import Message

from . import _arguments
from ._errors import Error, Refused, Silent, Unreachable, after_it_has_worked
from ._keeper import Keeper, State, Terms
from ._loop import log
from ._route import Pauses, Route
from ._stream import Reply, Stream
from .v1.registry_pb2 import DeregisterRequest, DeregisterResponse
from .v1.watchers_pb2 import StopAndWaitRequest, WaitResponse, WaitResult

# A stop's default wait, which is long enough for the sweep of xxl-job's admin.
DEFAULT_WAIT = 45.0
# A stop that takes longer says whom it is waiting for.
QUIET_WAIT = 1.0
# The extra time for an answer to arrive, after the server's wait has ended.
SLACK = 1.5
# A close with no timeout gives up on a frozen registry after this long, so that Docker need not kill it.
FROZEN_AFTER = 6.5


def _given_up(result: WaitResult) -> tuple[str, ...]:
    unnamed = result.watchers_given_up - len(result.given_up_names)
    return (*result.given_up_names, *([f"{unnamed} unnamed"] if unnamed > 0 else []))


def _waited_for(result: WaitResult) -> str:
    names = [watcher.name or watcher.origin for watcher in result.watchers]
    return ", ".join([*names, *result.silent_replicas]) or "the registry to know its schedulers"


class Registration:
    """Made by `Client.attach`. As a context manager, it waits to be registered, and ends with `close`.

    Any thread or callback may use it. In the child of a fork it does nothing, since it is the parent's.
    """

    def __init__(self, route: Route, terms: Terms) -> None:
        self.address: str = terms.first.attach.instance.address
        self.given_up: tuple[str, ...] = ()
        """Whom the last wait gave up on: schedulers that fell silent, and may still send jobs."""
        self._loop = route.loop
        self._is_closed = False
        # The result of the last wait.
        self._was_done: bool | None = None
        with self._loop.changed:
            self._keeper = Keeper(route, terms)

    def __enter__(self) -> "Registration":
        try:
            self.wait_registered(timeout=10)
        except Unreachable as error:
            log.warning("%s is not registered yet: %s", self.address, error)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def state(self) -> State:
        """The state in the registry's last answer."""
        return self._keeper.state

    def wait_registered(self, timeout: float | None = None) -> None:
        """Raises Refused, or Unreachable at the timeout."""
        if not self._loop.is_inherited:
            with self._loop.changed:
                self._loop.changed.wait_for(
                    lambda: self.state.registered or self._keeper.is_leaving, timeout
                )
        if not self.state.registered:
            raise self.state.error or Unreachable("no server has answered")

    def set_healthy(self, healthy: bool) -> None:
        """An unhealthy instance stays registered, and is off the list."""
        if not self._loop.is_inherited:
            with self._loop.changed:
                self._keeper.set_healthy(healthy)

    def stop_and_wait(self, timeout: float = DEFAULT_WAIT) -> bool:
        """Takes the instance off the list for good. True once every scheduler has let go of it, or is in
        `given_up`. While no server answers, it keeps trying until the timeout."""
        return self._stop(_arguments.seconds("timeout", timeout, 0, 3600))

    def close(self, timeout: float | None = None) -> bool:
        """Calls `stop_and_wait`, and deregisters. A failure is logged, and gives False.

        With no timeout it waits for up to 45 s, but only for 7 s on a registry that is frozen."""
        if timeout is not None:
            _arguments.seconds("timeout", timeout, 0, 3600)
        if self._is_closed or self._loop.is_inherited:
            return False
        done = self._stop_and_log(timeout)
        own = self._keeper.instance
        request = DeregisterRequest(
            group=own.group, appname=own.appname, address=own.address, instance_id=own.instance_id
        )
        with self._loop.changed:
            if self._is_closed:
                return done
            self._is_closed = True
            self._keeper.is_leaving = True
            try:
                self._call(
                    "Registry/Deregister",
                    request,
                    DeregisterResponse,
                    3 if self.state.registered else 1,
                )
                log.info("%s has stopped", self.address)
            except Error as error:
                log.warning("cannot deregister %s: %s", self.address, error)
            # Had the stream closed first, the registry would have taken that for a crash.
            self._keeper.close()
            self._loop.changed.notify_all()
        return done

    def stop_before_signals(self) -> "Registration":
        """Holds SIGTERM and SIGINT back until the schedulers have let go, and closes at exit.

        It is for a web server that closes its port on those. Call it on the main thread, once the server has
        set its handlers. A second signal is passed on at once."""
        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
        is_holding = True

        def stop_and_signal(number: int) -> None:
            self._stop_and_log(None)
            if not is_passed_on.is_set():
                os.kill(os.getpid(), number)

        def on_signal(number: int, frame: FrameType | None) -> None:
            nonlocal is_holding
            if is_holding and not self._loop.is_inherited:
                is_holding = False
                self._loop.soon(
                    threading.Thread(target=stop_and_signal, args=[number], daemon=True).start
                )
                return
            is_passed_on.set()
            handler = handlers[signal.Signals(number)]
            if callable(handler):
                handler(number, frame)
            else:
                signal.signal(number, handler)
                os.kill(os.getpid(), number)

        is_passed_on = threading.Event()
        for number, handler in handlers.items():
            if handler != signal.SIG_IGN:
                signal.signal(number, on_signal)
        atexit.register(lambda: self.close(0 if is_passed_on.is_set() else None))
        return self

    def _stop_and_log(self, timeout: float | None) -> bool:
        """A wait that has been done, or has run out with no time of its own, is not made again."""
        if self._was_done or (self._was_done is False and not timeout):
            return self._was_done
        try:
            done = self._stop(timeout)
        except Error as error:
            log.warning("cannot stop %s: %s", self.address, error)
            done = False
        if not done:
            log.warning("jobs may still come to %s", self.address)
        self._was_done = done
        return done

    def _stop(self, timeout: float | None) -> bool:
        if self._loop.is_inherited:
            return False
        with self._loop.changed:
            self._keeper.set_stopping()
            result = self._wait(timeout)
        self.given_up = _given_up(result)
        if self.given_up:
            names = ", ".join(self.given_up)
            log.warning(
                "the wait for %s gave up on %s, which may still send jobs", self.address, names
            )
        self._was_done = result.done or None
        return result.done

    def _wait(self, timeout: float | None) -> WaitResult:
        keeper = self._keeper
        own = keeper.instance
        began = time.monotonic()
        end = began + (DEFAULT_WAIT if timeout is None else timeout)
        request = StopAndWaitRequest(
            group=own.group,
            appname=own.appname,
            address=own.address,
            instance_id=own.instance_id,
            last_mark=keeper.mark,
        )
        longest = QUIET_WAIT
        pauses = Pauses()
        while True:
            self._wait_for_a_server(end, began + FROZEN_AFTER if timeout is None else end)
            left = min(max(end - time.monotonic(), 0.001), longest)
            request.wait_millis = round(left * 1000)
            try:
                result = self._call(
                    "Watchers/StopAndWait", request, WaitResponse, left + SLACK
                ).wait
            except Error as error:
                is_final = isinstance(after_it_has_worked(error), Refused) or keeper.is_leaving
                if is_final or time.monotonic() >= end:
                    raise
                self._loop.wait_until(lambda: False, min(time.monotonic() + pauses.next(), end))
                continue
            if (
                result.done
                or result.still_listed
                or longest > QUIET_WAIT
                or time.monotonic() >= end
            ):
                return result
            log.info("the stop of %s is waiting for %s", self.address, _waited_for(result))
            longest = float("inf")

    def _wait_for_a_server(self, end: float, end_if_frozen: float) -> None:
        """Waits until the stream shows that a server answers, unless the stream has ended for good."""
        keeper = self._keeper
        while not keeper.state.registered and not keeper.is_leaving:
            error = keeper.state.error
            limit = end
            if isinstance(error, Silent):
                limit = min(max(end_if_frozen, keeper.lost_at + SLACK), end)
            # No scheduler has an instance that was never registered.
            if time.monotonic() >= limit or (error and keeper.mark is None):
                raise error or Unreachable("no server has answered")
            self._loop.changed.wait(limit - time.monotonic())

    def _call(
        self, method: str, request: Message, reply_type: type[Reply], patience: float
    ) -> Reply:
        """Asks the server to wait. The call is given up if the registration's stream fails meanwhile."""
        keeper = self._keeper
        stream = keeper.stream
        outcomes: list[Reply | Error] = []

        def end(outcome: Reply | Error) -> None:
            outcomes.append(outcome)
            self._loop.changed.notify_all()

        def is_lost() -> bool:
            return not keeper.is_leaving and (
                keeper.stream is not stream or not keeper.state.registered
            )

        call = Stream(
            keeper.route,
            method,
            reply_type,
            first=lambda _: request,
            on_reply=end,
            on_failure=end,
            patience=patience,
            is_unary=True,
        )
        try:
            self._loop.wait_until(lambda: outcomes or is_lost(), None)
        finally:
            call.close()
        outcome = outcomes[0] if outcomes else Unreachable("the server has been lost")
        if isinstance(outcome, Error):
            raise outcome
        return outcome
