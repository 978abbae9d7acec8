"""A library is a guest in somebody's program: it gives up on nothing, holds up no exit, and costs little."""

import json
import os
import signal
import socket
import time
from pathlib import Path

import pytest

from conformance.drivers import LANGUAGES
from conformance.fleet import ADDRESSES, attached, departures, signal_all, start, watching
from conftest import eventually, free_port

TOKEN = "[[tokens]]\ntoken = '{}'\nrights = ['register', 'admin']\napps = ['*']\ngroups = ['*']\n"
PICKERS = 500


def listed(machine, flags=""):
    lines = machine.run(f"livelist list app --json {flags}").splitlines()
    return sorted(address for line in lines for address in json.loads(line)["addresses"])


def comes_to_list(machine, addresses):
    eventually(lambda: listed(machine) == sorted(addresses), lambda: listed(machine))


def test_they_return_when_a_withdrawn_token_does(machine):
    tokens = machine.dir / "tokens.toml"
    both = TOKEN.format("operator") + TOKEN.format("fleet")
    tokens.write_text(both)
    server = machine.serve("--token-file tokens.toml")
    machine.env["LIVELIST_TOKEN"] = "fleet"
    drivers = watching(attached(machine))
    wrapper = machine.spawn("livelist register other wrapped:1")
    wrapper.prints("registered")

    tokens.write_text(TOKEN.format("operator"))
    server.child.send_signal(signal.SIGHUP)
    for driver in drivers:
        driver.lists(ADDRESSES, "stale")
        driver.comes_to("state", "trying")
        assert driver("pick") in ADDRESSES, driver
        driver("release")
        driver.process.prints("cannot use the registry")
    time.sleep(3)
    tokens.write_text(both)
    server.child.send_signal(signal.SIGHUP)
    for driver in drivers:
        driver.comes_to("state", "registered")
        driver.lists(ADDRESSES)
        driver.process.prints("the registry answers again")
    eventually(lambda: wrapper.output().count("livelist: registered") == 2, wrapper.output)


def test_the_workers_of_one_machine_share_an_address(machine):
    machine.serve()
    workers = start(machine)
    for worker in workers:
        worker.attach(ADDRESSES[0])
    for worker in workers:
        worker.comes_to("state", "registered")
    [scheduler] = watching(start(machine, ["go"]), ADDRESSES[:1])
    scheduler("pick")

    workers[0].process.end()
    for worker in workers[1:-1]:
        assert worker("stop") == "true", worker
    assert listed(machine) == ADDRESSES[:1]
    assert len(machine.run("livelist events --json").splitlines()) == 1
    workers[-1].tell("stop")
    comes_to_list(machine, [])
    assert workers[-1].answer(timeout=1) is None
    scheduler("release")
    assert workers[-1].answer() == "true"
    assert departures(machine) == ["deregistered"]


def test_an_address_here_is_listed_only_while_its_port_accepts_and_its_check_passes(machine):
    machine.serve()
    drivers = start(machine)
    ports = [free_port() for _ in drivers]
    addresses = [f"http://127.0.0.1:{port}/" for port in ports]
    well = machine.dir / "well"
    well.touch()
    for driver, address in zip(drivers, addresses, strict=True):
        driver.attach(address, check=well)
    for driver in drivers:
        driver.comes_to("state", "registered")
        driver.process.prints("its port does not accept")
    assert listed(machine) == []
    listeners = [socket.create_server(("127.0.0.1", port)) for port in ports]
    comes_to_list(machine, addresses)
    well.unlink()
    comes_to_list(machine, [])
    well.touch()
    comes_to_list(machine, addresses)
    for listener in listeners:
        listener.close()
    comes_to_list(machine, [])


def test_they_take_a_timeout_and_a_grace(machine):
    machine.serve()
    drivers = start(machine)
    for driver, address in zip(drivers, ADDRESSES, strict=True):
        driver.attach(address, timeout=600, grace=8, suspect_after="never")
    comes_to_list(machine, ADDRESSES)
    rows = machine.run("livelist instances --json").splitlines()
    assert [json.loads(row)["millis_left"] > 500_000 for row in rows] == [True] * len(drivers)
    signal_all(drivers, signal.SIGKILL)
    time.sleep(3)
    assert listed(machine) == ADDRESSES
    eventually(lambda: departures(machine) == ["disconnected"] * len(drivers))


