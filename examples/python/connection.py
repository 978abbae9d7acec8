"""What any client of livelist needs: its settings, and a loop that retries."""

import itertools
import os
import queue
import random
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import grpc

# The replicas: host:port, joined by commas.
SERVERS = os.environ.get("LIVELIST_SERVER", "127.0.0.1:50051").split(",")
TOKEN = (("authorization", f"Bearer {os.environ.get('LIVELIST_TOKEN', '')}".strip()),)

# If livelist itself gives one of these, the same call would fail again, on any server.
FINAL = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
}


class Pulsed(Protocol):
    pulse_millis: int


Message = TypeVar("Message", bound=Pulsed)


def connect(server: str) -> grpc.Channel:
    """Makes a new connection. For TLS, use `secure_channel`."""
    # A shared connection may wait two minutes before it reconnects.
    return grpc.insecure_channel(server.strip(), [("grpc.use_local_subchannel_pool", 1)])


def while_alive(stream: Iterator[Message]) -> Iterator[Message]:
    """Gives the stream's messages, and raises queue.Empty if the server misses its pulses."""
    inbox: queue.Queue[Message | grpc.RpcError | None] = queue.Queue()

    def read() -> None:
        try:
            for message in stream:
                inbox.put(message)
            inbox.put(None)
        except grpc.RpcError as error:
            inbox.put(error)

    threading.Thread(target=read, daemon=True).start()
    patience = 10.0
    while (item := inbox.get(timeout=patience)) is not None:
        if isinstance(item, grpc.RpcError):
            raise item
        patience = 2.5 * item.pulse_millis / 1000 or patience
        yield item


def keep_calling(call: Callable[[str], None]) -> str:
    """Tries the servers in turn, and returns livelist's refusal."""
    servers = itertools.cycle(random.sample(SERVERS, len(SERVERS)))
    while True:
        try:
            call(next(servers))
        except queue.Empty:
            pass
        except grpc.RpcError as error:
            # A proxy's 401 or 403 has the same code, but not this trailer.
            ours = any(pair.key == "livelist-refusal" for pair in error.trailing_metadata() or ())
            if ours and error.code() in FINAL:
                return f"refused: {error.details()}"
        time.sleep(random.uniform(0.1, 1))
