"""An executor of the app `billing`. A job is an HTTP POST."""

import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import livelist


class Job(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        job = self.rfile.read(int(self.headers.get("Content-Length", "0")))
        print("ran", job.decode(), flush=True)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"done")


stops = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, stops)
# Listen first: jobs may come the moment that the address is listed.
server = ThreadingHTTPServer(("", 0), Job)
threading.Thread(target=server.serve_forever, daemon=True).start()

# Leaving the block waits until the schedulers have let go. Jobs are still taken meanwhile.
with livelist.Client().attach("billing", server.server_port) as registration:
    print("taking jobs at", registration.address, flush=True)
    signal.sigwait(stops)
