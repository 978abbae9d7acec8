"""One driver of each library, as the executors or the schedulers of one app."""

import json
from pathlib import Path

from conformance.drivers import LANGUAGES, Driver
from conftest import free_port

# They are not on this machine, so no library checks their ports.
ADDRESSES = [f"executor.test:{port}" for port in range(1, len(LANGUAGES) + 1)]
# It adds no header, so only the addresses show that it is there.
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {{}}
http {{ access_log off; server {{ listen {} http2; location / {{ grpc_pass {}; grpc_bind 127.0.0.2; }} }} }}"""


def start(machine, languages=LANGUAGES):
    return [Driver(machine, language) for language in languages]


def attached(machine):
    executors = start(machine)
    for executor, address in zip(executors, ADDRESSES, strict=True):
        executor.attach(address)
    for executor in executors:
        executor.comes_to("state", "registered")
    return executors


def watching(drivers, addresses=ADDRESSES):
    for driver in drivers:
        driver.picker()
    for driver in drivers:
        driver.lists(addresses)
    return drivers


def departures(machine, flags=""):
    lines = machine.run(f"livelist events --json --kind left {flags}").splitlines()
    return [json.loads(line)["reason"] for line in lines]


def signal_all(drivers, how):
    for driver in drivers:
        driver.process.child.send_signal(how)


def closed_port():
    return f"127.0.0.1:{free_port()}"


class HttpExecutor:
    """executor.py says what its behaviours are."""

    def __init__(self, machine, behaviour="200", attach=""):
        self.machine = machine
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.attach = attach
        self.behave(behaviour)
        self.start()

    def start(self):
        script = Path(__file__).parent / "executor.py"
        self.process = self.machine.python(f"{script} {self.port} {self.attach}")
        self.process.prints("serving")

    def behave(self, behaviour):
        (self.machine.dir / str(self.port)).write_text(behaviour)

    def jobs_in_hand(self):
        marks = self.process.output().partition("serving")[2]
        return marks.count("<") - marks.count(">")
