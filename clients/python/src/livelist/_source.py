"""What pickers pick from: a list, the picks from it, and those who wait for either to change."""

import enum
from collections.abc import Callable

from ._chooser import Choice, Chooser, Policy
from ._errors import Error, Unreachable
from ._lists import Endpoint, List
from ._loop import Loop, Work


class Phase(enum.Enum):
    STARTING = "it has no list yet"
    CURRENT = "changes are arriving"
    DOUBTED = "it has just missed its pulses, and picks wait a moment for a current list"
    STALE = "picks take the last list known"
    REFUSED = "the registry has refused for good"
    CLOSED = "it follows no more"


class Listener:
    """Hands a callback each new list. One that is slow gets only the newest."""

    def __init__(self, callback: Callable[[list[Endpoint]], object]) -> None:
        self._callback = callback
        self._due: list[Endpoint] | None = None

    def tell(self, loop: Loop, endpoints: list[Endpoint]) -> None:
        if self._due is None:
            loop.callbacks.submit(lambda: self._call(loop))
        self._due = endpoints

    def _call(self, loop: Loop) -> None:
        with loop.changed:
            endpoints = self._due or []
            self._due = None
        self._callback(endpoints)


class Source:
    """A fixed list, unless a subclass follows the registry. Hold the loop's lock to use it."""

    def __init__(self, loop: Loop, policy: Policy) -> None:
        self.loop = loop
        self.list: List | None = None
        self.chooser = Chooser(policy)
        self.error: Error = Unreachable("no server has answered")
        self.wakers: set[Work] = set()
        """Each is called once, at the next change. They are for those who cannot wait on the lock."""
        self._listeners: set[Listener] = set()
        self._phase = Phase.STARTING

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def has_left(self) -> bool:
        return True

    def leave(self) -> None:
        self._enter(Phase.CLOSED)

    def listen(self, listener: Listener) -> None:
        self._listeners.add(listener)
        if self.list:
            listener.tell(self.loop, list(self.chooser.endpoints.values()))

    def stop_listening(self, listener: Listener) -> None:
        self._listeners.discard(listener)

    def use(self, new: List, phase: Phase) -> None:
        is_change = self.list is None or self.list.endpoints != new.endpoints
        self.list = new
        if is_change:
            self.chooser.use(new.endpoints)
            for listener in self._listeners:
                listener.tell(self.loop, list(self.chooser.endpoints.values()))
        self._enter(phase)

    def release(self, choice: Choice, succeeded: bool | None) -> None:
        if succeeded is not None:
            self.chooser.report(choice, succeeded)
        if self.chooser.release(choice.endpoint.address):
            self._report()
        self.wake()

    def wake(self) -> None:
        self.loop.changed.notify_all()
        while self.wakers:
            self.wakers.pop()()

    def _enter(self, phase: Phase) -> None:
        self._phase = phase
        self.wake()

    def _report(self) -> None:
        """Tells the registry, if there is one, which addresses are in use."""
