"""Every library's executor is restarted in turn, on a new port, while every library's scheduler sends jobs.

The drivers register and pick. Their sockets and jobs are here, so that one count of failures covers them all.
"""

import contextlib
import signal
import socket
import socketserver
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from browser import wait_for_port
from conformance.fleet import start, watching
from conftest import free_port

OUTAGE = 10
# A balancer on the same machine adds no header and has no address of its own, so it is the hardest to notice.
HAPROXY = """
defaults
    mode tcp
    timeout connect 5s
    timeout client 50s
    timeout server 50s
listen livelist
    bind {}
    server one {}
"""


class Job(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"done")


class Executor:
    """A driver, and the port that it registers."""

    def __init__(self, driver):
        self.driver = driver
        self.begin()

    def begin(self):
        self.port = socketserver.TCPServer(("127.0.0.1", free_port()), Job)
        threading.Thread(target=self.port.serve_forever, args=[0.02], daemon=True).start()
        self.address = f"127.0.0.1:{self.port.server_address[1]}"
        self.driver.attach(self.address)
        self.driver.comes_to("state", "registered")

    def close_port(self):
        self.port.shutdown()
        self.port.server_close()

    def restart(self):
        assert self.driver("stop") == "true", self.driver
        self.close_port()
        self.begin()
        time.sleep(0.3)


class Proxy:
    def __init__(self, machine):
        self.machine = machine
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        config = HAPROXY.format(self.address, machine.env["LIVELIST_LISTEN"])
        (machine.dir / "haproxy.cfg").write_text(config)
        self.up()

    def up(self):
        self.process = self.machine.spawn("haproxy -db -f haproxy.cfg")
        wait_for_port(self.port)

    def go_down_for_a_while(self):
        self.process.end()
        threading.Timer(OUTAGE, self.up).start()


def send_job(address):
    host, _, port = address.partition(":")
    # The pick is older than the connection, as it is in a busy scheduler.
    time.sleep(0.02)
    try:
        with socket.create_connection((host, int(port)), timeout=20) as connection:
            return connection.recv(4) == b"done"
    except (OSError, ValueError):
        return False


@contextlib.contextmanager
def no_job_fails(machine, executors_at, schedulers_at):
    """Gives the executors, and sends jobs to them until the end of the block."""
    own = machine.env["LIVELIST_SERVER"]
    machine.env["LIVELIST_SERVER"] = executors_at or own
    executors = [Executor(driver) for driver in start(machine)]
    machine.env["LIVELIST_SERVER"] = schedulers_at or own
    schedulers = watching(start(machine), [executor.address for executor in executors])
    machine.env["LIVELIST_SERVER"] = own
    stop = threading.Event()

    def send_jobs(scheduler):
        done, failed = Counter(), Counter()
        while not stop.is_set():
            address = scheduler("pick")
            (done if send_job(address) else failed)[address] += 1
            scheduler("release")
        return done, failed

    with ThreadPoolExecutor(len(schedulers)) as pool:
        results = pool.map(send_jobs, schedulers)
        try:
            yield executors
            time.sleep(1)
        finally:
            stop.set()
    for scheduler, (done, failed) in zip(schedulers, results, strict=True):
        assert not failed, scheduler
        assert {executor.address for executor in executors} <= set(done), scheduler
    for executor in executors:
        executor.close_port()


def restart_at_once(executors):
    with ThreadPoolExecutor(len(executors)) as pool:
        list(pool.map(Executor.restart, executors))


def test_with_no_fault(machine):
    machine.serve()
    with no_job_fails(machine, None, None) as executors:
        for executor in executors:
            executor.restart()


def test_across_a_restart_of_the_server_while_the_schedulers_cannot_reach_it(machine):
    server, proxy = machine.serve(), Proxy(machine)
    with no_job_fails(machine, None, proxy.address) as executors:
        executors[0].restart()
        proxy.go_down_for_a_while()
        server.stop(signal.SIGKILL)
        machine.serve()
        for executor in executors[1:]:
            executor.restart()


def test_across_ten_seconds_without_the_only_proxy(machine):
    machine.serve()
    proxy = Proxy(machine)
    with no_job_fails(machine, proxy.address, proxy.address) as executors:
        # Each library's stop meets an outage. The others take the jobs meanwhile.
        for stopping in [executors[:3], executors[3:]]:
            proxy.go_down_for_a_while()
            restart_at_once(stopping)
    assert "disconnected" not in machine.run("livelist events")


def test_across_a_restore(machine):
    flags = "--dead-timeout 30s"
    server = machine.serve(flags)
    with no_job_fails(machine, None, None) as executors:
        machine.run("livelist export --output backup.jsonl")
        for executor in executors:
            executor.restart()
        server.stop(signal.SIGKILL)
        aside = f"127.0.0.1:{free_port()}"
        importing = machine.serve(f"{flags} --data-dir restored --listen {aside}")
        machine.run(f"livelist import backup.jsonl --server {aside}")
        importing.stop()
        machine.serve(f"{flags} --data-dir restored")
        for executor in executors:
            executor.restart()
