"""Follows one app's list, and tells the registry which addresses are in use or ejected."""

import atexit
import enum
import secrets
import time
from pathlib import Path

from ._chooser import Policy
from ._errors import Error, Refused, Silent, Unreachable, after_it_has_worked
from ._lists import List, ListFile
from ._loop import Timer
from ._route import Pauses, Route
from ._source import Phase, Source
from ._stream import FIRST_PATIENCE, Stream
from .v1.registry_pb2 import WatchGroupRequest, WatchGroupResponse
from .v1.watchers_pb2 import FollowRequest, HeldAddress

# A picker with no list looks for a healthy server this long, before it takes a list that is stale.
STALE_AFTER = 3.0
MOST_HELD = 1000
MOST_EJECTED = 100
# How long picks wait for a current list, from when a picker finds that it has missed its pulses.
DOUBT_FOR = 1.0
LEAVE_WITHIN = 1.0


class Kind(enum.Enum):
    """What a message means, given those before it on its stream."""

    PARTIAL = "more of the first list is to come"
    HELD_BACK = "the server has lost its data, and is worth waiting for"
    CUT_OFF = "the replica is cut off from etcd"
    WHOLE = "the list is whole and current"

    @classmethod
    def of(cls, message: WatchGroupResponse, gathered: List) -> "Kind":
        if message.stale:
            return cls.CUT_OFF if gathered.epoch else cls.HELD_BACK
        return cls.WHOLE if message.synced else cls.PARTIAL


