"""gRPC calls on one HTTP/2 connection.

grpcio would need two threads for each stream, and survives neither a fork nor gevent.
"""

import contextlib
import struct
from typing import Protocol

import h2.config
import h2.connection
import h2.errors
import h2.events
import h2.exceptions

from ._errors import Error, Unreachable, error_of
from ._loop import Loop
from ._servers import Servers, Target, join
from ._transport import Transport

_PREFIX = struct.Struct(">?I")
_MESSAGE_BYTES = 4 << 20


class Listener(Protocol):
    def opened(self, local_address: str) -> None: ...

    def received(self, message: bytes) -> None: ...

    def ended(self, error: Error) -> None: ...


class Call:
    def __init__(self, method: str, listener: Listener) -> None:
        self.method = method
        self.listener = listener
        self.id = 0
        self.headers: dict[str, str] = {}
        self.unsent = bytearray()
        self.is_last_sent = False
        self._unread = bytearray()

    def receive(self, data: bytes) -> None:
        self._unread += data
        while len(self._unread) >= _PREFIX.size and self.headers.get(":status") == "200":
            end = _PREFIX.size + _PREFIX.unpack_from(self._unread)[1]
            if end > _MESSAGE_BYTES:
                self._unread.clear()
                return self.listener.ended(Unreachable("the answer is too long, or is no gRPC"))
            if len(self._unread) < end:
                return
            message = bytes(self._unread[_PREFIX.size : end])
            del self._unread[:end]
            self.listener.received(message)


class Connection:
    """It is never made again, and closes with its last call. Hold the loop's lock to use it."""

    def __init__(self, loop: Loop, servers: Servers, turn: int, delay: float) -> None:
        self.turn = turn
        self.is_closed = False
        self.calls: set[Call] = set()
        self._loop = loop
        self._servers = servers
        self._by_id: dict[int, Call] = {}
        self._sending: dict[int, Call] = {}
        self._transport: Transport | None = None
        self._headers: list[tuple[str, str]] = []
        self._is_flush_due = False
        self._h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="latin-1"))
        self._h2.initiate_connection()
        loop.later(delay, lambda: loop.lookups.submit(self._look_up))

    def start(self, call: Call) -> None:
        self.calls.add(call)
        self._flush_soon()

    def send(self, call: Call, message: bytes, is_last: bool = False) -> None:
        if call.id in self._by_id:
            call.unsent += _PREFIX.pack(False, len(message)) + message
            call.is_last_sent = is_last
            self._sending[call.id] = call
            self._flush_soon()

    def cancel(self, call: Call) -> None:
        if call.id in self._by_id:
            with contextlib.suppress(h2.exceptions.H2Error):
                self._h2.reset_stream(call.id, h2.errors.ErrorCodes.CANCEL)
        self.calls.discard(call)
        self._by_id.pop(call.id, None)
        self._sending.pop(call.id, None)
        self._flush_soon()

    def _look_up(self) -> None:
        """It may block, so it runs on another thread than the loop."""
        if self.is_closed:
            return
        try:
            targets = self._servers.targets()
            self._loop.soon(lambda: self._connect(targets[self.turn % len(targets)]))
        except Unreachable as error:
            cause = str(error)
            self._loop.soon(lambda: self._close(cause))

    def _connect(self, target: Target) -> None:
        if self.is_closed:
            return
        server = target.server
        authority = join(server.host, server.port)

        def fail(error: OSError) -> None:
            self._close(f"{authority}: {error}")

        self._headers = [
            (":method", "POST"),
            (":scheme", "https" if server.uses_tls else "http"),
            (":authority", authority),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            *self._servers.headers,
        ]
        try:
            tls = self._servers.tls() if server.uses_tls else None
            self._transport = Transport(self._loop, target, tls, self._on_data, fail)
        except OSError as error:
            fail(error)
        self._flush()

    def _close(self, cause: str) -> None:
        self.is_closed = True
        if self._transport:
            self._transport.close()
        self._transport = None
        self._by_id.clear()
        while self.calls:
            self.calls.pop().listener.ended(Unreachable(cause))

    def _flush_soon(self) -> None:
        if not self._is_flush_due:
            self._is_flush_due = True
            self._loop.soon(self._flush)

    def _flush(self) -> None:
        transport = self._transport
        try:
            if transport and len(self._by_id) < len(self.calls):
                self._open_new_calls(transport.local_address)
            for call in list(self._sending.values()) if transport else []:
                self._send_what_fits(call)
        except h2.exceptions.H2Error as error:
            return self._close(f"HTTP/2 has failed: {error!r}")
        self._is_flush_due = False
        if transport:
            transport.write(self._h2.data_to_send())
        if not self.calls:
            self._close("it has no call")

    def _open_new_calls(self, local_address: str) -> None:
        for call in [call for call in self.calls if not call.id]:
            call.id = self._h2.get_next_available_stream_id()
            self._by_id[call.id] = call
            self._h2.send_headers(
                call.id, [(":path", f"/livelist.v1.{call.method}"), *self._headers]
            )
            call.listener.opened(local_address)

    def _send_what_fits(self, call: Call) -> None:
        while call.unsent:
            room = min(
                self._h2.local_flow_control_window(call.id), self._h2.max_outbound_frame_size
            )
            if room <= 0:
                return
            ends = call.is_last_sent and len(call.unsent) <= room
            self._h2.send_data(call.id, bytes(call.unsent[:room]), end_stream=ends)
            del call.unsent[:room]
        del self._sending[call.id]

    def _on_data(self, data: bytes) -> None:
        try:
            events = self._h2.receive_data(data)
        except h2.exceptions.H2Error as error:
            return self._close(f"the answer is no HTTP/2: {error!r}")
        self._is_flush_due = True
        for event in events:
            if isinstance(event, h2.events.ConnectionTerminated):
                return self._close("the server is closing the connection")
            if isinstance(event, h2.events.DataReceived):
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            if call := self._by_id.get(getattr(event, "stream_id", 0)):
                self._on_event(call, event)
        self._flush()

    def _on_event(self, call: Call, event: h2.events.Event) -> None:
        if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
            call.headers.update((str(name), str(value)) for name, value in event.headers)
        elif isinstance(event, h2.events.DataReceived):
            call.receive(event.data)
        elif isinstance(event, h2.events.StreamEnded):
            self.cancel(call)
            call.listener.ended(error_of(call.headers))
        elif isinstance(event, h2.events.StreamReset):
            self.cancel(call)
            call.listener.ended(Unreachable("the stream was reset"))
