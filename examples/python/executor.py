"""An executor of the app `billing`. A job is one line of text on a TCP connection."""

import contextlib
import os
import signal
import socketserver
import sys
import threading
import time
import uuid

import grpc

from connection import SERVERS, TOKEN, connect, keep_calling, while_alive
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


class Executor:
    def __init__(self, address: str) -> None:
        self.address, self.run = address, uuid.uuid4().hex
        # It stays open until the next has answered: closing one's only stream looks like a crash.
        self.attached: grpc.Channel | None = None

    def attach(self, server: str) -> None:
        me = RegisterRequest(
            group="EXECUTOR", appname="billing", address=self.address, instance_id=self.run
        )
        renewal = RenewRequest(
            group=me.group, appname=me.appname, address=me.address, instance_id=self.run
        )
        channel, renewed = connect(server), 0.0
        stream = RegistryStub(channel).Attach(
            AttachRequest(instance=me, renews=True, pulses=True), metadata=TOKEN
        )
        try:
            # A pulse comes at least as often as a renewal is due.
            for message in while_alive(stream):
                pulse = message.pulse_millis / 1000
                if self.attached is not channel:
                    if self.attached:
                        self.attached.close()
                    self.attached, renewed = channel, time.monotonic()
                    print("registered", flush=True)
                elif time.monotonic() - renewed > message.renew_millis / 1000 - pulse:
                    LivenessStub(channel).Renew(renewal, timeout=pulse, metadata=TOKEN)
                    renewed = time.monotonic()
        finally:
            if self.attached is not channel:
                channel.close()

    def leave(self) -> None:
        """Returns once every scheduler has let go of the address, or has had 5 s to."""
        me = DeregisterRequest(
            group="EXECUTOR", appname="billing", address=self.address, instance_id=self.run
        )
        request = DeregisterAndWaitRequest(instance=me, wait_millis=5000)
        for server in SERVERS:
            with contextlib.suppress(grpc.RpcError), connect(server) as channel:
                WatchersStub(channel).DeregisterAndWait(request, timeout=8, metadata=TOKEN)
                return


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    host = os.environ.get("EXECUTOR_HOST", "127.0.0.1")
    # Listen first: jobs may come the moment that the address is listed.
    with socketserver.ThreadingTCPServer((host, 0), Job) as jobs:
        threading.Thread(target=jobs.serve_forever, daemon=True).start()
        executor = Executor(f"{host}:{jobs.server_address[1]}")
        print(f"taking jobs at {executor.address}", flush=True)
        try:
            sys.exit(keep_calling(executor.attach))
        except KeyboardInterrupt:
            executor.leave()
            jobs.shutdown()


if __name__ == "__main__":
    main()
