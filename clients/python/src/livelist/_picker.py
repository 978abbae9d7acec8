"""Follows one app's list, picks from it, and tells the registry which addresses are in use."""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from ._balance import Balancer
from ._errors import Error, NoAddress, Refused, Unreachable
from ._lists import List, ListFile
from ._route import Route
from ._stream import FIRST_PATIENCE, Stream, keep_trying
from .v1.registry_pb2 import WatchGroupRequest, WatchGroupResponse
from .v1.watchers_pb2 import FollowRequest, HeldAddress
from .v1.watchers_pb2_grpc import WatchersStub

# A picker with no list looks for a healthy server this long, before it takes a list that is stale.
STALE_AFTER = 3.0
MOST_HELD = 1000


class Pick:
    """An address for one job. A wait for it is not done until `release`, or the end of the `with`."""

    def __init__(
        self, address: str, release: Callable[[str], None], index: int = 0, total: int = 1
    ) -> None:
        self.address = address
        self.index, self.total = index, total
        """Its part of a broadcast."""
        self._release = [release]

    def __enter__(self) -> str:
        return self.address

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        while self._release:
            self._release.pop()(self.address)


class Picker:
    """Made by `Client.picker`. Any thread may use it."""

    def __init__(self, route: Route, watch: WatchGroupRequest, last_known: Path | None) -> None:
        self.stale = True
        """Changes are not arriving, so the list is the last one known."""
        self._route, self._watch, self._started = route, watch, time.monotonic()
        self._file = last_known and ListFile(last_known, watch)
        # The list in use, and the one to use if no healthy server answers.
        self._list: List | None = None
        self._fallback = self._file.load() if self._file else None
        self._balancer, self._picks = Balancer(), Counter[str]()
        self._error: Error = Unreachable("no server has answered")
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._stream: Stream[FollowRequest, WatchGroupResponse] | None = None
        self._id, self._attempt, self._applied = secrets.randbits(63) + 1, 0, 0
        self._patience, self._closing = FIRST_PATIENCE, False
        self._thread = threading.Thread(target=self._run, name="livelist", daemon=True)
        self._thread.start()

    def __enter__(self) -> "Picker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def weights(self) -> dict[str, int]:
        """The listed addresses, each with its weight."""
        return dict(self._balancer.weights)

    @property
    def closed(self) -> bool:
        return self._closing

    def wait_ready(self, timeout: float = 10) -> None:
        """Waits until there is a list. Raises Refused, or Unreachable at the timeout."""
        end = time.monotonic() + timeout
        with self._changed:
            while not self._closing and not isinstance(self._error, Refused):
                now, stale_at = time.monotonic(), self._started + STALE_AFTER
                if self._list is None and self._fallback and now >= stale_at:
                    self._use(self._fallback)
                if self._list is not None:
                    return
                if now >= end:
                    break
                self._changed.wait(min(end, stale_at if now < stale_at else end) - now)
            raise (
                Error("the picker is closed") if self._closing else self._error.with_traceback(None)
            )

    def pick(self, key: str | bytes | None = None, timeout: float = 10) -> Pick:
        """The next address in turn, or the one that has this key. Both follow the weights."""
        with self._changed:
            self._need_addresses(timeout)
            key = key.encode() if isinstance(key, str) else key
            address = self._balancer.in_turn() if key is None else self._balancer.by_key(key)
            self._picks[address] += 1
            return Pick(address, self._release)

    def broadcast(self, timeout: float = 10) -> list[Pick]:
        """Every address of one revision of the list, each with its `index` and the `total`."""
        with self._changed:
            self._need_addresses(timeout)
            addresses = self._balancer.addresses
            self._picks.update(addresses)
            return [
                Pick(address, self._release, index, len(addresses))
                for index, address in enumerate(addresses)
            ]

    def close(self, timeout: float = 10) -> None:
        """Waits for the picks to be released, and then tells the registry to stop counting this picker."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
            is_idle = self._changed.wait_for(lambda: not self._picks, timeout)
            self._closed.set()
            stream = self._stream
        if stream and is_idle:
            stream.send(FollowRequest(leaving=True))
            self._thread.join(1)
        if stream:
            stream.close()

    def _need_addresses(self, timeout: float) -> None:
        self.wait_ready(timeout)
        if not self._balancer.addresses:
            raise NoAddress(f"{self._watch.appname} has no address")

    def _use(self, new: List) -> None:
        self._list = new
        self._balancer.use(new.weights)
        self._changed.notify_all()

    def _release(self, address: str) -> None:
        with self._changed:
            self._picks[address] -= 1
            if not self._picks[address]:
                del self._picks[address]
                self._changed.notify_all()
                if address not in self._balancer.weights:
                    self._report()

    def _report(self) -> None:
        held = [address for address in self._picks if address not in self._balancer.weights]
        if self._stream and len(held) <= MOST_HELD:
            addresses = [
                HeldAddress(appname=self._watch.appname, address=address) for address in held
            ]
            self._stream.send(FollowRequest(applied=self._applied, held=addresses))

    def _run(self) -> None:
        try:
            keep_trying(self._session, self._closed)
        except Refused as refusal:
            self._lose(refusal)

    def _lose(self, error: Error) -> None:
        with self._changed:
            self._error, self.stale, self._stream = error, True, None
            self._changed.notify_all()

    def _session(self) -> None:
        stream: Stream[FollowRequest, WatchGroupResponse] | None = None
        try:
            stream = Stream(
                self._route,
                lambda to, requests: WatchersStub(to).Follow(
                    requests, metadata=self._route.metadata
                ),
            )
            self._follow(stream)
        except Unreachable as error:
            was_current = not self.stale
            self._lose(error)
            if stream and not self._closed.is_set():
                stream.failed()
            if not was_current:
                raise
        finally:
            if stream:
                stream.close()

    def _follow(self, stream: Stream[FollowRequest, WatchGroupResponse]) -> None:
        with self._changed:
            self._attempt += 1
            first = FollowRequest(watch=self._watch, watcher_id=self._id, attempt=self._attempt)
            if (known := self._list or self._fallback) and known.weights:
                first.watch.last_epoch, first.watch.last_revision = known.epoch, known.revision
            stream.send(first)
            self._stream, self._applied = stream, 0
        new, message = List(), stream.expect(self._patience)
        pulse = message.pulse_millis / 1000
        self._patience = max(pulse, 1)
        while True:
            new = new.after(message)
            with self._changed:
                # A server that has lost its data gives no epoch, and is worth waiting for.
                if message.stale and new.epoch:
                    self._fallback = new if message.synced else self._fallback
                    raise Unreachable("the replica is cut off from etcd")
                is_news = message.synced and (self.stale or message.apps or message.deltas)
                if is_news:
                    self.stale = False
                    self._use(new)
                self._applied += 1
                self._report()
            if is_news and self._file:
                self._file.save(new)
            message = stream.expect(2.5 * pulse)
