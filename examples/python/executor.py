"""An executor of the app `billing`. A job is one line of text on a TCP connection."""

import socketserver
import threading
import time
import uuid
from collections.abc import Callable

from connection import connect, keep_calling, while_alive
from livelist.v1.liveness_pb2 import RenewRequest
from livelist.v1.liveness_pb2_grpc import LivenessStub
from livelist.v1.registry_pb2 import AttachRequest, DeregisterRequest, RegisterRequest
from livelist.v1.registry_pb2_grpc import RegistryStub
from livelist.v1.watchers_pb2 import DeregisterAndWaitRequest
from livelist.v1.watchers_pb2_grpc import WatchersStub


class Job(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        print(f"ran {self.rfile.readline().decode().strip()!r}", flush=True)
        self.wfile.write(b"done\n")


def main() -> None:
    # Listen first: jobs may come the moment that the address is listed.
    jobs = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Job)
    threading.Thread(target=jobs.serve_forever, daemon=True).start()
    address, run = f"127.0.0.1:{jobs.server_address[1]}", uuid.uuid4().hex
    print(f"taking jobs at {address}", flush=True)

    channel = connect()
    registry, liveness = RegistryStub(channel), LivenessStub(channel)
    me = RegisterRequest(group="EXECUTOR", appname="billing", address=address, instance_id=run)
    renewal = RenewRequest(group=me.group, appname=me.appname, address=address, instance_id=run)
    old_streams: list[Callable[[], bool]] = []

    def attach() -> None:
        stream = registry.Attach(AttachRequest(instance=me, renews=True, pulses=True))
        old_streams.append(stream.cancel)
        renewed = None
        # A pulse comes at least as often as a renewal is due.
        for message in while_alive(stream):
            if renewed is None:
                print("registered", flush=True)
                renewed = time.monotonic()
                # Only now, since closing one's only stream looks like a crash.
                while len(old_streams) > 1:
                    old_streams.pop(0)()
            elif time.monotonic() - renewed > (message.renew_millis - message.pulse_millis) / 1000:
                liveness.Renew(renewal, timeout=message.pulse_millis / 1000)
                renewed = time.monotonic()

    try:
        keep_calling(attach)
    except KeyboardInterrupt:
        leave = DeregisterRequest(
            group=me.group, appname=me.appname, address=address, instance_id=run
        )
        # Jobs are still taken until every scheduler has let go of the address.
        request = DeregisterAndWaitRequest(instance=leave, wait_millis=5000)
        WatchersStub(channel).DeregisterAndWait(request, timeout=8)


if __name__ == "__main__":
    main()
