"""An HTTP executor that does what a file says. It takes its port, and "attach" if it is to do that.

The file is named after the port. It holds a status, the seconds that a job takes, or "die".
"""

import contextlib
import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import livelist

PORT = int(sys.argv[1])


class Job(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        os.write(1, b"<")
        behaviour = Path(str(PORT)).read_text()
        if behaviour == "die":
            # The port closes first, as it does at a kill that a client is slow to notice.
            server.socket.shutdown(2)
            os._exit(1)
        time.sleep(0 if behaviour.isdigit() else float(behaviour))
        self.send_response(int(behaviour) if behaviour.isdigit() else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()
        os.write(1, b">")

    def log_message(self, *_):
        pass


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("127.0.0.1", PORT), Job)
threading.Thread(target=server.serve_forever, daemon=True).start()
with contextlib.ExitStack() as stack:
    if "attach" in sys.argv:
        stack.enter_context(livelist.Client().attach("app", f"127.0.0.1:{PORT}"))
    print("serving", flush=True)
    signal.sigwait([signal.SIGTERM])
