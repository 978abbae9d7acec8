"""Executors of every kind in one registry: both examples, a wrapped program, and pyxxl."""

import json
import re
import signal
import sys

import pytest

from conftest import ROOT, eventually, free_port


def lists(watch):
    return [
        json.loads(line)
        for line in watch.output().splitlines()
        if line.startswith("{") and line.endswith("}")
    ]


def listed(watch):
    newest = {app["appname"]: app["addresses"] for app in lists(watch)}
    return {address for addresses in newest.values() for address in addresses}


def start_fleet(machine):
    """Returns each executor by its address."""
    fleet = {}
    for example in [
        machine.spawn("executor"),
        machine.python(f"{ROOT}/examples/python/executor.py"),
    ]:
        example.prints("taking jobs at")
        fleet[re.search(r"at (\S+)", example.output())[1]] = example
    port = free_port()
    program = f"{sys.executable} -m http.server --bind 127.0.0.1 {port}"
    fleet[f"127.0.0.1:{port}"] = machine.spawn(
        f"livelist register files 127.0.0.1:{port} -- {program}"
    )
    port = free_port()
    admin = f"http://{machine.http}/xxl-job-admin/api/"
    fleet[f"http://127.0.0.1:{port}/"] = machine.python(
        f"{ROOT}/tests/e2e/pyxxl_executor.py {admin} {port} legacy default_token"
    )
    return fleet


@pytest.mark.parametrize(
    ("how", "reasons"),
    [(signal.SIGINT, ["deregistered"] * 4), (signal.SIGKILL, ["disconnected"] * 3 + ["expired"])],
    ids=["stopped", "killed"],
)
def test_all_stay_through_a_restart_and_leave_as_promised(machine, how, reasons):
    # pyxxl beats every 10 s.
    server = machine.serve("--dead-timeout 20s")
    watch = machine.spawn("livelist watch --json")
    fleet = start_fleet(machine)
    eventually(lambda: listed(watch) == set(fleet), watch.output)
    schedulers = [
        machine.spawn("scheduler"),
        machine.python(f"{ROOT}/examples/python/scheduler.py"),
    ]
    for scheduler in schedulers:
        for address in list(fleet)[:2]:
            scheduler.prints(f"at {address}: done")

    before = lists(watch)
    assert server.stop() == 0
    machine.serve("--dead-timeout 20s")
    watch.prints("connected")
    eventually(lambda: machine.run("livelist instances").count(" live ") == 4)
    assert lists(watch) == before

    for address, executor in fleet.items():
        executor.end() if how == signal.SIGKILL else executor.stop(how)
        eventually(lambda address=address: address not in listed(watch), watch.output)
    events = map(json.loads, machine.run("livelist events --json").splitlines())
    assert [event["reason"] for event in events if event["kind"] == "left"] == reasons
    for scheduler in schedulers:
        eventually(
            lambda output=scheduler.output: output().endswith("has no executor\n"), scheduler.output
        )
