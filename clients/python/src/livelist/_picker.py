"""Picks an address for each job."""

import inspect
import math
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from . import _arguments
from ._chooser import Choice, Counts, Policy
from ._errors import Error, NoAddress
from ._hub import FixedHub, Hub, Query
from ._lists import Endpoint, List, checked
from ._loop import Work
from ._run import Run, key_bytes
from ._source import Listener, Phase, Source

Result = TypeVar("Result")
OnChange = Callable[[list[Endpoint]], object]


def policy(least_busy: bool, max_picks: int | None) -> Policy:
    if max_picks is None:
        return Policy(least_busy, math.inf)
    return Policy(least_busy, _arguments.whole_number("max_picks", max_picks, 1_000_000))


class Pick:
    """An address for one job. A wait for it is not done until `release`, or the end of the `with`."""

    def __init__(
        self, picker: "Picker", source: Source, choice: Choice, index: int = 0, total: int = 1
    ) -> None:
        self.address = choice.endpoint.address
        self.weight = choice.endpoint.weight
        self.labels = choice.endpoint.labels
        self.index = index
        """Its part of a broadcast, from 0."""
        self.total = total
        """How many parts that broadcast has."""
        # Through its picker, a pick keeps its client open.
        self._picker = picker
        self._source = source
        self._held: Choice | None = choice

    def __enter__(self) -> str:
        return self.address

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """Says that the executor has answered."""
        self._end(None)

    def report(self, succeeded: bool) -> None:
        """Releases it, and tells what came of its job. Five failures in a row eject the address."""
        self._end(bool(succeeded))

    def _end(self, succeeded: bool | None) -> None:
        if self._source.loop.is_inherited:
            return
        with self._source.loop.changed:
            if choice := self._held:
                self._held = None
                self._source.release(choice, succeeded)


