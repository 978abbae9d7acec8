"""The way to one registry."""

import math
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from . import _arguments
from ._hub import Hub, Query
from ._keeper import State, Terms
from ._lists import DEFAULT_WEIGHT
from ._loop import Work, current_loop
from ._picker import OnChange, Picker, policy
from ._registration import Registration
from ._servers import Servers
from .v1.liveness_pb2 import KeepAliveRequest
from .v1.registry_pb2 import AttachRequest, RegisterRequest, WatchGroupRequest

File = str | os.PathLike[str]
NAME_BYTES = 128


def _setting(given: File | None, name: str) -> str:
    if not isinstance(given, str | os.PathLike | None):
        raise ValueError(f"{name.lower()} must be text, not {type(given).__name__}")
    return os.fspath(given or "").strip() or os.environ.get(f"LIVELIST_{name}", "").strip()


def _watchers_name() -> str:
    name = f"{Path(sys.argv[0]).name}@{socket.gethostname()}"
    return name.encode(errors="replace")[:NAME_BYTES].decode(errors="ignore")


class Client:
    """`servers` is HOST:PORT, or several joined by commas. `ca`, `cert` and `key` are PEM files, and turn
    TLS on. What is not given comes from LIVELIST_SERVER, _TOKEN, _GROUP, _CA, _CERT and _KEY.

    It calls nobody until it is used, and works on in the child of a fork."""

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
        self._servers = Servers(
            _setting(servers, "SERVER") or "127.0.0.1:50051",
            _setting(token, "TOKEN"),
            _setting(ca, "CA"),
            _setting(cert, "CERT"),
            _setting(key, "KEY"),
        )
        self._group = (_setting(group, "GROUP") or "EXECUTOR").upper()
        # When the client was made, which the server takes as the start of the process.
        self._made_at = time.monotonic()
        self._last_hub: Hub | None = None

    def own_address(self, port: int) -> str:
        """The IP address by which this machine reaches the registry, with `port`."""
        return self._servers.own_address(_arguments.whole_number("port", port, 65535))

    def attach(
        self,
        app: str,
        address: str | int,
        *,
        labels: Mapping[str, str] | None = None,
        weight: int = DEFAULT_WEIGHT,
        warm_up: float = 0,
        healthy: bool = True,
        health_check: Callable[[], object] | None = None,
        timeout: float | None = None,
        grace: float | None = None,
        suspect_after: float | None = None,
        on_change: Callable[[State], None] | None = None,
        _on_program: Callable[[Work], object] | None = None,
    ) -> Registration:
        """Keeps an address registered, or a port of `own_address`. Times are in seconds.

        An address on this machine is listed only while its port accepts. `health_check` is called every 2 s
        on a thread of the library's, and must return something true within 2 s.

        These three replace the server's times. `timeout` is the silence after which the instance is dropped,
        and `suspect_after` the silence that takes it off the list, where `math.inf` is never. `grace` is how
        long it stays after its connection has closed.

        `on_change` is called on a thread of the library's, one call at a time."""
        for name, callback in [("health_check", health_check), ("on_change", on_change)]:
            if callback is not None and not callable(callback):
                raise ValueError(f"{name} must be a function, not {callback!r}")
        instance = RegisterRequest(
            group=self._group,
            appname=_arguments.app(app),
            address=self.own_address(address)
            if isinstance(address, int)
            else _arguments.address(address),
            instance_id=secrets.token_hex(8),
            labels=_arguments.labels("labels", labels),
            weight=_arguments.whole_number("weight", weight, 10_000),
            ttl_seconds=_arguments.whole_seconds("timeout", timeout, 1, _arguments.DAY) or 0,
        )
        attach = AttachRequest(
            instance=instance,
            grace_seconds=_arguments.whole_seconds("grace", grace, 0, _arguments.DAY),
            machine=socket.gethostname(),
        )
        # To the server, 0 means never.
        patience = (
            0
            if suspect_after == math.inf
            else _arguments.whole_seconds("suspect_after", suspect_after, 3, 3600)
        )
        terms = Terms(
            first=KeepAliveRequest(attach=attach, suspect_after_seconds=patience),
            started_at=self._made_at,
            warm_up=_arguments.seconds("warm_up", warm_up, 0, _arguments.DAY),
            healthy=healthy,
            health_check=health_check,
            on_change=on_change,
            on_program=_on_program,
        )
        return Registration(self._hub().route, terms)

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
        """Pickers with the same arguments share a stream, so one may be asked for with each job. That stream
        ends when the last of them is closed, when the client is no longer referred to, or at exit.

        `last_known` is a file that lets it start while the registry is down. With `least_busy`, a job with no key
        goes to the address that has the fewest picks, and not simply to the next. `max_picks` is the most that one
        address may have at once.

        `on_change` is given the first list and each change, on a thread of the library's, until `close`."""
        if on_change is not None and not callable(on_change):
            raise ValueError(f"on_change must be a function, not {on_change!r}")
        watch = WatchGroupRequest(
            group=self._group,
            appname=_arguments.app(app),
            selector=_arguments.labels("selector", selector),
            prefer=_arguments.labels("prefer", prefer),
            name=_watchers_name(),
            deltas=True,
            pulses=True,
            details=True,
        )
        query = Query(
            watch.SerializeToString(deterministic=True),
            Path(last_known) if last_known else None,
            policy(least_busy, max_picks),
        )
        return Picker(self._hub, query, watch.appname, on_change)

    def _hub(self) -> Hub:
        loop = current_loop()
        with loop.changed:
            if not self._last_hub or self._last_hub.route.loop is not loop:
                self._last_hub = Hub(self._servers)
            return self._last_hub
