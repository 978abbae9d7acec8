"""The Spring Boot starter in packaged jars. The trials in xxl/ run it beside an admin."""

import json
import signal
import socket
import time
import urllib.request
import zipfile

import pytest

from conformance.drivers import CLIENTS
from conftest import eventually, free_port
from shop import OPEN, shop
from test_recipes import Flow

ACTUATOR = {"management.endpoint.health.show-details": "always"}


def start(machine, jar="oldest", yaml="", settings=None, java_options=""):
    """Its own heartbeats go to livelist. SERVER in the YAML stands for livelist's address."""
    server = machine.env["LIVELIST_SERVER"]
    (machine.dir / "application.yml").write_text(yaml.replace("SERVER", server))
    executor = {
        "xxl.admin-addresses": f"http://{machine.http}",
        "xxl.appname": "billing",
        "xxl.access-token": "token",
        "xxl.ip": "127.0.0.1",
        "xxl.port": free_port(),
    }
    command = shop(jar, executor | (settings or {}), java_options)
    return machine.spawn(f"env -u LIVELIST_SERVER {command}" if "server" in yaml else command)


def instance(machine):
    lines = machine.run("livelist instances --json").splitlines()
    return json.loads(lines[0]) if lines else {}


def comes_to(machine, app, **wanted):
    def holds():
        return wanted.items() <= instance(machine).items()

    eventually(holds, lambda: f"{instance(machine)}\n{app.output()}")


def get(port, path):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as reply:
        return reply.read().decode()


def test_properties_are_taken_as_yaml_gives_them(machine):
    machine.serve()
    yaml = f"""
livelist:
  server:
    - 127.0.0.1:{free_port()}
    - SERVER
  labels:
  warm-up:
  weight: 7
  suspect-after: off
  timeout: 2m
  grace: 9s
"""
    app = start(machine, yaml=yaml)
    comes_to(machine, app, via="attach", listed=True, weight=7)
    stored = json.loads(machine.run("livelist export").splitlines()[-1])
    assert (stored["ttl_seconds"], stored.get("suspect_after_seconds")) == (120, None)
    app.stop()
    assert instance(machine) == {}
    for line in ["is attached to billing", "waiting for the schedulers of billing", "has stopped"]:
        assert line in app.output()
    # This jar has an old gRPC and protobuf of its own.
    assert "Error" not in app.output()


@pytest.mark.parametrize(("given", "stored"), [("30s", 30), ("auto", 0)])
def test_an_executor_says_when_it_is_a_suspect(machine, given, stored):
    machine.serve()
    app = start(machine, yaml=f"livelist: {{suspect-after: {given}, labels: {{zone: east}}}}")
    comes_to(machine, app, via="attach", labels={"zone": "east"})
    exported = json.loads(machine.run("livelist export").splitlines()[-1])
    assert exported["suspect_after_seconds"] == stored


@pytest.mark.parametrize("off", ["server: ", "server: SERVER, enabled: false, jobs-wait: unread"])
def test_it_can_be_turned_off(machine, off):
    machine.serve()
    app = start(machine, yaml=f"livelist: {{{off}}}")
    app.prints(OPEN)
    comes_to(machine, app, via="xxl-job", listed=True)
    assert "livelist.spring" not in app.output()


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("jobs-wait: 10min", "10min"),
        ("stop-wait: 45", "give a unit"),
        ("suspect-after: 1s", "from 3 to 3600 seconds"),
        ("server: registry", "HOST:PORT"),
    ],
)
def test_a_mistake_is_refused_by_name_at_the_start(machine, setting, cause):
    app = start(machine, yaml=f"livelist: {{{setting}}}")
    assert app.child.wait(60) == 1
    report = app.output().partition("APPLICATION FAILED TO START")[2]
    assert f"livelist.{setting.partition(':')[0]}" in report, app.output()
    assert cause in report


def test_editors_are_told_of_each_property():
    [jar] = (CLIENTS / "xxl").glob("livelist-spring-boot-starter-*.jar")
    with zipfile.ZipFile(jar) as files:
        metadata = json.loads(files.read("META-INF/spring-configuration-metadata.json"))
    described = {one["name"] for one in metadata["properties"] if one["description"]}
    assert {"livelist.enabled", "livelist.server", "livelist.jobs-wait"} <= described


