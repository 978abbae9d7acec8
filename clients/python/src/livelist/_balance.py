"""The ways of choosing an address. Every language's library makes the same choices."""

import bisect
import math
import random
from collections.abc import Callable, Iterable

from ._lists import Endpoint

Filter = Callable[[str], bool]

# This generator ignores a program's seed, and gives a forked child other numbers than its parent.
_RANDOM = random.SystemRandom()
_MASK = (1 << 64) - 1


def _score(key: bytes, address: str) -> int:
    """64-bit FNV-1a, mixed by the last step of SplitMix64."""
    score = 0xCBF29CE484222325
    for byte in key + b"\0" + address.encode():
        score = (score ^ byte) * 0x100000001B3 & _MASK
    score = (score ^ score >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    score = (score ^ score >> 27) * 0x94D049BB133111EB & _MASK
    return score ^ score >> 31


def _order(endpoint: Endpoint) -> tuple[int, str]:
    return endpoint.weight, endpoint.address


class Balancer:
    """Each way takes only an address that `is_allowed`, and gives None if there is none."""

    def __init__(self) -> None:
        # Lightest first, and for each weight the place of the first that is heavier.
        self._seats: list[Endpoint] = []
        self._heavier_from: dict[int, int] = {}
        # The place to look at next. It is None until the first turn.
        self._place: int | None = None
        self._round = 0

    def use(self, endpoints: Iterable[Endpoint]) -> None:
        """Turns go on from the address that had the last one."""
        last = self._seats[self._place - 1] if self._place else None
        self._seats = sorted(endpoints, key=_order)
        self._heavier_from = {one.weight: place + 1 for place, one in enumerate(self._seats)}
        self._place = bisect.bisect(self._seats, _order(last), key=_order) if last else None

    def in_turn(self, is_allowed: Filter) -> Endpoint | None:
        for _ in self._seats:
            place = self._draw() if self._place is None else self._first_from(self._place)
            self._place = place + 1
            if is_allowed(self._seats[place].address):
                return self._seats[place]
        # Only addresses of low weight are allowed now, and their turn may be many rounds away.
        return next((one for one in reversed(self._seats) if is_allowed(one.address)), None)

    def least_busy(self, is_allowed: Filter, picks_of: Callable[[str], int]) -> Endpoint | None:
        """The next in turn if that is idle. Otherwise the one that would have the fewest picks for its weight."""
        turn = self.in_turn(is_allowed)
        if turn is None or not picks_of(turn.address):
            return turn
        allowed = [one for one in self._seats if is_allowed(one.address)]
        return min([turn, *allowed], key=lambda one: (picks_of(one.address) + 1) / one.weight)

    def by_key(self, key: bytes, is_allowed: Filter) -> Endpoint | None:
        """Weighted rendezvous hashing."""

        def rank(one: Endpoint) -> float:
            score = _score(key, one.address)
            if len(self._heavier_from) == 1:
                return score
            return one.weight / -math.log(((score >> 12) + 0.5) / (1 << 52))

        return max((one for one in self._seats if is_allowed(one.address)), key=rank, default=None)

    def _draw(self) -> int:
        """A first turn is drawn by weight, so that schedulers which each send one job spread them."""
        self._round = _RANDOM.getrandbits(32)
        return _RANDOM.choices(range(len(self._seats)), [one.weight for one in self._seats])[0]

    def _first_from(self, place: int) -> int:
        """Out of as many rounds as the heaviest weight, an address takes part in as many as its own."""
        heaviest = self._seats[-1].weight
        while True:
            if place == len(self._seats):
                place = 0
                self._round += 1
            weight = self._seats[place].weight
            if self._round * weight % heaviest < weight:
                return place
            place = self._heavier_from[weight]
