"""A canary is rolled out by commands alone, under a picker, a stock xDS client and nginx at once."""

import http.client
import sys
import threading
import time

from conformance.drivers import Driver
from conftest import ROOT, eventually, free_port
from test_xds import answers, serve, start_caller

NGINX = """
daemon off; pid nginx.pid; error_log stderr notice; user root; events {}
http {
    access_log off;
    upstream web { include upstream.conf; }
    server { listen 127.0.0.1:PORT; location / { proxy_pass http://web; proxy_next_upstream off; } }
}"""
# The same executor serves each kind of scheduler by its own protocol, as an app of its own.
PROGRAMS = {
    "billing": f"{sys.executable} {ROOT}/tests/e2e/xds/worker.py",
    "web": f"{sys.executable} {ROOT}/tests/e2e/http_worker.py",
}


def get(address):
    connection = http.client.HTTPConnection(address, timeout=20)
    try:
        connection.request("GET", "/")
        reply = connection.getresponse()
        return reply.read().decode() if reply.status == 200 else "failed"
    except OSError:
        return "failed"
    finally:
        connection.close()


def repeat(job, stop):
    """Returns a list that grows by the result of each run."""

    def run():
        while not stop.wait(0.01):
            results.append(job())

    results = []
    threading.Thread(target=run, daemon=True).start()
    return results


class Version:
    """One release of the executor, as both apps."""

    def __init__(self, machine, flags=""):
        self.machine, self.ports = machine, {app: str(free_port()) for app in PROGRAMS}
        self.wrappers = [
            machine.spawn(
                f"livelist register {app} 127.0.0.1:{port} {flags} -- {PROGRAMS[app]} {port}"
            )
            for app, port in self.ports.items()
        ]
        for wrapper in self.wrappers:
            wrapper.prints("registered")

    def command(self, verb, flags):
        for app, port in self.ports.items():
            self.machine.run(f"livelist {verb} {app} 127.0.0.1:{port} {flags}")


def test_the_shares_follow_each_step_and_no_job_fails(machine):
    serve(machine)
    old, port, stop = Version(machine), free_port(), threading.Event()
    (machine.dir / "upstream.conf").write_text(f"server 127.0.0.1:{old.ports['web']};")
    (machine.dir / "nginx.conf").write_text(NGINX.replace("PORT", str(port)))
    machine.spawn(f"nginx -p {machine.dir} -c nginx.conf").prints("start worker process")
    script = f"{sys.executable} {ROOT}/examples/nginx/upstream.py upstream.conf nginx.pid"
    machine.spawn(f"livelist watch web --details --exec '{script}'")
    by_xds = start_caller(machine, "grpcio", "xds:///billing")
    picker = Driver(machine, "rust")
    picker("picker web - - - - -")
    by_picker = repeat(lambda: (get(picker("pick")), picker("release"))[0], stop)
    by_nginx = repeat(lambda: get(f"127.0.0.1:{port}"), stop)

    def results():
        return [by_nginx[:], answers(by_xds), by_picker[:]]

    def shares_are(wanted):
        time.sleep(2)
        starts = [len(each) for each in results()]
        eventually(lambda: all(len(a) > b + 400 for a, b in zip(results(), starts, strict=True)))
        for each, start in zip(results(), starts, strict=True):
            share = sum(port in new.ports.values() for port in each[start:]) / len(each[start:])
            # An xDS client picks at random, and this is over four standard deviations.
            assert share > 0 and abs(share - wanted) <= 0.25 * (wanted * (1 - wanted)) ** 0.5

    try:
        eventually(lambda: all(results()))
        new = Version(machine, "--weight 5")
        shares_are(5 / 105)
        new.command("set", "--weight 300")
        shares_are(0.75)
        old.command("drain", "--wait")
        for wrapper in old.wrappers:
            wrapper.end()
        shares_are(1)
        assert not any("failed" in each for each in results())
    finally:
        stop.set()
