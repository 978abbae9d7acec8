"""The real binary among real peers. Every process is started here, on loopback."""

import contextlib
import itertools
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug"
PATH = os.pathsep.join(
    [os.environ.get("INSTALLED", str(BUILT)), str(BUILT / "examples"), os.environ["PATH"]]
)

# A shell starts a background job with SIGINT ignored, which the processes here would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


# Below those that the kernel hands out, so that no connection takes one before its server does.
# They start above 10080, which browsers refuse. A second run beside the first starts 10,000 higher.
FIRST_PORT = int(os.environ.get("E2E_FIRST_PORT", "11000"))
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", f"gw{os.getpid()}").removeprefix("gw"))
PORTS = itertools.count(FIRST_PORT + WORKER % 10 * 1000)


def free_port():
    for port in PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(holds, explain=lambda: "", seconds=60):
    deadline = time.monotonic() + seconds
    # Many looks start a process, so a long wait looks less often.
    pause = 0.05
    while not (result := holds()):
        assert time.monotonic() < deadline, explain()
        time.sleep(pause)
        pause = min(1.2 * pause, 0.3)
    return result


class Process:
    def __init__(self, args, log, **options):
        self.log = log
        with log.open("w") as output:
            options = {"stdout": output, "stderr": output} | options
            self.child = subprocess.Popen(args, start_new_session=True, **options)

    def output(self):
        return self.log.read_text()

    def prints(self, text):
        eventually(lambda: text in self.output(), self.output)

    def stop(self, how=signal.SIGTERM):
        self.child.send_signal(how)
        return self.child.wait(30)

    def end(self):
        """Kills it, with all that it started."""
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


class Machine:
    """A directory, the settings of one registry on free ports, and the processes around it."""

    def __init__(self, directory):
        self.dir, self.processes = directory, []
        grpc, self.http = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.env = {
            "PATH": PATH,
            "LIVELIST_LISTEN": grpc,
            "LIVELIST_SERVER": grpc,
            "LIVELIST_HTTP_LISTEN": self.http,
        }

    def spawn(self, command, **options):
        log = self.dir / f"{len(self.processes)}.log"
        self.processes.append(
            Process(shlex.split(command), log, cwd=self.dir, env=self.env, **options)
        )
        return self.processes[-1]

    def run(self, command):
        process = self.spawn(command)
        assert process.child.wait(120) == 0, process.output()
        return process.output()

    def serve(self, flags=""):
        server = self.spawn(f"livelist serve {flags}")
        server.prints("listening")
        return server

    def python(self, args):
        return self.spawn(f"{shlex.quote(sys.executable)} {args}")


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    yield machine
    for process in machine.processes:
        process.end()


OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    # A browser tells a server less of a page on plain HTTP, unless its host is a loopback address.
    "--host-resolver-rules=MAP registry.test 127.0.0.1",
    "--no-proxy-server",
]
expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def page(chromium):
    page = chromium.new_page(viewport={"width": 1360, "height": 820}, timezone_id="Asia/Shanghai")
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line))
    yield page
    page.close()
    assert not errors
