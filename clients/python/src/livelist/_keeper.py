"""Keeps one instance attached: its stream, its pulses, its status and its weight."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from ._checks import Checks
from ._errors import Error, Refused, after_it_has_worked
from ._loop import Timer, Work, log
from ._route import Pauses, Route
from ._stream import FIRST_PATIENCE, Stream
from .v1.liveness_pb2 import KeepAliveRequest, RenewRequest
from .v1.registry_pb2 import AttachResponse, StoreMark

WARM_UP_STEPS = 5


@dataclass(frozen=True)
class State:
    """An instance's state, as of the registry's last answer."""

    registered: bool = False
    drained: bool = False
    """An operator keeps it off the list, by a drain or by a manual list that it is not on."""
    error: Error | None = None
    """Why it is not registered. After a `Refused`, the library has stopped trying."""


@dataclass(frozen=True)
class Terms:
    first: KeepAliveRequest
    """The fixed part of each stream's first request."""
    started_at: float
    warm_up: float
    healthy: bool
    health_check: Callable[[], object] | None
    on_change: Callable[[State], None] | None
    on_program: Callable[[Work], object] | None
    """Runs work on the program's event loop, if it has one, so that a blocked loop sends no pulse."""


class Keeper:
    """Hold the loop's lock to use it."""

    def __init__(self, route: Route, terms: Terms) -> None:
        self.route = route
        self.instance = terms.first.attach.instance
        self.state = State()
        self.mark: StoreMark | None = None
        """The mark in the last answer. It is None until a server has accepted the instance."""
        self.stream: Stream[AttachResponse] | None = None
        """The last stream that answered. It stays open until the next does, since a close counts as a crash."""
        self.lost_at = time.monotonic()
        self.is_leaving = False
        self._loop = route.loop
        self._terms = terms
        self._is_healthy = terms.healthy
        self._passes_checks: bool | None = None
        self._is_stopping = False
        self._step = 0 if terms.warm_up else WARM_UP_STEPS
        self._attempt: Stream[AttachResponse] | None = None
        self._said = RenewRequest()
        self._renewed_at = 0.0
        self._answer = AttachResponse()
        self._pauses = Pauses()
        self._timer = Timer()
        self._warming: Timer | None = None
        self._checks = Checks(
            self._loop, self.instance.address, terms.health_check, self._on_verdict
        )

    def set_healthy(self, healthy: bool) -> None:
        self._is_healthy = healthy
        self._renew_if_changed()

    def set_stopping(self) -> None:
        self._is_stopping = True
        self._checks.stop()
        self._on_verdict(False)

    def close(self) -> None:
        self.is_leaving = True
        self._checks.stop()
        for timer in (self._timer, self._warming or Timer()):
            timer.cancel()
        for stream in filter(None, (self._attempt, self.stream)):
            stream.close()
        self._attempt = None
        self.stream = None

    def _on_verdict(self, passes: bool) -> None:
        is_first = self._passes_checks is None
        self._passes_checks = passes
        if is_first:
            self._after(0, self._attach)
        self._renew_if_changed()

    def _after(self, seconds: float, work: Work) -> None:
        """Sets the next pulse or attempt."""

        def run_unless_replaced() -> None:
            with self._loop.changed:
                if self._timer is timer and not self.is_leaving:
                    work()

        on_program = self._terms.on_program
        self._timer.cancel()
        timer = self._loop.later(
            seconds,
            lambda: on_program(run_unless_replaced) if on_program else run_unless_replaced(),
        )
        self._timer = timer

    def _renewal(self) -> RenewRequest:
        own = self.instance
        status = "serving" if self._is_healthy and self._passes_checks else "unhealthy"
        return RenewRequest(
            group=own.group,
            appname=own.appname,
            address=own.address,
            instance_id=own.instance_id,
            status="stopping" if self._is_stopping else status,
            weight=-(-own.weight * (10 + 18 * self._step) // 100),
        )

    def _renew(self) -> None:
        if self.stream:
            self._said = self._renewal()
            self._renewed_at = time.monotonic()
            self.stream.send(KeepAliveRequest(renew=self._said))

    def _renew_if_changed(self) -> None:
        if self.state.registered and self._said != self._renewal():
            self._renew()

    def _warm_up_further(self) -> None:
        def take_step() -> None:
            self._step += 1
            self._renew_if_changed()
            self._warm_up_further()

        if self._step < WARM_UP_STEPS:
            self._warming = self._loop.later(self._terms.warm_up / WARM_UP_STEPS, take_step)

    def _first_request(self, local_address: str) -> KeepAliveRequest:
        self._said = self._renewal()
        self._renewed_at = time.monotonic()
        request = KeepAliveRequest(last_mark=self.mark)
        request.MergeFrom(self._terms.first)
        request.attach.local_address = local_address
        request.attach.running_for_millis = round(
            (time.monotonic() - self._terms.started_at) * 1000
        )
        request.attach.instance.status = self._said.status
        request.attach.instance.weight = self._said.weight
        return request

    def _attach(self) -> None:
        self._attempt = Stream(
            self.route,
            "Liveness/KeepAlive",
            AttachResponse,
            first=self._first_request,
            on_reply=self._on_answer,
            on_failure=self._on_failure,
            patience=max(self._answer.pulse_millis / 1000, 1) if self.mark else FIRST_PATIENCE,
        )

    def _pulse(self) -> None:
        pulse = self._answer.pulse_millis / 1000
        if not self.stream:
            return
        if time.monotonic() + pulse > self._renewed_at + self._answer.renew_millis / 1000:
            self._renew()
        else:
            self.stream.send(KeepAliveRequest())
        self.stream.expect_within(1.5 * pulse)
        self._after(pulse, self._pulse)

    def _on_answer(self, answer: AttachResponse) -> None:
        if self._attempt:
            if self.stream:
                self.stream.close()
            self.stream = self._attempt
            self._attempt = None
            self._pauses = Pauses()
            self._after(answer.pulse_millis / 1000, self._pulse)
            self.route.answered()
        if self.mark is None:
            log.info("%s is attached to %s", self.instance.address, self.instance.appname)
        self._answer = answer
        self.mark = answer.mark
        drained = answer.drained or answer.off_manual_list
        if drained != self.state.drained:
            log.info(
                "%s is %s", self.instance.address, "drained" if drained else "no longer drained"
            )
        if not self._warming and not drained and self._said.status == "serving":
            self._warm_up_further()
        self._set_state(State(registered=True, drained=drained))
        self._renew_if_changed()

    def _on_failure(self, error: Error) -> None:
        failed = self._attempt or self.stream
        if self._attempt:
            self._attempt.close()
            self._attempt = None
        if self.is_leaving or not failed:
            return
        error = error if self.mark is None else after_it_has_worked(error)
        self._set_state(State(error=error))
        if isinstance(error, Refused):
            log.warning("%s is not registered: %s", self.instance.address, error)
            return self.close()
        self.route.failed(failed.connection, error)
        self._after(self._pauses.next(), self._attach)

    def _set_state(self, state: State) -> None:
        def kind(one: State) -> tuple[bool, bool, bool, bool]:
            return one.registered, one.drained, one.error is None, isinstance(one.error, Refused)

        old = self.state
        self.state = state
        if old.registered and not state.registered:
            self.lost_at = time.monotonic()
        if state.error or kind(old) != kind(state):
            self._loop.changed.notify_all()
        if kind(old) != kind(state) and (on_change := self._terms.on_change):
            self._loop.callbacks.submit(lambda: on_change(state))
