"""The library for asyncio. Pulses come from the event loop, so an executor whose loop is blocked is a suspect."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping

from . import _checks, _client, _picker, _registration
from ._chooser import Counts
from ._client import File
from ._keeper import State
from ._lists import DEFAULT_WEIGHT, Endpoint
from ._loop import Work
from ._picker import OnChange, Pick, Result
from ._run import Run


def _call_on(loop: asyncio.AbstractEventLoop, work: Work) -> None:
    # A loop that has been closed sends no more pulses, and hears nothing more.
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(work)


class Registration:
    """As `livelist.Registration`."""

    def __init__(self, inner: _registration.Registration) -> None:
        self._inner = inner
        self.address = inner.address
        self.set_healthy = inner.set_healthy

    async def __aenter__(self) -> "Registration":
        try:
            await asyncio.to_thread(self._inner.__enter__)
        except asyncio.CancelledError:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def state(self) -> State:
        return self._inner.state

    @property
    def given_up(self) -> tuple[str, ...]:
        return self._inner.given_up

    async def wait_registered(self, timeout: float = 10) -> None:
        await asyncio.to_thread(self._inner.wait_registered, timeout)

    async def stop_and_wait(self, timeout: float = 45) -> bool:
        return await asyncio.to_thread(self._inner.stop_and_wait, timeout)

    async def close(self, timeout: float | None = None) -> bool:
        return await asyncio.to_thread(self._inner.close, timeout)

    def stop_before_signals(self) -> "Registration":
        self._inner.stop_before_signals()
        return self


class Picker:
    """As `livelist.Picker`."""

    def __init__(self, inner: _picker.Picker) -> None:
        self._inner = inner

    @classmethod
    def fixed(
        cls,
        endpoints: Iterable[str | Endpoint],
        *,
        least_busy: bool = False,
        max_picks: int | None = None,
    ) -> "Picker":
        return cls(_picker.Picker.fixed(endpoints, least_busy=least_busy, max_picks=max_picks))

    async def __aenter__(self) -> "Picker":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def stale(self) -> bool:
        return self._inner.stale

    @property
    def weights(self) -> dict[str, int]:
        return self._inner.weights

    @property
    def endpoints(self) -> list[Endpoint]:
        return self._inner.endpoints

    @property
    def counts(self) -> dict[str, Counts]:
        return self._inner.counts

    async def run(
        self,
        job: Callable[[str], Awaitable[Result]],
        key: str | bytes | None = None,
        *,
        idempotent: bool = False,
        timeout: float = 10,
    ) -> Result:
        """A job that is cancelled counts neither for its address nor against it."""
        run = Run(job, key, idempotent, timeout)
        while True:
            pick = await self._wait_for_pick(run)
            with pick:
                try:
                    result = await job(pick.address)
                except Exception as error:
                    pick.report(False)
                    if run.may_go_on_after(error):
                        continue
                    raise
                pick.report(True)
                return result

    async def _wait_for_pick(self, run: Run) -> Pick:
        loop = asyncio.get_running_loop()
        changed = asyncio.Event()

        def wake() -> None:
            _call_on(loop, changed.set)

        while not (pick := self._inner._pick_or_wake(run, wake)):
            alarm = loop.call_later(run.time_left, changed.set)
            try:
                await changed.wait()
            finally:
                alarm.cancel()
                self._inner._forget(wake)
            changed.clear()
        return pick

    async def wait_ready(self, timeout: float = 10) -> None:
        if not self._inner.is_ready:
            await asyncio.to_thread(self._inner.wait_ready, timeout)

    async def pick(self, key: str | bytes | None = None, timeout: float = 10) -> Pick:
        """Only the wait is on another thread, so a cancelled call leaves no pick behind."""
        await self.wait_ready(timeout)
        return self._inner.pick(key, 0)

    async def broadcast(self, timeout: float = 10) -> list[Pick]:
        await self.wait_ready(timeout)
        return self._inner.broadcast(0)

    async def close(self, timeout: float = 10) -> None:
        await asyncio.to_thread(self._inner.close, timeout)


class Client:
    """As `livelist.Client`."""

    def __init__(
        self,
        servers: str | None = None,
        *,
        token: str | None = None,
        group: str | None = None,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
    ) -> None:
        self._inner = _client.Client(servers, token=token, group=group, ca=ca, cert=cert, key=key)

    async def own_address(self, port: int) -> str:
        return await asyncio.to_thread(self._inner.own_address, port)

    def attach(
        self,
        app: str,
        address: str | int,
        *,
        labels: Mapping[str, str] | None = None,
        weight: int = DEFAULT_WEIGHT,
        warm_up: float = 0,
        healthy: bool = True,
        health_check: Callable[[], object | Awaitable[object]] | None = None,
        timeout: float | None = None,
        grace: float | None = None,
        suspect_after: float | None = None,
        on_change: Callable[[State], None] | None = None,
    ) -> Registration:
        """`health_check` and `on_change` are called on the event loop. A port alone looks the registry's name up
        at once, where `await own_address(port)` would not block."""
        loop = asyncio.get_running_loop()

        def on_program(work: Work) -> None:
            _call_on(loop, work)

        def tell(state: State) -> None:
            if on_change:
                on_program(lambda: on_change(state))

        async def check() -> object:
            result = health_check() if health_check else True
            return (
                await asyncio.wait_for(result, _checks.TIMEOUT)
                if inspect.isawaitable(result)
                else result
            )

        def check_on_the_loop() -> object:
            return asyncio.run_coroutine_threadsafe(check(), loop).result(_checks.TIMEOUT)

        return Registration(
            self._inner.attach(
                app,
                address,
                labels=labels,
                weight=weight,
                warm_up=warm_up,
                healthy=healthy,
                health_check=check_on_the_loop if health_check else None,
                timeout=timeout,
                grace=grace,
                suspect_after=suspect_after,
                on_change=tell,
                _on_program=on_program,
            )
        )

    def picker(
        self,
        app: str,
        *,
        selector: Mapping[str, str] | None = None,
        prefer: Mapping[str, str] | None = None,
        last_known: File | None = None,
        least_busy: bool = False,
        max_picks: int | None = None,
        on_change: OnChange | None = None,
    ) -> Picker:
        """`on_change` is called on the event loop."""
        return Picker(
            self._inner.picker(
                app,
                selector=selector,
                prefer=prefer,
                last_known=last_known,
                least_busy=least_busy,
                max_picks=max_picks,
                on_change=_on_the_loop(on_change) if callable(on_change) else on_change,
            )
        )


def _on_the_loop(on_change: OnChange) -> OnChange:
    loop = asyncio.get_running_loop()
    return lambda endpoints: _call_on(loop, lambda: on_change(endpoints))
