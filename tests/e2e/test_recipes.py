"""Each recipe under its real server, with jobs flowing. No job may fail."""

import contextlib
import json
import os
import signal
import sys
import threading
import time
import urllib.request
from collections import Counter
from pathlib import Path

import pytest

import livelist
from conformance.drivers import CLIENTS
from conftest import ROOT, eventually, free_port

EXAMPLES = ROOT / "examples/python"
UVICORN = f"{sys.executable} -m uvicorn fastapi_app:app --app-dir {EXAMPLES} --port {{port}}"
GUNICORN = (
    f"{sys.executable} -m gunicorn -c {EXAMPLES}/gunicorn.conf.py --pythonpath {EXAMPLES} "
    "-b 127.0.0.1:{port} -w 2"
)
RECIPES = {
    "uvicorn": UVICORN,
    "uvicorn --workers": f"{UVICORN} --workers 2",
    "gunicorn": f"{GUNICORN} flask_app:app",
    "gunicorn --preload": f"{GUNICORN} --preload flask_app:app",
    "gunicorn on gevent": f"{GUNICORN} --preload -k gevent flask_app:app",
    "express": f"node {CLIENTS}/node/express.mjs",
    "express in a cluster": f"env WORKERS=2 node {CLIENTS}/node/express.mjs",
    "net/http": f"{CLIENTS}/go/http-recipe",
    "axum": "axum",
}


class Flow:
    """A scheduler that sends one job after another."""

    def __init__(self, machine):
        self.machine = machine
        self.picker = livelist.Client(machine.env["LIVELIST_SERVER"]).picker("billing")
        self.done = Counter()
        self.failed = []

    def start(self, command, port):
        # Its home is where gunicorn keeps its control socket.
        variables = f"PORT={port} HOME={self.machine.dir}/{port}"
        (self.machine.dir / str(port)).mkdir(exist_ok=True)
        process = self.machine.spawn(f"env {variables} {command.format(port=port)}")
        eventually(lambda: f"127.0.0.1:{port}" in self.picker.weights, process.output)
        return process

    def reaches(self, port):
        before = self.done[f"127.0.0.1:{port}"]
        eventually(lambda: self.done[f"127.0.0.1:{port}"] > before + 5, lambda: self.failed)

    def send_until(self, over):
        while not over.is_set():
            try:
                with self.picker.pick() as address:
                    # The pick is older than the connection, as it is in a busy scheduler.
                    time.sleep(0.02)
                    urllib.request.urlopen(f"http://{address}/job", b"", timeout=30).read()
                self.done[address] += 1
            except (OSError, livelist.Error) as error:
                self.failed.append(error)
                time.sleep(0.02)

    @contextlib.contextmanager
    def with_no_failure(self):
        over = threading.Event()
        sender = threading.Thread(target=self.send_until, args=[over])
        sender.start()
        try:
            yield
        finally:
            over.set()
            sender.join()
            self.picker.close()
        assert not self.failed


def events(machine):
    rows = map(json.loads, machine.run("livelist events --json").splitlines())
    return [f"{row['kind']} {row['reason']}" for row in rows]


def children(process):
    """Oldest first."""
    pid = process.child.pid
    return sorted(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_rolling_restart_fails_no_job(machine, recipe):
    machine.serve()
    flow = Flow(machine)
    servers = {port: flow.start(RECIPES[recipe], port) for port in [free_port(), free_port()]}
    with flow.with_no_failure():
        for port, server in servers.items():
            flow.reaches(port)
            server.stop()
            flow.start(RECIPES[recipe], port)
            flow.reaches(port)
    assert [event for event in events(machine) if "left" in event] == ["left deregistered"] * 2


@pytest.mark.parametrize("recipe", ["uvicorn --workers", "gunicorn", "express in a cluster"])
def test_the_newest_workers_stop_changes_nothing(machine, recipe):
    machine.serve()
    flow = Flow(machine)
    port = free_port()
    server = flow.start(RECIPES[recipe], port)

    def row():
        return json.loads(machine.run("livelist instances --json"))

    def comes_to_have(workers):
        eventually(lambda: row()["workers"] == workers, row)

    comes_to_have(2)
    # Both have passed their first check by then.
    time.sleep(1)
    before = events(machine)
    with flow.with_no_failure():
        if recipe == "express in a cluster":
            os.kill(children(server)[-1], signal.SIGTERM)
            comes_to_have(1)
        else:
            server.child.send_signal(signal.SIGTTIN)
            comes_to_have(3)
            server.child.send_signal(signal.SIGTTOU)
            comes_to_have(2)
        flow.reaches(port)
    assert events(machine) == before
