"""The library for asyncio. Its streams run on threads, so a busy event loop delays no renewal."""

import asyncio
import os
from collections.abc import Callable, Mapping

from . import _client, _picker, _registration
from ._errors import Unreachable
from ._lists import DEFAULT_WEIGHT
from ._picker import Pick
from ._registration import State


class Registration:
    """As `livelist.Registration`."""

    def __init__(self, inner: _registration.Registration) -> None:
        self._inner, self.address, self.set_healthy = inner, inner.address, inner.set_healthy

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

    async def wait_registered(self, timeout: float = 10) -> None:
        await asyncio.to_thread(self._inner.wait_registered, timeout)

    async def stop_and_wait(self, timeout: float = 45) -> bool:
        return await asyncio.to_thread(self._inner.stop_and_wait, timeout)

    async def close(self, timeout: float = 45) -> bool:
        return await asyncio.to_thread(self._inner.close, timeout)


class Picker:
    """As `livelist.Picker`."""

    def __init__(self, inner: _picker.Picker) -> None:
        self._inner = inner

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

    async def wait_ready(self, timeout: float = 10) -> None:
        try:
            self._inner.wait_ready(0)
        except Unreachable:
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
        ca: str | None = None,
        cert: str | None = None,
        key: str | None = None,
    ) -> None:
        self._inner = _client.Client(servers, token=token, group=group, ca=ca, cert=cert, key=key)

    async def own_address(self, port: int) -> str:
        return await asyncio.to_thread(self._inner.own_address, port)

    def attach(
        self,
        app: str,
        address: str,
        *,
        labels: Mapping[str, str] | None = None,
        weight: int = DEFAULT_WEIGHT,
        warm_up: float = 0,
        healthy: bool = True,
        on_change: Callable[[State], None] | None = None,
    ) -> Registration:
        """`on_change` is called on the event loop. For a port alone, give `await own_address(port)`."""
        loop = asyncio.get_running_loop()

        def tell(state: State) -> None:
            if on_change:
                loop.call_soon_threadsafe(on_change, state)

        return Registration(
            self._inner.attach(
                app,
                address,
                labels=labels,
                weight=weight,
                warm_up=warm_up,
                healthy=healthy,
                on_change=tell,
            )
        )

    def picker(
        self,
        app: str,
        *,
        selector: Mapping[str, str] | None = None,
        prefer: Mapping[str, str] | None = None,
        last_known: str | os.PathLike[str] | None = None,
    ) -> Picker:
        return Picker(
            self._inner.picker(app, selector=selector, prefer=prefer, last_known=last_known)
        )