class Picker:
    """Made by `Client.picker`. Any thread may use it. In the child of a fork, it follows the list anew."""

    def __init__(
        self, hub: Callable[[], Hub | FixedHub], query: Query, app: str, on_change: OnChange | None
    ) -> None:
        self._current_hub = hub
        self._query = query
        self._app = app
        self._on_change = on_change
        self._is_closed = False
        self._join(None)

    @classmethod
    def fixed(
        cls,
        endpoints: Iterable[str | Endpoint],
        *,
        least_busy: bool = False,
        max_picks: int | None = None,
    ) -> "Picker":
        """A picker that needs no server, for testing a scheduler."""
        if isinstance(endpoints, str):
            raise ValueError(f"endpoints must be a list, as [{endpoints!r}]")
        given = (one if isinstance(one, Endpoint) else Endpoint(one) for one in endpoints)
        hub = FixedHub(List(endpoints={one.address: one for one in map(checked, given)}))
        return cls(lambda: hub, Query(b"", None, policy(least_busy, max_picks)), "the list", None)

    def __enter__(self) -> "Picker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def endpoints(self) -> list[Endpoint]:
        """The listed addresses in order, each with its weight and labels."""
        return list(self._source().chooser.endpoints.values())

    @property
    def weights(self) -> dict[str, int]:
        """The listed addresses, each with its weight."""
        return {one.address: one.weight for one in self.endpoints}

    @property
    def counts(self) -> dict[str, Counts]:
        """What it has done with each listed address, for a program's own metrics."""
        source = self._source()
        if source.loop.is_inherited:
            return {}
        with source.loop.changed:
            return source.chooser.counts()

    @property
    def stale(self) -> bool:
        """Changes are not arriving, so the list is the last one known."""
        return self._phase() is not Phase.CURRENT

    @property
    def is_ready(self) -> bool:
        """A pick would not have to wait."""
        return self._phase() in (Phase.CURRENT, Phase.STALE)

    @property
    def closed(self) -> bool:
        """`close` has been called."""
        return self._is_closed

    def wait_ready(self, timeout: float = 10) -> None:
        """Waits until there is a list. Raises Refused, or Unreachable at the timeout.

        After missed pulses, as when the process was suspended, it waits up to a second for a current one."""
        source = self._open_source()
        with source.loop.changed:
            self._wait_for_list(source, timeout)

    def run(
        self,
        job: Callable[[str], Result],
        key: str | bytes | None = None,
        *,
        idempotent: bool = False,
        timeout: float = 10,
    ) -> Result:
        """Calls `job` with an address, holds that until it returns, and gives its result.

        It tries another address only if the job cannot have started: no connection was made, or the job has
        raised TryAnother. If it is `idempotent`, it does so after any exception. It tries no address twice.
        Until `timeout` after the call, it waits while there is none to try, and then raises the last
        exception, or NoAddress. Every exception counts towards the address's ejection."""
        run = Run(job, key, idempotent, timeout)
        while True:
            pick = self._wait_for_pick(run)
            with pick:
                try:
                    result = job(pick.address)
                except Exception as error:
                    pick.report(False)
                    if run.may_go_on_after(error):
                        continue
                    raise
                if inspect.iscoroutine(result):
                    result.close()
                    raise TypeError("job is async, so it needs a picker of livelist.aio")
                pick.report(True)
                return result

    def pick(self, key: str | bytes | None = None, timeout: float = 10) -> Pick:
        """The next address, or the one that has this key. It follows the weights, and skips the ejected."""
        raw = key_bytes(key)
        source = self._open_source()
        with source.loop.changed:
            self._wait_for_list(source, timeout)
            if choice := source.chooser.choose(raw):
                return Pick(self, source, choice)
            raise self._no_address(source)

    def broadcast(self, timeout: float = 10) -> list[Pick]:
        """Every address of one revision of the list, each with its `index` and the `total`."""
        source = self._open_source()
        with source.loop.changed:
            self._wait_for_list(source, timeout)
            choices = [source.chooser.hold(one) for one in source.chooser.endpoints.values()]
            if not choices:
                raise self._no_address(source)
        return [Pick(self, source, one, index, len(choices)) for index, one in enumerate(choices)]

    def close(self, timeout: float = 10) -> None:
        """Waits for the picks to be released, and then tells the registry to stop counting this picker.

        That takes at most a second more. Other pickers with the same arguments stay open."""
        self._is_closed = True
        source = self._joined
        loop = source.loop
        if loop.is_inherited:
            return
        with loop.changed:
            source.wake()
            if self._listener:
                source.stop_listening(self._listener)
            if self._hub.part(self._query, self):
                loop.wait_until(lambda: not source.chooser.picks, time.monotonic() + timeout)
                source.leave()
                loop.wait_until(lambda: source.has_left, None)

    def _join(self, inherited: List | None) -> None:
        self._hub = self._current_hub()
        self._joined = self._hub.join(self._query, self, inherited)
        self._listener = Listener(self._on_change) if self._on_change else None
        if self._listener:
            with self._joined.loop.changed:
                self._joined.listen(self._listener)

    def _source(self) -> Source:
        if self._joined.loop.is_inherited and not self._is_closed:
            self._join(self._joined.list)
        return self._joined

    def _open_source(self) -> Source:
        if self._is_closed:
            raise Error("the picker is closed")
        return self._source()

    def _phase(self) -> Phase:
        source = self._source()
        if self._is_closed:
            return Phase.CLOSED
        with source.loop.changed:
            return source.phase

    def _no_address(self, source: Source) -> NoAddress:
        below_cap = " below max_picks" if source.chooser.endpoints else ""
        return NoAddress(f"{self._app} has no address{below_cap}")

    def _is_settled(self, source: Source) -> bool:
        return self._is_closed or source.phase not in (Phase.STARTING, Phase.DOUBTED)

    def _wait_for_list(self, source: Source, timeout: float) -> None:
        source.loop.changed.wait_for(lambda: self._is_settled(source), timeout)
        if self._is_closed:
            raise Error("the picker is closed")
        if source.phase in (Phase.STARTING, Phase.REFUSED):
            raise source.error.with_traceback(None)

    def _wait_for_pick(self, run: Run) -> Pick:
        source = self._open_source()
        with source.loop.changed:
            while not (pick := self._try_to_pick(source, run)):
                source.loop.changed.wait(run.time_left)
            return pick

    def _pick_or_wake(self, run: Run, waker: Work) -> Pick | None:
        """For asyncio. With no pick, `waker` is called when it is worth asking again."""
        source = self._open_source()
        with source.loop.changed:
            pick = self._try_to_pick(source, run)
            if not pick:
                source.wakers.add(waker)
            return pick

    def _forget(self, waker: Work) -> None:
        with self._joined.loop.changed:
            self._joined.wakers.discard(waker)

    def _try_to_pick(self, source: Source, run: Run) -> Pick | None:
        """None if the job is to wait."""
        has_time = run.time_left > 0
        if has_time and not self._is_settled(source):
            return None
        self._wait_for_list(source, 0)
        if choice := source.chooser.choose(run.key, run.tried):
            run.tried.add(choice.stay)
            return Pick(self, source, choice)
        if has_time and (run.awaits_new or source.chooser.has_untried(run.tried)):
            return None
        raise run.last_error or self._no_address(source)