def test_it_is_unhealthy_until_it_is_ready_whatever_xxl_job_sends(machine):
    machine.serve()
    app = start(machine, settings={"shop.runner-millis": 600_000})
    comes_to(machine, app, via="attach", status="unhealthy")
    time.sleep(2)
    assert "xxl-job" not in machine.run("livelist events")
    assert not instance(machine)["listed"]
    app.stop()
    assert "waiting for" not in app.output()


def test_a_runner_that_never_returns_can_be_allowed_for(machine):
    machine.serve()
    settings = {"shop.runner-millis": 600_000, "livelist.follow-readiness": "false"}
    comes_to(machine, start(machine, settings=settings), via="attach", listed=True)


@pytest.mark.parametrize(("jar", "app"), [("newest", ""), ("web", "billing")])
def test_it_starts_before_the_registrys_name_resolves(machine, jar, app):
    machine.serve()
    hosts = machine.dir / "hosts"
    hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    server = machine.env["LIVELIST_SERVER"].replace("127.0.0.1", "registry.test")
    settings = {"livelist.server": server, "livelist.app": app, "xxl.ip": "", "server.address": ""}
    process = start(machine, jar, settings=settings, java_options="-Djdk.net.hosts.file=hosts")
    process.prints(OPEN)
    process.prints("cannot look up")
    hosts.write_text(f"{hosts.read_text()}127.0.0.1 registry.test\n")
    comes_to(machine, process, via="attach")


def test_an_address_of_this_machine_that_does_not_accept_is_not_listed(machine):
    machine.serve()
    app = start(machine, settings={"xxl.address": f"http://127.0.0.1:{free_port()}/"})
    app.prints(OPEN)
    app.prints("its port does not accept")
    comes_to(machine, app, via="attach", listed=False)


def test_a_port_that_another_process_has_is_not_listed(machine):
    machine.serve()
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        app = start(machine, settings={"xxl.port": port})
        app.prints(f"does not listen on port {port}")
        assert OPEN in app.output()
        assert instance(machine) == {}


def test_an_older_xxl_job_is_refused_by_name_and_runs_as_before(machine):
    machine.serve()
    # That version needs this by itself.
    app = start(machine, "too-old", settings={"spring.main.allow-circular-references": "true"})
    app.prints(OPEN)
    assert "the starter needs xxl-job-core 2.2 or later" in app.output()
    comes_to(machine, app, via="xxl-job", listed=True)


@pytest.mark.parametrize(("jar", "app"), [("newest", ""), ("web", "billing")])
def test_actuator_shows_livelists_state_and_stays_up(machine, jar, app):
    server = machine.serve()
    port = free_port()
    process = start(machine, jar, settings=ACTUATOR | {"server.port": port, "livelist.app": app})
    comes_to(machine, process, via="attach", listed=True)

    def state():
        health = json.loads(get(port, "/actuator/health"))
        assert health["status"] == "UP"
        return health["components"]["livelist"]["details"]["registrations"][0]["state"]

    eventually(lambda: state() == "registered")
    (machine.dir / "refusal").touch()
    comes_to(machine, process, listed=False)
    (machine.dir / "refusal").unlink()
    comes_to(machine, process, listed=True)
    server.stop(signal.SIGKILL)
    eventually(lambda: state() == "trying")


def test_a_web_application_restarts_with_no_failed_job(machine):
    machine.serve()
    flow = Flow(machine)
    settings = {"server.port": "{port}", "livelist.app": "billing", "shop.runner-millis": 2000}
    command = shop("web", settings)
    apps = {port: flow.start(command, port) for port in [free_port(), free_port()]}
    with flow.with_no_failure():
        for port, app in apps.items():
            flow.reaches(port)
            app.stop()
            flow.start(command, port)
            flow.reaches(port)
    assert get(port, "/pick") in [f"127.0.0.1:{port}" for port in apps]


@pytest.mark.parametrize("trouble", [signal.SIGKILL, signal.SIGSTOP])
def test_a_web_application_stops_while_livelist_is_in_trouble(machine, trouble):
    """It would take 45 s to wait for livelist, and stop() gives it 30."""
    server = machine.serve()
    app = start(machine, "web", settings={"livelist.app": "billing"})
    comes_to(machine, app, listed=True)
    server.child.send_signal(trouble)
    app.stop()
    assert "Graceful shutdown complete" in app.output()
