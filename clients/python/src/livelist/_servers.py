"""Where the servers are, and how to prove who we are to them."""

import ipaddress
import socket
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from ._errors import Unreachable
from ._loop import log


class Server(NamedTuple):
    host: str
    port: int
    uses_tls: bool


class Target(NamedTuple):
    ip: str
    server: Server

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.ip else socket.AF_INET


def join(host: str, port: int) -> str:
    host = host.partition("%")[0]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _server(name: str, scheme: str) -> Server:
    wrong = ValueError(f"give a server as HOST:PORT or {scheme}://HOST:PORT, not {name!r}")
    try:
        url = urlsplit(name if "://" in name else f"{scheme}://{name}")
        port = url.port
    except ValueError:
        raise wrong from None
    if not url.hostname or not port or url.scheme not in (scheme, "https") or url.path.strip("/"):
        raise wrong
    return Server(url.hostname, port, url.scheme == "https")


class Servers:
    """A client's settings. One that is not given is empty."""

    def __init__(self, names: str, token: str, ca: str, cert: str, key: str) -> None:
        scheme = "https" if ca or cert or key else "http"
        self._servers = [_server(name, scheme) for name in names.replace(",", " ").split()]
        if not self._servers:
            raise ValueError("give a server as HOST:PORT")
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token must be printable ASCII")
        if bool(cert) != bool(key):
            raise ValueError("give a certificate and its key together")
        self.headers = [("authorization", f"Bearer {token}")] if token else []
        self._ca = ca
        self._cert = cert
        self._key = key
        if scheme == "https":
            self.tls()

    def tls(self) -> ssl.SSLContext:
        """The files are read for each connection, so a renewed certificate needs no restart."""
        try:
            context = ssl.create_default_context(cafile=self._ca or None)
            if self._cert:
                context.load_cert_chain(self._cert, self._key)
        except OSError as error:
            files = ", ".join(filter(None, [self._ca, self._cert, self._key]))
            raise type(error)(f"cannot use the PEM files {files}: {error}") from None
        # From Python 3.13 the default refuses authorities that the other libraries take.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(["h2"])
        return context

    def targets(self) -> list[Target]:
        """Names are looked up anew, which may block."""
        targets = set()
        cause = None
        for server in self._servers:
            try:
                found = socket.getaddrinfo(server.host, server.port, type=socket.SOCK_STREAM)
                targets |= {Target(str(address[0]), server) for *_, address in found}
            except (OSError, UnicodeError) as error:
                cause = f"cannot look up {server.host}: {error}"
        if not targets:
            raise Unreachable(cause)
        return sorted(targets)

    def own_address(self, port: int) -> str:
        for target in self.targets():
            try:
                # Connecting this kind of socket sends nothing.
                with socket.socket(target.family, socket.SOCK_DGRAM) as probe:
                    probe.connect((target.ip, target.server.port))
                    own = probe.getsockname()[0]
            except OSError:
                continue
            if ipaddress.ip_address(own).is_loopback:
                log.warning("%s is a loopback address, which other machines cannot use", own)
            return join(own, port)
        raise Unreachable("there is no route to the registry")
