"""The ways of choosing an address. Every language's library makes the same choices."""

import bisect
import math
from collections.abc import Mapping

_MASK = (1 << 64) - 1


def _score(key: bytes, address: str) -> int:
    """64-bit FNV-1a, mixed by the last step of SplitMix64."""
    score = 0xCBF29CE484222325
    for byte in key + b"\0" + address.encode():
        score = (score ^ byte) * 0x100000001B3 & _MASK
    score = (score ^ score >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    score = (score ^ score >> 27) * 0x94D049BB133111EB & _MASK
    return score ^ score >> 31


class Balancer:
    def __init__(self) -> None:
        self._last, self._round = "", 0
        self.use({})

    def use(self, weights: Mapping[str, int]) -> None:
        self.weights, self.addresses = weights, sorted(weights)
        self._heaviest = max(weights.values(), default=0)

    def in_turn(self) -> str:
        """Out of as many rounds as the heaviest weight, an address takes part in as many as its own."""
        while True:
            place = bisect.bisect(self.addresses, self._last)
            if place == len(self.addresses):
                place, self._round = 0, self._round + 1
            self._last = self.addresses[place]
            weight, heaviest = self.weights[self._last], self._heaviest
            if (
                weight == heaviest
                or (_score(b"", self._last) + self._round * weight) % heaviest < weight
            ):
                return self._last

    def by_key(self, key: bytes) -> str:
        """Weighted rendezvous hashing."""
        if min(self.weights.values()) == self._heaviest:
            return max(self.addresses, key=lambda address: _score(key, address))

        def rank(address: str) -> float:
            return self.weights[address] / -math.log(
                ((_score(key, address) >> 12) + 0.5) / (1 << 52)
            )

        return max(self.addresses, key=rank)
