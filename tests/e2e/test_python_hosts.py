"""The Python library where processes fork, threads are greenlets, and event loops block."""

import contextlib
import os
import signal
import textwrap

import httpx
import pytest
import requests

import livelist
from browser import load_app
from conformance.fleet import HttpExecutor, closed_port
from conftest import eventually


def script(machine, text, args=""):
    (machine.dir / "script.py").write_text(textwrap.dedent(text))
    return machine.python(f"script.py {args}")


FORKING = """
    import sys
    if "gevent" in sys.argv:
        from gevent import monkey
        monkey.patch_all()
    import os, time, livelist
    client = livelist.Client()
    picker = client.picker("app")
    picker.wait_ready()
    own = client.attach("parent", "parent:1")
    own.wait_registered()
    if os.fork():
        print("parent", os.getpid(), flush=True)
        time.sleep(600)
    own.close()
    pick = picker.pick()
    while pick.address != "a:1":
        pick.release()
        pick = picker.pick()
    with pick as address:
        print("holding", address, flush=True)
        while not os.path.exists("release"):
            time.sleep(0.05)
    while picker.stale or list(picker.weights) != ["b:1"]:
        time.sleep(0.05)
    print("the child follows", flush=True)
    time.sleep(60)
"""


@pytest.mark.parametrize("threads", ["threads", "gevent"])
def test_the_child_of_a_fork_has_a_picker_of_its_own(machine, threads):
    machine.serve()
    load_app(machine, "app", ["a:1", "b:1"])
    program = script(machine, FORKING, threads)
    program.prints("holding a:1")
    wait = machine.spawn("livelist drain app a:1 --wait=8s")
    assert wait.child.wait() == 1 and "still using 1 removed" in wait.output()
    (machine.dir / "release").touch()
    program.prints("the child follows")
    assert "2 confirmed" in machine.run("livelist drain app a:1 --wait")
    assert "parent:1" in machine.run("livelist list parent")

    # The child lives on, and must not keep its parent's connection open.
    program.stop(signal.SIGKILL)
    eventually(lambda: "disconnected" in machine.run("livelist events parent"), seconds=5)
    os.killpg(program.child.pid, signal.SIGKILL)


def test_an_executor_whose_event_loop_is_blocked_is_a_suspect(machine):
    machine.serve()
    load_app(machine, "app", ["a:1", "b:1"])
    script(
        machine,
        """
        import asyncio, os, time, livelist.aio
        async def main():
            async with livelist.aio.Client().attach("app", "blocked:1"):
                while not os.path.exists("unblock"):
                    time.sleep(0.05)
                await asyncio.sleep(600)
        asyncio.run(main())
        """,
    )
    eventually(lambda: "suspect" in machine.run("livelist instances"))
    (machine.dir / "unblock").touch()
    eventually(lambda: "blocked:1" in machine.run("livelist list app"))


def test_each_part_of_a_program_has_its_own_picker_and_nothing_leaks(machine):
    machine.serve()
    load_app(machine, "app", ["a:1", "b:1"])
    program = script(
        machine,
        """
        import gc, os, threading, time, livelist
        client = livelist.Client()
        with client.picker("app") as mine:
            with client.picker("app") as theirs:
                first = theirs.pick()
                first.release()
            with mine.pick() as address:
                assert {first.address, address} == {"a:1", "b:1"}

        def cost():
            time.sleep(6)
            gc.collect()
            return len(gc.get_objects()), len(os.listdir("/proc/self/fd")), threading.active_count()

        def run(jobs):
            for _ in range(jobs):
                livelist.Client().picker("app").pick().release()
            return cost()

        before, after = run(5), run(100)
        assert after[0] < before[0] + 100 and after[1:] == before[1:], (before, after)
        """,
    )
    assert program.child.wait(120) == 0, program.output()
    assert "nobody is watching" in machine.run("livelist watchers")


@pytest.mark.parametrize("client", [requests, httpx])
def test_run_knows_when_the_usual_clients_have_made_no_connection(machine, client):
    def tries(first):
        def job(address):
            tried.append(address)
            client.post(f"http://{first if len(tried) == 1 else good}/job")

        tried = []
        with contextlib.suppress(OSError, httpx.HTTPError):
            livelist.Picker.fixed(["a", "b"]).run(job)
        return len(tried)

    good = HttpExecutor(machine).address
    assert tries(closed_port()) == 2
    assert tries(HttpExecutor(machine, "die").address) == 1
