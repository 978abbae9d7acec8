"""Every library against the real server. In each test they all share one registry and one app."""

import json
import signal
import socket
import time

import pytest

from browser import etcd, load_app
from conformance.drivers import LANGUAGES, Driver
from conformance.fleet import ADDRESSES, NGINX, attached, departures, signal_all, start, watching
from conftest import eventually, free_port


def test_a_crash_shows_at_once(machine):
    machine.serve()
    executors, schedulers = attached(machine), watching(start(machine))
    signal_all(executors, signal.SIGKILL)
    # Well within the grace of a connection that is not direct.
    time.sleep(3)
    assert departures(machine) == ["disconnected"] * len(executors)
    for scheduler in schedulers:
        assert scheduler("pick") == "none", scheduler


def test_a_frozen_executor_expires_and_returns_when_it_thaws(machine):
    machine.serve("--dead-timeout 9s")
    executors = attached(machine)
    time.sleep(10)
    assert departures(machine) == []
    signal_all(executors, signal.SIGSTOP)
    eventually(lambda: departures(machine) == ["expired"] * len(executors))
    signal_all(executors, signal.SIGCONT)
    watching(executors)


@pytest.mark.parametrize("servers", ["127.0.0.1:{0},127.0.0.2:{0}", "registry.test:{0}"])
def test_they_leave_a_dead_replica_and_a_frozen_one(machine, servers):
    port, store = free_port(), etcd(machine)
    listeners = [f"127.0.0.1:{port}", f"127.0.0.2:{port}"]
    machine.env["LIVELIST_SERVER"] = servers.format(port)
    (machine.dir / "hosts").write_text("127.0.0.1 registry.test\n127.0.0.2 registry.test\n")

    def serve(n):
        return machine.serve(
            f"{store} --listen {listeners[n]} --http-listen off --dead-timeout 14s"
        )

    replicas = [serve(0), serve(1)]
    drivers = watching(attached(machine))
    replicas[0].stop(signal.SIGKILL)
    time.sleep(3)
    serve(0)
    replicas[1].child.send_signal(signal.SIGSTOP)
    time.sleep(16)
    assert departures(machine, f"--server {listeners[0]}") == []
    machine.run(f"livelist drain app {ADDRESSES[0]} --server {listeners[0]}")
    for driver in drivers:
        driver.lists(ADDRESSES[1:])


def test_a_proxys_restart_drops_nobody(machine):
    own, front = machine.env["LIVELIST_SERVER"], f"127.0.0.1:{free_port()}"
    machine.serve()
    (machine.dir / "nginx.conf").write_text(NGINX.format(front, own))
    nginx = f"nginx -p {machine.dir} -c nginx.conf"
    proxy, machine.env["LIVELIST_SERVER"] = machine.spawn(nginx), front
    drivers = watching(attached(machine))
    proxy.stop(signal.SIGKILL)
    for driver in drivers:
        driver.lists(ADDRESSES, "stale")
    machine.spawn(nginx)
    time.sleep(7)
    assert departures(machine) == []
    assert "6 confirmed" in machine.run(f"livelist drain app {ADDRESSES[0]} --wait=10s")


def test_an_empty_store_takes_no_list_away(machine):
    server = machine.serve("--dead-timeout 20s")
    executors, schedulers = attached(machine), watching(start(machine))
    signal_all(executors, signal.SIGSTOP)
    server.stop(signal.SIGKILL)
    machine.serve("--dead-timeout 20s --data-dir empty")
    eventually(lambda: machine.run("livelist watchers").count("held back") == len(schedulers))
    for scheduler in schedulers:
        assert scheduler("list").split() == ["stale", *(f"{one}=100" for one in ADDRESSES)], (
            scheduler
        )
    signal_all(executors, signal.SIGCONT)
    for scheduler in schedulers:
        scheduler.lists(ADDRESSES)


def test_a_held_pick_holds_up_a_stop_and_one_that_has_left_does_not(machine):
    machine.serve()
    drivers = watching(attached(machine))
    for executor, holder in zip(drivers, drivers[1:] + drivers[:1], strict=True):
        parts = holder("broadcast").split()
        assert [part.partition("#")[2] for part in parts] == [
            f"{n}/{len(parts)}" for n in range(len(parts))
        ]
        executor.tell("stop")
        eventually(lambda: "still using 1 removed" in machine.run("livelist watchers"))
        assert executor.answer(timeout=0.3) is None, (executor, holder)
        holder("release")
        assert executor.answer() == "true", (executor, holder)
    assert departures(machine) == ["deregistered"] * len(drivers)
    for driver in drivers:
        assert driver("leave") == "ok"
    assert "nobody is watching" in machine.run("livelist watchers")


def test_a_refused_token_ends_the_trying_with_the_reason(machine):
    machine.serve("--token right")
    machine.env["LIVELIST_TOKEN"] = "wrong"
    for driver in start(machine):
        driver.attach(ADDRESSES[0])
        driver.picker()
        for command in ["state", "pick"]:
            driver.comes_to(command, "refused the token is wrong, or has been revoked")


