"""Chooses among one app's addresses, by its list and by what has come of the picks."""

import dataclasses
import math
import time
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ._balance import Balancer
from ._lists import Endpoint
from ._loop import log

FAILURES_IN_A_ROW = 5
FIRST_EJECTION = 10
# After this long without an ejection, an address's next one is the shortest again.
LONGEST_EJECTION = 300


@dataclasses.dataclass
class Counts:
    """What a picker has done with an address, since that last joined the list."""

    picks: int = 0
    """How often it was handed out, for a job or by a pick."""
    retries: int = 0
    """How many of those picks were for a job that had failed at another address."""
    failures: int = 0
    ejections: int = 0
    busy: int = 0
    """The picks that are held now."""
    is_ejected: bool = False


class Stay:
    """One stay of an address on the list. One that has left and is back may be a new process."""

    def __init__(self) -> None:
        self.counts = Counts()
        self.failures_in_a_row = 0
        self.ejected_until = -math.inf
        self._ejected_for = 0

    def eject(self, now: float) -> int:
        is_again = now < self.ejected_until + LONGEST_EJECTION
        doubled = min(2 * self._ejected_for, LONGEST_EJECTION)
        self._ejected_for = doubled if is_again else FIRST_EJECTION
        self.ejected_until = now + self._ejected_for
        self.counts.ejections += 1
        return self._ejected_for


class Choice(NamedTuple):
    endpoint: Endpoint
    stay: Stay


class Policy(NamedTuple):
    least_busy: bool = False
    max_picks: float = math.inf


class Chooser:
    def __init__(self, policy: Policy) -> None:
        self.endpoints: Mapping[str, Endpoint] = {}
        self.picks = Counter[str]()
        """The number of picks held of each address, whether it is listed or not."""
        self._policy = policy
        self._balancer = Balancer()
        self._stays: dict[str, Stay] = {}

    def use(self, endpoints: Mapping[str, Endpoint]) -> None:
        self.endpoints = dict(sorted(endpoints.items()))
        self._balancer.use(endpoints.values())
        self._stays = {address: self._stays.get(address) or Stay() for address in self.endpoints}
        # At most half of a list is ejected. When it shrinks, the ejections nearest their end are lifted.
        ejected = [self._stays[address] for address in self.ejected()]
        ejected.sort(key=lambda stay: stay.ejected_until, reverse=True)
        for stay in ejected[len(endpoints) // 2 :]:
            stay.ejected_until = time.monotonic()

    def has_untried(self, tried: Collection[Stay]) -> bool:
        return any(stay not in tried for stay in self._stays.values())

    def choose(self, key: bytes | None, tried: Collection[Stay] = ()) -> Choice | None:
        """None if every address has been tried, or is at its cap."""
        now = time.monotonic()

        def is_untried(address: str) -> bool:
            return self._stays[address] not in tried

        def is_sound(address: str) -> bool:
            return self._stays[address].ejected_until <= now and is_untried(address)

        # An ejected address is a job's last resort.
        is_candidate = is_sound if not tried or any(map(is_sound, self._stays)) else is_untried

        def is_allowed(address: str) -> bool:
            return is_candidate(address) and self.picks[address] < self._policy.max_picks

        if key is not None:
            # If a key's address is at its cap, the job waits for it and does not go to another.
            chosen = self._balancer.by_key(key, is_candidate)
        elif self._policy.least_busy:
            chosen = self._balancer.least_busy(is_allowed, self.picks.__getitem__)
        else:
            chosen = self._balancer.in_turn(is_allowed)
        if chosen is None or not is_allowed(chosen.address):
            return None
        return self.hold(chosen, is_retry=bool(tried))

    def hold(self, endpoint: Endpoint, is_retry: bool = False) -> Choice:
        stay = self._stays[endpoint.address]
        stay.counts.picks += 1
        stay.counts.retries += is_retry
        self.picks[endpoint.address] += 1
        return Choice(endpoint, stay)

    def release(self, address: str) -> bool:
        """True if that was the last pick of an address that is off the list."""
        self.picks[address] -= 1
        if self.picks[address]:
            return False
        del self.picks[address]
        return address not in self.endpoints

    def report(self, choice: Choice, succeeded: bool) -> None:
        address = choice.endpoint.address
        stay = choice.stay
        now = time.monotonic()
        stay.counts.failures += not succeeded
        if self._stays.get(address) is not stay or now < stay.ejected_until:
            return
        # Only a success resets the count, so a single failure after an ejection ejects the address again.
        stay.failures_in_a_row = 0 if succeeded else stay.failures_in_a_row + 1
        if (
            stay.failures_in_a_row >= FAILURES_IN_A_ROW
            and len(self.ejected()) < len(self.endpoints) // 2
        ):
            log.warning("%s is ejected for %d s, since its jobs fail", address, stay.eject(now))

    def ejected(self) -> list[str]:
        now = time.monotonic()
        return [address for address, stay in self._stays.items() if now < stay.ejected_until]

    def counts(self) -> dict[str, Counts]:
        now = time.monotonic()
        return {
            address: dataclasses.replace(
                stay.counts, busy=self.picks[address], is_ejected=now < stay.ejected_until
            )
            for address, stay in self._stays.items()
        }
