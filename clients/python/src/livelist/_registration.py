"""Keeps one executor registered."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ._errors import Error, Refused, Unreachable
from ._route import Route, log
from ._stream import FIRST_PATIENCE, Stream, keep_trying
from .v1.liveness_pb2 import KeepAliveRequest, RenewRequest
from .v1.liveness_pb2_grpc import LivenessStub
from .v1.registry_pb2 import AttachRequest, AttachResponse, DeregisterRequest, RegisterRequest
from .v1.registry_pb2_grpc import RegistryStub
from .v1.watchers_pb2 import StopAndWaitRequest
from .v1.watchers_pb2_grpc import WatchersStub

WARM_UP_STEPS = 5


@dataclass(frozen=True)
class State:
    """The registry's last word on an instance."""

    registered: bool = False
    drained: bool = False
    """An operator keeps it off the list, by a drain or by a manual list that it is not on."""
    error: Error | None = None
    """Why it is not registered. After a `Refused`, the library has stopped trying."""


class Registration:
    """Made by `Client.attach`. As a context manager, it waits to be registered, and ends with `close`."""

    def __init__(
        self,
        route: Route,
        instance: RegisterRequest,
        warm_up: float,
        on_change: Callable[[State], None] | None,
    ) -> None:
        self.address: str = instance.address
        self.state = State()
        instance.instance_id, instance.status = secrets.token_hex(8), instance.status or "serving"
        self._route, self._instance, self._on_change = route, instance, on_change
        self._weight, self._warm_up = (
            instance.weight,
            warm_up if 0 < instance.weight <= 10_000 else 0,
        )
        self._listed_at: float | None = None
        self._patience = FIRST_PATIENCE
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._stream: Stream[KeepAliveRequest, AttachResponse] | None = None
        threading.Thread(target=self._run, name="livelist", daemon=True).start()

    def __enter__(self) -> "Registration":
        try:
            self.wait_registered(timeout=10)
        except Unreachable as error:
            log.warning("%s is not registered yet: %s", self.address, error)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait_registered(self, timeout: float | None = None) -> None:
        """Raises Refused, or Unreachable at the timeout."""
        with self._changed:
            self._changed.wait_for(
                lambda: self.state.registered or isinstance(self.state.error, Refused), timeout
            )
            if not self.state.registered:
                raise self.state.error or Unreachable("no server has answered")

    def set_healthy(self, healthy: bool) -> None:
        """An unhealthy instance stays registered, and is off the list."""
        self._set_status("serving" if healthy else "unhealthy")

    def stop_and_wait(self, timeout: float = 45) -> bool:
        """Takes the instance off the list for good. True once every scheduler has let go of it."""
        self._set_status("stopping")
        own, end = self._instance, time.monotonic() + timeout
        request = StopAndWaitRequest(
            group=own.group, appname=own.appname, address=own.address, instance_id=own.instance_id
        )

        def stop(stub: WatchersStub) -> bool:
            left = max(end - time.monotonic(), 0.001)
            request.wait_millis = int(left * 1000)
            return stub.StopAndWait(
                request, timeout=left + FIRST_PATIENCE, metadata=self._route.metadata
            ).wait.done

        return self._route.call(lambda channel: stop(WatchersStub(channel)))

    def close(self, timeout: float = 45) -> bool:
        """Calls `stop_and_wait`, and deregisters. A failure is logged, and gives False."""
        if self._closed.is_set():
            return False
        own, done = self._instance, False
        request = DeregisterRequest(
            group=own.group, appname=own.appname, address=own.address, instance_id=own.instance_id
        )
        try:
            done = self.stop_and_wait(timeout)
            self._closed.set()
            self._route.call(
                lambda to: RegistryStub(to).Deregister(
                    request, timeout=FIRST_PATIENCE, metadata=self._route.metadata
                )
            )
        except Error as error:
            log.warning("cannot deregister %s: %s", self.address, error)
        if not done:
            log.warning("jobs may still come to %s", self.address)
        self._closed.set()
        # Had the stream closed first, the registry would have taken that for a crash.
        self._replace_stream(None)
        return done

    def _set_status(self, status: str) -> None:
        with self._changed:
            if self._instance.status not in ("stopping", status):
                self._instance.status = status
                self._renew()

    def _renew(self) -> None:
        own = self._instance
        with self._changed:
            if self._stream:
                names = {
                    name: getattr(own, name) for name in RenewRequest.DESCRIPTOR.fields_by_name
                }
                self._stream.send(KeepAliveRequest(renew=RenewRequest(**names)))

    def _warm(self) -> float:
        """Sets the weight for this moment of the warm-up, and returns the time of the next step."""
        step, next_at, interval = 0, float("inf"), self._warm_up / WARM_UP_STEPS
        if self._warm_up and self._listed_at is not None:
            step = min(int((time.monotonic() - self._listed_at) / interval), WARM_UP_STEPS)
            next_at = self._listed_at + (step + 1) * interval if step < WARM_UP_STEPS else next_at
        weight = -(-self._weight * (10 + 18 * step) // 100) if self._warm_up else self._weight
        if weight != self._instance.weight:
            self._instance.weight = weight
            self._renew()
        return next_at

    def _set_state(self, state: State) -> None:
        with self._changed:
            old, self.state = self.state, state
            self._changed.notify_all()
        is_news = (old.registered, old.drained, type(old.error)) != (
            state.registered,
            state.drained,
            type(state.error),
        )
        if is_news and self._on_change and not self._closed.is_set():
            try:
                self._on_change(state)
            except Exception:
                log.exception("on_change has failed")

    def _replace_stream(self, new: "Stream[KeepAliveRequest, AttachResponse] | None") -> None:
        with self._changed:
            old, self._stream = self._stream, new
        if old:
            old.close()

    def _run(self) -> None:
        try:
            keep_trying(self._session, self._closed)
        except Refused as refusal:
            if not self._closed.is_set():
                log.warning("%s is not registered: %s", self.address, refusal)
            self._set_state(State(error=refusal))
        self._replace_stream(None)

    def _session(self) -> None:
        stream: Stream[KeepAliveRequest, AttachResponse] | None = None
        try:
            stream = Stream(
                self._route,
                lambda to, requests: LivenessStub(to).KeepAlive(
                    requests, metadata=self._route.metadata
                ),
            )
            self._warm()
            attach = KeepAliveRequest(attach=AttachRequest(instance=self._instance))
            stream.send(attach)
            first = stream.expect(self._patience)
            # The last stream may only be slow, so it stays open until this one has answered.
            self._replace_stream(stream)
            if attach.attach.instance != self._instance:
                self._renew()
            self._keep_alive(stream, first)
        except Unreachable as error:
            self._set_state(State(error=error))
            if stream:
                stream.failed()
            if not stream or stream is not self._stream:
                raise
        finally:
            if stream and stream is not self._stream:
                stream.close()

    def _keep_alive(
        self, stream: Stream[KeepAliveRequest, AttachResponse], first: AttachResponse
    ) -> None:
        pulse, period = first.pulse_millis / 1000, first.renew_millis / 1000
        self._patience = max(pulse, 1)
        reply: AttachResponse | None = first
        heard_at = sent_at = renewed_at = time.monotonic()
        while not self._closed.is_set() or stream is self._stream:
            now = time.monotonic()
            if reply is not None:
                heard_at, drained = now, reply.drained or reply.off_manual_list
                if self._listed_at is None and not drained and self._instance.status == "serving":
                    self._listed_at = now
                self._set_state(State(registered=True, drained=drained))
            if now >= heard_at + 2.5 * pulse:
                raise Unreachable("the server has fallen silent")
            if now >= sent_at + pulse:
                sent_at = now
                if now + pulse > renewed_at + period:
                    renewed_at = now
                    self._renew()
                else:
                    stream.send(KeepAliveRequest())
            reply = stream.receive(min(sent_at + pulse, heard_at + 2.5 * pulse, self._warm()) - now)