def test_a_wrong_argument_is_refused_by_name_with_no_server(machine):
    mistakes = [
        ({"app": "a/b"}, "app must be a name"),
        ({"address": "a:1,b:1"}, "address must be as 10.0.0.7:9999"),
        ({"address": ":9999"}, "address must be as 10.0.0.7:9999"),
        ({"weight": 10_001}, "weight must be a whole number from 1 to 10000"),
        ({"warm_up": 100_000_000}, "must be from 0 to 86400 seconds"),
        ({"timeout": 100_000}, "timeout must be from 1 to 86400 seconds"),
        ({"grace": 100_000}, "grace must be from 0 to 86400 seconds"),
    ]
    for driver in start(machine):
        for arguments, form in mistakes:
            assert form in driver.attach(**{"address": "a:1"} | arguments), (driver, arguments)


@pytest.mark.parametrize("servers", ["registry.test:http", "127.0.0.1:99999", "ftp://127.0.0.1:1"])
def test_a_mistyped_server_is_refused_with_the_right_form(machine, servers):
    machine.env["LIVELIST_SERVER"] = servers
    for driver in start(machine):
        assert driver.process.child.wait(60) != 0, driver
        assert "HOST:PORT" in driver.process.output(), driver


def test_no_proxy_of_the_environment_is_used(machine):
    machine.serve()
    nowhere = f"http://127.0.0.1:{free_port()}"
    machine.env |= dict.fromkeys(
        ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "grpc_proxy"], nowhere
    )
    port = nowhere.rpartition(":")[2]
    machine.env["JAVA_TOOL_OPTIONS"] = (
        f"-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port} -Dhttp.nonProxyHosts="
    )
    watching(attached(machine))


def test_a_callback_may_close_its_own_registration(machine):
    machine.serve()
    drivers = start(machine)
    for driver, address in zip(drivers, ADDRESSES, strict=True):
        driver("closes-when-drained")
        driver.attach(address)
    comes_to_list(machine, ADDRESSES)
    machine.run("livelist drain --host executor.test")
    eventually(lambda: departures(machine) == ["deregistered"] * len(drivers))


def test_a_close_at_any_moment_leaves_nothing_behind(machine):
    machine.serve()
    drivers = start(machine)
    # No wait is done in a server's first seconds.
    time.sleep(5)
    for driver in drivers:
        for pause in [0, 0.002, 0.01, 0.05]:
            driver.attach(f"{driver.language}:1")
            time.sleep(pause)
            assert driver("stop") == "true", driver
            driver.picker()
            time.sleep(pause)
            driver("leave")
    assert "attach" not in machine.run("livelist instances")
    eventually(lambda: "nobody is watching" in machine.run("livelist watchers"), seconds=20)


def test_a_frozen_registry_holds_up_no_exit_for_long(machine):
    server = machine.serve()
    drivers = watching(attached(machine))
    for driver in drivers:
        driver("pickers 30")
    for driver in drivers:
        driver.comes_to("fresh", "30")
    server.child.send_signal(signal.SIGSTOP)
    for driver in drivers:
        driver.tell("exit")
    # Docker allows 10 s. The rest is for a busy machine, and is far from the 45 s of a wait.
    eventually(
        lambda: all(driver.process.child.poll() == 0 for driver in drivers),
        lambda: [driver for driver in drivers if driver.process.child.poll() != 0],
        seconds=15,
    )


def cost(driver):
    """Its threads, its connections, and the seconds for which it has run."""
    process = Path(f"/proc/{driver.process.child.pid}")
    files = {os.readlink(link) for link in (process / "fd").iterdir() if link.exists()}
    rows = [
        row.split()
        for name in ["tcp", "tcp6"]
        for row in (process / "net" / name).read_text().splitlines()
    ]
    connections = sum(f"socket:[{row[9]}]" in files for row in rows)
    user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    seconds = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return len(list((process / "task").iterdir())), connections, seconds


@pytest.mark.parametrize("language", [name for name in LANGUAGES if name != "asyncio"])
def test_many_pickers_share_connections_and_threads(machine, language):
    """With REST_SECONDS, it also measures the CPU at rest."""
    server = machine.serve()
    [driver] = start(machine, [language])
    watching([driver], [])
    threads_for_one, _, _ = cost(driver)
    driver(f"pickers {PICKERS}")
    driver.comes_to("fresh", str(PICKERS))
    rest = int(os.environ.get("REST_SECONDS", "0"))
    time.sleep(rest / 2)
    threads, connections, before = cost(driver)
    time.sleep(rest)
    percent = 100 * (cost(driver)[2] - before) / max(rest, 1)

    server.stop(signal.SIGKILL)
    driver.comes_to("fresh", "0")
    time.sleep(rest / 4)
    machine.serve()
    started = time.monotonic()
    driver.comes_to("fresh", str(PICKERS))
    back = time.monotonic() - started
    print(f"\n{language}: {threads_for_one} to {threads} threads, {connections} connections")
    print(f"{percent:.1f}% of a core at rest, and all are back in {back:.1f} s")
    # A runtime starts a few threads of its own under load.
    assert threads <= threads_for_one + 6
    assert connections == 6
