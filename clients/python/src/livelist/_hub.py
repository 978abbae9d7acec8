"""Lets the pickers of one client share their streams."""

import weakref
from pathlib import Path
from typing import NamedTuple

from ._chooser import Policy
from ._follower import Follower
from ._lists import List
from ._loop import current_loop
from ._route import Route
from ._servers import Servers
from ._source import Phase, Source
from .v1.registry_pb2 import WatchGroupRequest


class Query(NamedTuple):
    watch: bytes
    last_known: Path | None
    policy: Policy


def _leave_all(followers: dict[Query, Follower]) -> None:
    """It is a finalizer, and so may run on any thread and inside any lock."""
    for follower in list(followers.values()):
        if not follower.loop.is_inherited:
            follower.loop.soon(follower.leave)


class Hub:
    """What a client has open in this process. Its followers leave once nothing refers to it."""

    def __init__(self, servers: Servers) -> None:
        self.route = Route(current_loop(), servers)
        self._followers: dict[Query, Follower] = {}
        self._pickers: dict[Query, weakref.WeakSet[object]] = {}
        weakref.finalize(self, _leave_all, self._followers).atexit = False

    def join(self, query: Query, picker: object, inherited: List | None) -> Source:
        """Pickers with the same query share a stream, and take their turns together."""
        with self.route.loop.changed:
            if query not in self._followers or self._followers[query].phase is Phase.REFUSED:
                watch = WatchGroupRequest.FromString(query.watch)
                self._followers[query] = Follower(
                    self.route, watch, query.policy, query.last_known, inherited
                )
                self._pickers[query] = weakref.WeakSet()
            self._pickers[query].add(picker)
            return self._followers[query]

    def part(self, query: Query, picker: object) -> bool:
        """True if it was the last picker of its follower."""
        pickers = self._pickers.get(query)
        if not pickers or picker not in pickers:
            return False
        pickers.remove(picker)
        if pickers:
            return False
        del self._pickers[query]
        del self._followers[query]
        return True


class FixedHub:
    """Stands in for a client's hub, with a list that never changes."""

    def __init__(self, fixed: List) -> None:
        self._list = fixed

    def join(self, query: Query, _picker: object, _inherited: List | None) -> Source:
        source = Source(current_loop(), query.policy)
        with source.loop.changed:
            source.use(self._list, Phase.CURRENT)
        return source

    def part(self, _query: Query, _picker: object) -> bool:
        return True
