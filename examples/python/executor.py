"""An executor of the app `billing`. A job is one line of text on a TCP connection."""

import signal
import socketserver
import threading

import livelist


class Job(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        print("ran", self.rfile.readline(), flush=True)
        self.wfile.write(b"done\n")


stops = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, stops)
# Listen first: jobs may come the moment that the address is listed.
server = socketserver.ThreadingTCPServer(("", 0), Job)
threading.Thread(target=server.serve_forever, daemon=True).start()

# Leaving the block waits until the schedulers have let go. Jobs are still taken meanwhile.
with livelist.Client().attach("billing", server.server_address[1]) as registration:
    print("taking jobs at", registration.address, flush=True)
    signal.sigwait(stops)
