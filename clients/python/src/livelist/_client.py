"""The way to one registry."""

import atexit
import os
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from ._lists import DEFAULT_WEIGHT
from ._picker import Picker
from ._registration import Registration, State
from ._route import Route
from .v1.registry_pb2 import RegisterRequest, WatchGroupRequest


class Client:
    """`servers` is HOST:PORT, or several joined by commas. `ca`, `cert` and `key` are PEM files, and turn
    TLS on. What is not given comes from LIVELIST_SERVER, _TOKEN, _GROUP, _CA, _CERT and _KEY."""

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
        def setting(given: str | None, name: str) -> str | None:
            return given or os.environ.get(f"LIVELIST_{name}")

        files = [setting(ca, "CA"), setting(cert, "CERT"), setting(key, "KEY")]
        self._route = Route(
            setting(servers, "SERVER") or "127.0.0.1:50051", setting(token, "TOKEN"), files
        )
        self._group = (setting(group, "GROUP") or "EXECUTOR").strip().upper()
        self._pickers: dict[object, Picker] = {}
        self._lock = threading.Lock()

    def own_address(self, port: int) -> str:
        """The IP address by which this machine reaches the registry, with `port`."""
        return self._route.own_address(port)

    def attach(
        self,
        app: str,
        address: str | int,
        *,
        labels: Mapping[str, str] | None = None,
        weight: int = DEFAULT_WEIGHT,
        warm_up: float = 0,
        healthy: bool = True,
        on_change: Callable[[State], None] | None = None,
    ) -> Registration:
        """Keeps an address registered, or a port of `own_address`. `warm_up` is in seconds.
        `on_change` is called on the library's thread, and must not block."""
        address = self.own_address(address) if isinstance(address, int) else address
        status = "serving" if healthy else "unhealthy"
        instance = RegisterRequest(
            group=self._group,
            appname=app,
            address=address,
            labels=labels,
            weight=weight,
            status=status,
        )
        return Registration(self._route, instance, warm_up, on_change)

    def picker(
        self,
        app: str,
        *,
        selector: Mapping[str, str] | None = None,
        prefer: Mapping[str, str] | None = None,
        last_known: str | os.PathLike[str] | None = None,
    ) -> Picker:
        """The same arguments give the same picker until that is closed, which happens at exit at the
        latest. `last_known` is a file that lets it start while the registry is down."""
        if not app.strip():
            raise ValueError("a picker needs an app's name")
        name = f"{Path(sys.argv[0]).name}@{socket.gethostname()}".encode(errors="replace")[
            :128
        ].decode(errors="ignore")
        watch = WatchGroupRequest(
            group=self._group,
            appname=app.strip(),
            selector=selector,
            prefer=prefer,
            name=name,
            deltas=True,
            pulses=True,
            weights=True,
        )
        query = (watch.SerializeToString(deterministic=True), last_known)
        with self._lock:
            if not self._pickers:
                atexit.register(self._close_pickers)
            self._pickers = {
                known: picker for known, picker in self._pickers.items() if not picker.closed
            }
            if query not in self._pickers:
                self._pickers[query] = Picker(
                    self._route, watch, Path(last_known) if last_known else None
                )
            return self._pickers[query]

    def _close_pickers(self) -> None:
        for picker in self._pickers.values():
            picker.close(timeout=0)
