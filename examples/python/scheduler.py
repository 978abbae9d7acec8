"""A scheduler that sends a job every second to the executors of `billing`, in turn."""

import itertools
import socket
import sys
import threading
import time

from connection import TOKEN, connect, keep_calling, while_alive
from livelist.v1.registry_pb2 import WatchGroupRequest
from livelist.v1.registry_pb2_grpc import RegistryStub


class View:
    """One app's addresses. While the registry is away, they are the last ones known."""

    def __init__(self, appname: str) -> None:
        self.addresses: list[str] = []
        self.request = WatchGroupRequest(appname=appname, pulses=True, name="python scheduler")

    def follow(self, server: str) -> None:
        with connect(server) as channel:
            stream = RegistryStub(channel).WatchGroup(self.request, metadata=TOKEN)
            for message in while_alive(stream):
                # This replica is cut off, so the list that we have may be newer than its own.
                if message.stale and message.synced and self.addresses:
                    return
                for app in message.apps:
                    self.addresses = list(app.addresses)
                    # With these, a server that has lost its data does not empty our list.
                    self.request.last_epoch = message.epoch or self.request.last_epoch
                    self.request.last_revision = app.revision


def send(job: int, address: str) -> str:
    host, _, port = address.rpartition(":")
    with socket.create_connection((host, int(port)), timeout=3) as executor:
        executor.sendall(f"job {job}\n".encode())
        return executor.makefile().read().strip()


def dispatch(view: View) -> None:
    for job in itertools.count():
        time.sleep(1)
        if not (addresses := view.addresses):
            print(f"job {job} has no executor", flush=True)
            continue
        address = addresses[job % len(addresses)]
        try:
            print(f"job {job} at {address}: {send(job, address)}", flush=True)
        except (OSError, ValueError) as error:
            print(f"job {job} at {address} failed: {error}", flush=True)


if __name__ == "__main__":
    billing = View("billing")
    threading.Thread(target=dispatch, args=(billing,), daemon=True).start()
    sys.exit(keep_calling(billing.follow))
