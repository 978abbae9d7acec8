"""Each language's executor and scheduler, on two replicas that fail in turn."""

import json
import re
import signal
import sys
import time

import pytest

from browser import etcd
from conftest import BUILT, ROOT, eventually, free_port

EXAMPLES = BUILT.parent / "examples"
LANGUAGES = {
    "go": lambda role: f"{EXAMPLES}/go/bin/{role}",
    "java": lambda role: (
        f"java -cp {(EXAMPLES / 'java/classpath').read_text().strip()} {role.title()}"
    ),
    "node": lambda role: f"node {ROOT}/examples/node/{role}.js",
    "python": lambda role: f"{sys.executable} {ROOT}/examples/python/{role}.py",
    "rust": lambda role: role,
}


def departures(machine):
    lines = machine.run("livelist events --json --kind left").splitlines()
    return [json.loads(line)["reason"] for line in lines]


def all_do_jobs(schedulers, addresses):
    marks = [len(scheduler.output()) for scheduler in schedulers]
    for scheduler, mark in zip(schedulers, marks, strict=True):
        eventually(
            lambda s=scheduler, mark=mark: all(
                f"at {to}: done" in s.output()[mark:] for to in addresses
            ),
            scheduler.output,
        )


def test_they_outlast_each_replica_and_stop_without_losing_a_job(machine):
    servers, store = [f"127.0.0.1:{free_port()}" for _ in range(2)], etcd(machine)
    machine.env |= {"LIVELIST_SERVER": ",".join(servers), "LIVELIST_TOKEN": "secret"}

    def serve(n):
        return machine.serve(f"{store} --listen {servers[n]} --http-listen off --dead-timeout 21s")

    replicas = [serve(0), serve(1)]
    executors = [machine.spawn(command("executor")) for command in LANGUAGES.values()]
    schedulers = [machine.spawn(command("scheduler")) for command in LANGUAGES.values()]
    for executor in executors:
        executor.prints("taking jobs at")
    addresses = [re.search(r"at (\S+)", executor.output())[1] for executor in executors]
    all_do_jobs(schedulers, addresses)

    # Every client has then had to leave a dead replica, a frozen one, or both.
    replicas[0].stop(signal.SIGKILL)
    time.sleep(3)
    replicas[0] = serve(0)
    replicas[1].child.send_signal(signal.SIGSTOP)
    time.sleep(25)
    replicas[1].stop(signal.SIGKILL)
    assert departures(machine) == []

    serve(1)
    for executor in executors:
        # A JVM that runs its shutdown hooks still exits as if killed.
        assert executor.stop() == (143 if "java" in executor.child.args else 0), executor.output()
        assert "refused" not in executor.output()
    assert departures(machine) == ["deregistered"] * len(executors)
    for scheduler in schedulers:
        eventually(lambda s=scheduler: s.output().endswith("has no executor\n"), scheduler.output)
        assert "failed" not in scheduler.output()


def test_they_keep_their_lists_through_an_empty_disk_and_a_crash_shows_at_once(machine):
    server = machine.serve("--dead-timeout 20s")
    executors = [machine.spawn(command("executor")) for command in LANGUAGES.values()]
    schedulers = [machine.spawn(command("scheduler")) for command in LANGUAGES.values()]
    for executor in executors:
        executor.prints("taking jobs at")
    addresses = [re.search(r"at (\S+)", executor.output())[1] for executor in executors]
    all_do_jobs(schedulers, addresses)
    marks = [len(scheduler.output()) for scheduler in schedulers]

    # The schedulers come back first.
    for executor in executors:
        executor.child.send_signal(signal.SIGSTOP)
    server.stop(signal.SIGKILL)
    machine.serve("--dead-timeout 20s --data-dir empty")
    eventually(lambda: machine.run("livelist watchers").count("held back") == len(schedulers))
    for executor in executors:
        executor.child.send_signal(signal.SIGCONT)
    eventually(lambda: "held back" not in machine.run("livelist watchers"))
    all_do_jobs(schedulers, addresses)
    for scheduler, mark in zip(schedulers, marks, strict=True):
        assert "has no executor" not in scheduler.output()[mark:]

    for executor in executors:
        executor.stop(signal.SIGKILL)
    # Well within the grace of a connection that is not direct.
    time.sleep(2)
    assert departures(machine) == ["disconnected"] * len(executors)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("role", ["executor", "scheduler"])
def test_a_wrong_token_ends_them_with_the_reason(machine, language, role):
    machine.serve("--token right")
    machine.env["LIVELIST_TOKEN"] = "wrong"
    example = machine.spawn(LANGUAGES[language](role))
    assert example.child.wait(30) == 1
    assert "the token is wrong" in example.output()
