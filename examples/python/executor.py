"""An executor of the app `billing`. A job is one line of text on a TCP connection."""

import socketserver
import threading
import uuid

from connection import connect, keep_calling
from livelist.v1.registry_pb2 import AttachRequest, DeregisterRequest, RegisterRequest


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

    registry = connect()
    me = RegisterRequest(group="EXECUTOR", appname="billing", address=address, instance_id=run)

    def attach() -> None:
        for _ in registry.Attach(AttachRequest(instance=me)):
            print("registered", flush=True)

    try:
        keep_calling(attach)
    except KeyboardInterrupt:
        leave = DeregisterRequest(
            group=me.group, appname=me.appname, address=address, instance_id=run
        )
        registry.Deregister(leave, timeout=3)


if __name__ == "__main__":
    main()
