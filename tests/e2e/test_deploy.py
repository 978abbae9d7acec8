"""The files in deploy/, with no container engine: their schemas, and their commands on the real binary.

A container is a process here, as its image's user. It listens on a loopback address of its own in
place of 0.0.0.0, and its volumes are folders.
"""

import itertools
import json
import re
import shlex
import shutil
import signal
import socket
import tempfile
import urllib.request
from pathlib import Path

import pytest
import yaml
from dockerfile_parse import DockerfileParser

from conftest import BUILT, ROOT, eventually

DEPLOY = ROOT / "deploy"
TOKEN = "a-secret"
NETWORKS = itertools.count(20)


def image(stage):
    """The last value of each instruction in one stage of the Dockerfile."""
    with (DEPLOY / "Dockerfile").open("rb") as file:
        steps = DockerfileParser(fileobj=file).structure
    start = next(n for n, step in enumerate(steps) if step["value"].endswith(f" AS {stage}"))
    own = itertools.takewhile(lambda step: step["instruction"] != "FROM", steps[start + 1 :])
    return {step["instruction"]: step["value"] for step in own}


class Engine:
    def __init__(self, machine, root):
        self.machine, self.root, self.ips = machine, root, {}
        self.network = f"127.0.{next(NETWORKS)}"
        shutil.copy(BUILT / "livelist", root)

    def add(self, *names):
        for name in names:
            self.ips[name] = f"{self.network}.{len(self.ips) + 1}"
            for volume in ["data", "wrapper"]:
                (self.root / f"{name}-{volume}").mkdir(parents=True)
                shutil.chown(self.root / f"{name}-{volume}", 10001)
        (self.root / "hosts").write_text("".join(f"{ip} {n}\n" for n, ip in self.ips.items()))

    def run(self, name, stage, command=None, args=None, env=None):
        def local(text):
            text = re.sub(r"0\.0\.0\.0|127\.0\.0\.1", self.ips[name], text)
            text = re.sub(r"^/(data|wrapper)\b", rf"{self.root}/{name}-\1", text)
            return text.replace("/usr/local/bin", str(self.root))

        spec = image(stage)
        user, group = spec["USER"].split(":")
        assert user != "0"
        default_args = [] if command else json.loads(spec.get("CMD", "[]"))
        words = (command or json.loads(spec["ENTRYPOINT"])) + (args or default_args)
        env = dict(pair.split("=") for pair in spec["ENV"].split()) | (env or {})
        script = (
            f"mount --bind {self.root}/hosts /etc/hosts && cd / && "
            f"exec setpriv --reuid {user} --regid {group} --clear-groups "
            f"env -i PATH={self.root}:/usr/bin "
        ) + shlex.join([*(f"{key}={local(env[key])}" for key in env), *map(local, words)])
        return self.machine.spawn(f"unshare -m sh -c {shlex.quote(script)}")

    def is_healthy(self, name):
        check = json.loads(image("livelist")["HEALTHCHECK"].partition("CMD")[2])
        return self.run(name, "livelist", check).child.wait() == 0


@pytest.fixture
def engine(machine):
    machine.env["LIVELIST_TOKEN"] = TOKEN
    # Only its owner can enter the test's own folder.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        Path(root).chmod(0o755)
        yield Engine(machine, Path(root))


def test_the_image_tells_its_health_and_keeps_its_data(machine, engine):
    assert machine.run(f"dockerfile-utils lint {DEPLOY}/Dockerfile") == ""
    engine.add("one")
    assert not engine.is_healthy("one")
    machine.env["LIVELIST_SERVER"] = f"{engine.ips['one']}:50051"
    for command in ["pin billing a:1", "list billing"]:
        server = engine.run("one", "livelist", env={"LIVELIST_TOKEN": TOKEN})
        eventually(lambda: engine.is_healthy("one"), server.output)
        said = machine.run(f"livelist {command}")
        assert server.stop() == 0
    assert "a:1" in said


def test_the_compose_file_gives_three_replicas_that_outlive_a_machine(machine, engine):
    services = json.loads(
        machine.run(f"docker-compose -f {DEPLOY}/compose.yaml config --format json")
    )["services"]
    engine.add(*services)
    running = {
        name: engine.run(name, one["build"]["target"], None, one["command"], one["environment"])
        for name, one in services.items()
    }
    replicas = [name for name in services if name.startswith("livelist")]
    for name in replicas:
        eventually(lambda name=name: engine.is_healthy(name), running[name].output)
    machine.env["LIVELIST_SERVER"] = ",".join(f"{engine.ips[name]}:50051" for name in replicas)
    eventually(lambda: all(name in machine.run("livelist replicas") for name in replicas))
    for name in ["etcd1", "livelist1"]:
        running[name].stop(signal.SIGKILL)
    machine.spawn("livelist register billing a:1").prints("registered")
    eventually(lambda: "a:1" in machine.run("livelist list"))


def passes(probe, ip):
    try:
        if get := probe.get("httpGet"):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.open(f"http://{ip}:{get['port']}{get['path']}").close()
        else:
            socket.create_connection((ip, probe["tcpSocket"]["port"])).close()
    except OSError:
        return False
    return True


def test_the_manifest_gives_a_server_and_a_wrapped_executor(machine, engine):
    manifest = DEPLOY / "kubernetes.yaml"
    assert "ERROR" not in machine.run(f"kubernetes-validate --strict {manifest}")
    _, *workloads = yaml.safe_load_all(manifest.read_text())
    engine.add("livelist", "billing")
    # On loopback, every connection comes from this address.
    engine.ips["billing"] = "127.0.0.1"
    # Kubernetes gives every pod such variables for each Service.
    links = {"LIVELIST_PORT": "tcp://10.96.0.9:50051", "LIVELIST_SERVICE_HOST": "10.96.0.9"}

    def start(name, container):
        env = {one["name"]: one.get("value", TOKEN) for one in container.get("env", [])}
        command, args = container.get("command"), container.get("args")
        return engine.run(name, "livelist", command, args, links | env)

    for workload in workloads:
        name, pod = workload["metadata"]["name"], workload["spec"]["template"]["spec"]
        for container in pod.get("initContainers", []):
            assert start(name, container).child.wait() == 0
        [container] = pod["containers"]
        process = start(name, container)
        for probe in [container[key] for key in container if key.endswith("Probe")]:
            eventually(lambda p=probe, ip=engine.ips[name]: passes(p, ip), process.output)

    machine.env["LIVELIST_SERVER"] = f"{engine.ips['livelist']}:50051"
    machine.spawn("livelist watch billing --confirm").prints("127.0.0.1:9999")
    process.stop()
    assert "1 confirmed" in process.output()
    assert "deregistered" in machine.run("livelist events")
