"""A TCP connection on the loop, with TLS or without."""

import contextlib
import errno
import os
import selectors
import socket
import ssl
from collections.abc import Callable

from ._loop import Loop
from ._servers import Target, join


class Transport:
    """Only the loop's own thread may use it."""

    def __init__(
        self,
        loop: Loop,
        target: Target,
        tls: ssl.SSLContext | None,
        on_data: Callable[[bytes], None],
        on_error: Callable[[OSError], None],
    ) -> None:
        self._loop = loop
        self._on_data = on_data
        self._on_error = on_error
        self._plain = bytearray()
        self._unsent = bytearray()
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = tls and tls.wrap_bio(
            self._incoming, self._outgoing, server_hostname=target.server.host
        )
        self._is_connected = False
        self._is_closed = False
        self._socket = socket.socket(target.family)
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        code = self._socket.connect_ex((target.ip, target.server.port))
        if code not in (0, errno.EINPROGRESS, errno.EWOULDBLOCK):
            self._socket.close()
            raise OSError(code, os.strerror(code))
        self.local_address = join(*self._socket.getsockname()[:2])
        loop.watch(self._socket, selectors.EVENT_WRITE, self._on_ready)

    def write(self, data: bytes) -> None:
        self._plain += data
        if self._is_connected:
            self._guarded(self._send)

    def close(self) -> None:
        self._is_closed = True
        self._loop.close(self._socket)

    def _guarded(self, step: Callable[[], None]) -> None:
        try:
            if not self._is_closed:
                step()
        except OSError as error:
            self._on_error(error)

    def _on_ready(self) -> None:
        self._guarded(self._receive if self._is_connected else self._finish_connecting)
        self._guarded(self._send)

    def _finish_connecting(self) -> None:
        if code := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
        self._is_connected = True

    def _receive(self) -> None:
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return
        if not data:
            raise ConnectionError("the server closed the connection")
        if not self._tls:
            return self._on_data(data)
        self._incoming.write(data)
        with contextlib.suppress(ssl.SSLWantReadError):
            while not self._is_closed and (plain := self._tls.read(1 << 16)):
                self._on_data(plain)

    def _send(self) -> None:
        if self._tls:
            # The first write begins the handshake, and none goes through until that is over.
            with contextlib.suppress(ssl.SSLWantReadError):
                while self._plain:
                    del self._plain[: self._tls.write(bytes(self._plain))]
            self._unsent += self._outgoing.read()
        else:
            self._unsent += self._plain
            self._plain.clear()
        with contextlib.suppress(BlockingIOError):
            if self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0)
        self._loop.watch(self._socket, events, self._on_ready)
