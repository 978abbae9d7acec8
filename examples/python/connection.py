"""What any client of livelist needs: a channel that recovers quickly, and a loop that retries."""

import os
import random
import sys
import time
from collections.abc import Callable

import grpc

from livelist.v1.registry_pb2_grpc import RegistryStub

# The same call would fail again, on any server.
FINAL = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
}


def connect() -> RegistryStub:
    options = [
        # By default gRPC waits up to 120 s to reconnect, which is longer than the timeout.
        ("grpc.max_reconnect_backoff_ms", 1000),
        # Pings notice a connection that has gone silent.
        ("grpc.keepalive_time_ms", 10_000),
        ("grpc.keepalive_timeout_ms", 10_000),
        ("grpc.http2.max_pings_without_data", 0),
    ]
    server = os.environ.get("LIVELIST_SERVER", "127.0.0.1:50051")
    return RegistryStub(grpc.insecure_channel(server, options))


def keep_calling(call: Callable[[], None]) -> None:
    """Makes the call again whenever it ends, and exits if it is refused for good."""
    while True:
        try:
            call()
        except grpc.RpcError as error:
            if error.code() in FINAL:
                sys.exit(f"refused: {error.details()}")
        time.sleep(random.uniform(0.1, 1))