def test_an_executor_warms_up_and_hears_what_becomes_of_it(machine):
    machine.serve("--dead-timeout 18s")
    drivers, watch = start(machine), machine.spawn("livelist watch app --details --json")
    ports = [socket.create_server(("127.0.0.1", free_port())) for _ in drivers]
    addresses = [f"127.0.0.1:{port.getsockname()[1]}" for port in ports]
    for driver, address in zip(drivers, addresses, strict=True):
        port = address.partition(":")[2]
        assert driver.attach(port, weight=300, warm_up=5000, label="zone=east") == address
        eventually(
            lambda driver=driver: "loopback address" in driver.process.output(), driver.__repr__
        )
    eventually(
        lambda: machine.run("livelist list --details").count("300     zone=east") == len(drivers)
    )
    lists = [json.loads(line)["endpoints"] for line in watch.output().splitlines()]
    for driver, address in zip(drivers, addresses, strict=True):
        weights = [
            one["weight"] for endpoints in lists for one in endpoints if one["address"] == address
        ]
        assert weights == sorted(weights) and weights[0] == 30 and len(set(weights)) > 3, driver
        driver("healthy 0")
    eventually(lambda: machine.run("livelist instances").count("unhealthy") == len(drivers))
    for driver in drivers:
        driver("healthy 1")
    eventually(lambda: "unhealthy" not in machine.run("livelist instances"))

    machine.run("livelist drain --host 127.0.0.1")
    for driver, address in zip(drivers, addresses, strict=True):
        driver.comes_to("state", "drained")
        machine.spawn(f"livelist register app {address}")
        driver.comes_to("state", "replaced")


def test_every_language_picks_alike(machine):
    machine.serve()
    addresses = ["a:1", "b:1", "http://账单:1/", "d:1"]
    load_app(machine, "app", [*addresses, "west:1"])
    for address in addresses:
        machine.run(f"livelist set app {address} --label zone=east")
    drivers = start(machine)
    machine.env["JAVA_TOOL_OPTIONS"] = "-Dfile.encoding=UTF-8"
    drivers[2] = Driver(machine, "java")
    for driver in drivers:
        driver.picker(prefer="zone=east")
    for weight in [100, 300]:
        machine.run(f"livelist set app a:1 --weight {weight} --reason {weight}")
        machine.run("livelist drain app west:1 --wait")
        commands = [f"pick 客户-{n}" for n in range(200)] + ["broadcast"]
        first, *others = ([driver(command) for command in commands] for driver in drivers)
        assert all(answers == first for answers in others)
        assert set(first[:-1]) == set(addresses)
        light = sorted(addresses[1:])
        cycle = ["a:1", *light] if weight == 100 else [*light, "a:1", "a:1", "a:1"]
        for driver in drivers:
            # Each starts at a place of its own.
            _, *turns = (driver("pick") for _ in range(25))
            assert " ".join(turns) in " ".join(cycle * 7), driver
    for driver in drivers:
        driver.picker(select="zone=north")
        assert driver("pick") == "none"


def test_a_scheduler_starts_on_any_languages_last_known_list_and_ignores_a_damaged_one(machine):
    server = machine.serve()
    load_app(machine, "app", ADDRESSES)
    machine.run(f"livelist set app {ADDRESSES[-1]} --label zone=east")
    for driver in start(machine):
        driver.picker(file=f"{driver.language}.json")
        eventually((machine.dir / f"{driver.language}.json").exists)
        driver.process.end()
    server.stop(signal.SIGKILL)
    whole = (machine.dir / "rust.json").read_text()
    damaged = [
        whole[:-9],
        whole.replace(":100", ":0"),
        whole.replace('"appname":"app"', '"appname":"x"'),
        "[]",
        json.dumps(json.loads(whole) | {"epoch": "e" * (2 << 20)}),
        json.dumps(json.loads(whole) | {"lists": {"app": [5]}}),
    ]
    drivers, languages = start(machine), list(LANGUAGES)
    for driver in drivers:
        for number, text in enumerate(damaged):
            (machine.dir / f"{driver.language}{number}").write_text(text)
            driver.picker(file=f"{driver.language}{number}")
        eventually(
            lambda d=driver: d.process.output().count("ignoring the last-known") == len(damaged),
            driver.__repr__,
        )
        driver.picker(file=f"{languages[languages.index(driver.language) - 2]}.json")
    for driver in drivers:
        assert driver("broadcast").startswith(ADDRESSES[0]), driver
        assert driver("last-pick") == f"{ADDRESSES[-1]}=100,zone=east", driver
        driver.lists(ADDRESSES, "stale")
    machine.serve()
    for driver in drivers:
        driver.lists(ADDRESSES)


def test_they_take_tls_a_token_and_a_group_from_the_variables(machine):
    new = "openssl req -x509 -newkey rsa:2048 -nodes"
    machine.run(f"{new} -subj /CN=ca -keyout ca.key -out ca.pem")
    machine.run(
        f"{new} -subj /CN=localhost -CA ca.pem -CAkey ca.key -keyout own.key -out own.pem "
        "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    )
    machine.serve("--tls-cert own.pem --tls-key own.key --tls-client-ca ca.pem --token secret")
    settings = {
        "CA": "ca.pem",
        "CERT": "own.pem",
        "KEY": "own.key",
        "TOKEN": "secret",
        "GROUP": "staging",
    }
    settings["SERVER"] = machine.env["LIVELIST_SERVER"].replace("127.0.0.1", "localhost")
    machine.env |= {f"LIVELIST_{name}": value for name, value in settings.items()}
    for driver in watching(attached(machine)):
        assert driver("stop") == "true", driver
    assert departures(machine, "--group STAGING") == ["deregistered"] * len(LANGUAGES)