class Follower(Source):
    """Hold the loop's lock to use it."""

    def __init__(
        self,
        route: Route,
        watch: WatchGroupRequest,
        policy: Policy,
        last_known: Path | None,
        inherited: List | None,
    ) -> None:
        super().__init__(route.loop, policy)
        self._route = route
        self._watch = watch
        self._file = ListFile(last_known, watch) if last_known else None
        # The list to use if no healthy server answers.
        self._fallback = inherited or (self._file.load() if self._file else None)
        self._may_fall_back = False
        self._has_worked = False
        # When the next pulse is overdue. The wall clock also runs while the machine sleeps.
        self._current_until = 0.0
        self._current_until_by_wall = 0.0
        self._id = secrets.randbits(63) + 1
        self._attempt = 0
        self._applied = 0
        self._gathered = List()
        self._pulse = 0.0
        self._pauses = Pauses()
        self._stream: Stream[WatchGroupResponse] | None = None
        self._retry = Timer()
        self._phase_ends = self.loop.later(STALE_AFTER, self._allow_fallback)
        self._follow()
        _open.add(self)

    @property
    def phase(self) -> Phase:
        """After a suspension, any thread may be the first to run. The messages that wait are old by then, so
        only a new stream makes the list current again."""
        is_overdue = (
            time.monotonic() >= self._current_until or time.time() >= self._current_until_by_wall
        )
        if self._phase is Phase.CURRENT and is_overdue:
            self._enter(Phase.DOUBTED)
            self._phase_ends = self.loop.later(DOUBT_FOR, lambda: self._enter(Phase.STALE))
            self._on_failure(Silent("no pulse has come from the server in time"))
        return self._phase

    def leave(self) -> None:
        """Tells the registry to stop counting it, unless a pick is still held."""
        if self._phase is Phase.CLOSED:
            return
        self._enter(Phase.CLOSED)
        self._retry.cancel()
        if self._stream and not self.chooser.picks:
            self._stream.send(FollowRequest(leaving=True))
            self._retry = self.loop.later(LEAVE_WITHIN, self._give_up_leaving)
        else:
            self._end_stream()

    @property
    def has_left(self) -> bool:
        """True once its stream has ended, or its server has failed another stream and is not worth waiting for."""
        return not self._stream or self._route.has_left(self._stream.connection)

    def _give_up_leaving(self) -> None:
        if self._stream:
            self._route.failed(self._stream.connection, Silent("the server has fallen silent"))
        self._end_stream()

    def _end_stream(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None
        if self._phase in (Phase.CLOSED, Phase.REFUSED):
            self._retry.cancel()
            _open.discard(self)
            self.loop.changed.notify_all()

    def _enter(self, phase: Phase) -> None:
        self._phase_ends.cancel()
        super()._enter(phase)

    def _allow_fallback(self) -> None:
        self._may_fall_back = True
        self._fall_back()

    def _fall_back(self) -> None:
        if self._phase is Phase.STARTING and self._may_fall_back and self._fallback:
            self.use(self._fallback, Phase.STALE)

    def _report(self) -> None:
        def named(addresses: list[str]) -> list[HeldAddress]:
            return [HeldAddress(appname=self._watch.appname, address=one) for one in addresses]

        chooser = self.chooser
        held = named([address for address in chooser.picks if address not in chooser.endpoints])
        ejected = named(chooser.ejected()[:MOST_EJECTED])
        if self._stream and self._applied and len(held) <= MOST_HELD:
            self._stream.send(FollowRequest(applied=self._applied, held=held, ejected=ejected))

    def _first_request(self, local_address: str) -> FollowRequest:
        first = FollowRequest(watch=self._watch, watcher_id=self._id, attempt=self._attempt)
        first.watch.local_address = local_address
        if (known := self.list or self._fallback) and known.endpoints:
            first.watch.last_epoch = known.epoch
            first.watch.last_revision = known.revision
        return first

    def _follow(self) -> None:
        self._attempt += 1
        self._applied = 0
        self._gathered = List()
        self._stream = Stream(
            self._route,
            "Watchers/Follow",
            WatchGroupResponse,
            first=self._first_request,
            on_reply=self._on_message,
            on_failure=self._on_failure,
            patience=max(self._pulse, 1) if self._pulse else FIRST_PATIENCE,
        )

    def _on_message(self, message: WatchGroupResponse) -> None:
        phase = self.phase
        if phase is Phase.CLOSED and self._stream and not self._applied:
            # It was closed before its stream could take requests.
            self._stream.send(FollowRequest(leaving=True))
        if phase is Phase.CLOSED or not self._stream:
            return
        self._gathered = self._gathered.after(message)
        kind = Kind.of(message, self._gathered)
        if kind is Kind.CUT_OFF:
            self._fallback = self._gathered if message.synced else self._fallback
            self._fall_back()
            return self._on_failure(Unreachable(kind.value))
        if not self._applied:
            self._pulse = message.pulse_millis / 1000
            self._has_worked = True
            self._route.answered()
        silence = 2.5 * self._pulse
        self._stream.expect_within(silence)
        is_news = kind is Kind.WHOLE and (
            phase is not Phase.CURRENT or message.apps or message.deltas
        )
        if kind is Kind.WHOLE:
            self._current_until = time.monotonic() + silence
            self._current_until_by_wall = time.time() + silence
        if is_news:
            self._pauses = Pauses()
            self.use(self._gathered, Phase.CURRENT)
        self._applied += 1
        self._report()
        if is_news and self._file:
            self._file.save(self._gathered)

    def _on_failure(self, error: Error) -> None:
        phase = self.phase
        stream = self._stream
        if not stream or phase is Phase.CLOSED:
            return self._end_stream()
        self.error = after_it_has_worked(error) if self._has_worked else error
        if isinstance(self.error, Refused):
            self._enter(Phase.REFUSED)
            return self._end_stream()
        if phase is Phase.CURRENT:
            self._enter(Phase.STALE)
        self._end_stream()
        self._route.failed(stream.connection, self.error)
        self._retry = self.loop.later(self._pauses.next(), self._follow)


_open: set[Follower] = set()


@atexit.register
def _leave_all() -> None:
    followers = [follower for follower in list(_open) if not follower.loop.is_inherited]
    if not followers:
        return
    loop = followers[0].loop
    with loop.changed:
        for follower in followers:
            follower.leave()
        loop.wait_until(
            lambda: all(one.has_left for one in followers), time.monotonic() + LEAVE_WITHIN
        )
