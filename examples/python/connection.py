"""What any client of livelist needs: a channel that recovers quickly, and a loop that retries."""

import os
import queue
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import grpc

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


def connect() -> grpc.Channel:
    """LIVELIST_SERVER is one `host:port`, or replicas as `ipv4:10.0.0.1:50051,10.0.0.2:50051`."""
    options = [
        # By default gRPC waits up to 144 s to reconnect, which is longer than the timeout.
        ("grpc.max_reconnect_backoff_ms", 1000),
        # Without this, a list of addresses is sent as the authority, and every call fails.
        ("grpc.default_authority", "livelist"),
        # A call that is tried again then goes to another replica.
        ("grpc.lb_policy_name", "round_robin"),
    ]
    return grpc.insecure_channel(os.environ.get("LIVELIST_SERVER", "127.0.0.1:50051"), options)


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
    patience = 60.0
    while (item := inbox.get(timeout=patience)) is not None:
        if isinstance(item, grpc.RpcError):
            raise item
        patience = 2.5 * item.pulse_millis / 1000 or patience
        yield item


def keep_calling(call: Callable[[], None]) -> None:
    """Makes the call again whenever it ends, and exits if livelist refuses it for good."""
    while True:
        try:
            call()
        except queue.Empty:
            pass
        except grpc.RpcError as error:
            # A proxy's 401 or 403 has the same code, but not this trailer.
            ours = any(pair.key == "livelist-refusal" for pair in error.trailing_metadata() or ())
            if ours and error.code() in FINAL:
                sys.exit(f"refused: {error.details()}")
        time.sleep(random.uniform(0.1, 1))
