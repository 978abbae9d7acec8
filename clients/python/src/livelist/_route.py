"""Which server to use, and how to connect to it."""

import ipaddress
import logging
import random
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import grpc

from ._errors import Refused, Unreachable, error_of

T = TypeVar("T")
log = logging.getLogger("livelist")


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Route:
    """Stays with one address of one server until that fails, and then goes on to the next."""

    def __init__(self, servers: str, token: str | None, tls_files: list[str | None]) -> None:
        self.metadata = (("authorization", f"Bearer {token.strip()}"),) if token else ()
        self._tls_files, self._lock, self._turn = (
            tls_files,
            threading.Lock(),
            random.randrange(1 << 20),
        )
        scheme = "https" if any(tls_files) else "http"
        names = filter(None, map(str.strip, servers.split(",")))
        self._servers = [
            urlsplit(name if "://" in name else f"{scheme}://{name}") for name in names
        ]
        if not self._servers or not all(
            url.hostname and url.port and url.scheme in (scheme, "https") for url in self._servers
        ):
            raise ValueError(
                f"give the servers as HOST:PORT or {scheme}://HOST:PORT, not {servers!r}"
            )
        if bool(tls_files[1]) != bool(tls_files[2]):
            raise ValueError("give a certificate and its key together")
        self._credentials()

    def _credentials(self) -> grpc.ChannelCredentials:
        """The files are read for each connection, so a renewed certificate needs no restart."""
        ca, cert, key = (Path(path).read_bytes() if path else None for path in self._tls_files)
        return grpc.ssl_channel_credentials(ca, key, cert)

    def _targets(self) -> list[tuple[str, int, int]]:
        """Each as an IP address, a port and the number of its server. Names are looked up anew."""
        targets, cause = set(), None
        for number, url in enumerate(self._servers):
            try:
                found = socket.getaddrinfo(url.hostname, url.port, type=socket.SOCK_STREAM)
                targets |= {(str(address[0]), int(address[1]), number) for *_, address in found}
            except OSError as error:
                cause = f"cannot look up {url.hostname}: {error}"
        if not targets:
            raise Unreachable(cause)
        return sorted(targets)

    def connect(self) -> tuple[grpc.Channel, Callable[[], None]]:
        """Returns a new connection, and what to call if it fails."""
        targets, turn = self._targets(), self._turn
        ip, port, number = targets[turn % len(targets)]

        def move_on() -> None:
            with self._lock:
                self._turn = max(self._turn, turn + 1)

        url = self._servers[number]
        # A shared connection would keep gRPC's own backoff, which grows past the timeout.
        options = [("grpc.default_authority", url.netloc), ("grpc.use_local_subchannel_pool", 1)]
        if url.scheme == "http":
            return grpc.insecure_channel(_join(ip, port), options), move_on
        try:
            return grpc.secure_channel(_join(ip, port), self._credentials(), options), move_on
        except OSError as error:
            raise Unreachable(str(error)) from error

    def call(self, call: Callable[[grpc.Channel], T]) -> T:
        """Tries each address once."""
        for _ in self._targets():
            channel, move_on = self.connect()
            with channel:
                try:
                    return call(channel)
                except grpc.RpcError as failure:
                    error = error_of(failure)
            if isinstance(error, Refused):
                break
            move_on()
        raise error

    def own_address(self, port: int) -> str:
        for ip, servers_port, _ in self._targets():
            try:
                # Connecting this kind of socket sends nothing.
                with socket.socket(
                    socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM
                ) as probe:
                    probe.connect((ip, servers_port))
                    own = probe.getsockname()[0]
            except OSError:
                continue
            if ipaddress.ip_address(own).is_loopback:
                log.warning("%s is a loopback address, which other machines cannot use", own)
            return _join(own, port)
        raise Unreachable("there is no route to the registry")
