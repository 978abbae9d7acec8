"""Stock gRPC clients that find real executors by xDS."""

import importlib
import json
import queue
import re
import signal
import sys
import time

import grpc
import pytest
from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment
from envoy.service.discovery.v3.ads_pb2_grpc import AggregatedDiscoveryServiceStub
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryRequest
from google.protobuf import descriptor_pb2, descriptor_pool

from browser import etcd, load_app
from conftest import BUILT, ROOT, eventually, free_port

HERE = ROOT / "tests/e2e/xds"
CALLERS = {
    "grpcio": f"{sys.executable} {HERE}/caller.py",
    "node": f"node {HERE}/caller.cjs",
    "go": f"{BUILT.parent}/clients/xds/go",
    "java": f"java -XX:TieredStopAtLevel=1 -cp {BUILT.parent}/clients/xds:{BUILT.parent}/clients/xds/* Caller",
}
ENDPOINTS = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
READER = "[[tokens]]\ntoken = 'reader'\nrights = ['read']\napps = ['billing']"


def serve(machine, flags=""):
    (machine.dir / "tokens").write_text(READER)
    machine.env["LIVELIST_TOKEN"] = "secret"
    return machine.serve(f"--token-file tokens {flags}")


def start_worker(machine, flags=""):
    """Returns its port, and its wrapper."""
    port = str(free_port())
    worker = f"{sys.executable} {HERE}/worker.py {port}"
    wrapper = machine.spawn(
        f"livelist register billing http://127.0.0.1:{port}/ {flags} -- {worker}"
    )
    wrapper.prints("registered")
    return port, wrapper


def start_caller(machine, client, targets):
    bootstrap = machine.dir / "bootstrap.json"
    bootstrap.write_text(machine.run("livelist xds-bootstrap --token reader --name nightly"))
    machine.env |= {
        "GRPC_XDS_BOOTSTRAP": str(bootstrap),
        "NODE_PATH": f"{BUILT.parent}/clients/node/node_modules",
    }
    return machine.spawn(f"{CALLERS[client]} {targets}")


def answers(caller):
    return re.findall(r"^(\d+|failed)\n", caller.output(), re.MULTILINE)


def next_answers(caller, count):
    start = len(answers(caller))
    eventually(lambda: len(answers(caller)) >= start + count, caller.output)
    return answers(caller)[start:]


@pytest.mark.parametrize("client", CALLERS)
def test_a_client_finds_a_late_app_spreads_its_calls_and_loses_none(machine, client):
    server = serve(machine)
    caller = start_caller(machine, client, "xds:///billing")
    caller.prints("failed")
    load_app(machine, "billing", ["name.example.com:1", "0.0.0.0:1"])
    workers = dict(start_worker(machine) for _ in range(3))
    eventually(lambda: set(next_answers(caller, 20)) == set(workers), caller.output)
    assert server.output().count("xDS clients are not sent every address") == 1

    start, (drained, stopped, last) = len(answers(caller)), workers
    machine.run(f"livelist drain billing http://127.0.0.1:{drained}/ --wait")
    workers[drained].end()
    workers[stopped].stop()
    assert set(next_answers(caller, 10)) == {last}
    assert "xds nightly" in machine.run("livelist watchers billing")
    server.stop(signal.SIGKILL)
    assert set(next_answers(caller, 100)) == {last}
    serve(machine)
    newcomer, _ = start_worker(machine)
    caller.prints(newcomer)
    assert "failed" not in answers(caller)[start:]
    assert "rejected" not in server.output()


def test_a_client_leaves_a_suspect_alone_until_it_is_heard_from(machine):
    serve(machine, "--suspect-after 3s")
    (silent, wrapper), (heard, _) = start_worker(machine), start_worker(machine)
    caller = start_caller(machine, "grpcio", "xds:///billing")
    for how, expected in [(signal.SIGSTOP, {heard}), (signal.SIGCONT, {silent, heard})]:
        wrapper.child.send_signal(how)
        eventually(lambda ports=expected: set(next_answers(caller, 20)) == ports, caller.output)


@pytest.mark.parametrize("client", CALLERS)
def test_a_name_selects_and_may_ask_for_the_least_requests(machine, client):
    server = serve(machine)
    east = {start_worker(machine, "--group staging --label zone=east")[0] for _ in range(2)}
    start_worker(machine, "--group staging --label zone=west")
    name = "'xds:///staging/billing;zone=east;least-requests'"
    caller = start_caller(machine, client, name)
    eventually(lambda: set(next_answers(caller, 20)) == east, caller.output)
    assert set(answers(caller)) == east
    # Only its log can show which policy a client took.
    if client == "go":
        machine.env |= {"GRPC_GO_LOG_SEVERITY_LEVEL": "info", "GRPC_GO_LOG_VERBOSITY_LEVEL": "2"}
        start_caller(machine, client, name).prints("least_request_experimental")
    assert "rejected" not in server.output()


@pytest.mark.parametrize("client", CALLERS)
def test_a_client_follows_weights_and_falls_back_to_another_zone(machine, client):
    server = serve(machine)
    zones = ["east --weight 300", "east", "west"]
    heavy, light, west = (start_worker(machine, f"--label zone={zone}")[0] for zone in zones)
    names = ["'xds:///billing;zone~east'", "'xds:///billing;zone~east;least-requests'"]
    callers = [start_caller(machine, client, name) for name in names]
    for caller in callers:
        eventually(lambda caller=caller: set(answers(caller)) == {heavy, light}, caller.output)
    starts = [len(answers(caller)) for caller in callers]
    next_answers(callers[0], 500)
    for caller, start in zip(callers, starts, strict=True):
        seen = answers(caller)[start:]
        assert 0.66 < seen.count(heavy) / len(seen) < 0.84 and west not in seen
    for port in [heavy, light]:
        machine.run(f"livelist drain billing 127.0.0.1:{port} --wait")
    for caller in callers:
        assert set(next_answers(caller, 10)) == {west} and "failed" not in answers(caller)
    assert "rejected" not in server.output()


@pytest.mark.parametrize("client", ["grpcio", "node"])
def test_a_client_keeps_its_list_while_executors_return_to_an_empty_disk(machine, client):
    server = serve(machine, "--dead-timeout 20s")
    port, wrapper = start_worker(machine)
    caller = start_caller(machine, client, "xds:///billing")
    caller.prints(port)
    start = len(answers(caller))
    wrapper.child.send_signal(signal.SIGSTOP)
    server.stop(signal.SIGKILL)
    serve(machine, "--dead-timeout 20s --data-dir empty").prints("this store is new")
    next_answers(caller, 20)
    wrapper.child.send_signal(signal.SIGCONT)
    caller.prints(start_worker(machine)[0])
    assert "failed" not in answers(caller)[start:]


def test_an_executor_on_hyper_takes_calls_by_a_name_with_a_group(machine):
    serve(machine)
    own = machine.env["LIVELIST_SERVER"]
    for app in ["billing", "账单"]:
        machine.spawn(f"livelist register {app} {own} --group staging").prints("registered")
    (machine.dir / "bootstrap.json").write_text(machine.run("livelist xds-bootstrap"))
    machine.env["GRPC_XDS_BOOTSTRAP"] = "bootstrap.json"
    check = "grpcurl -plaintext {} grpc.health.v1.Health/Check"
    assert "SERVING" in machine.run(check.format("'xds:///billing;group.staging'"))
    assert "SERVING" in machine.run(check.format("-authority jobs 'xds:///账单;group.staging'"))


def test_a_forbidden_app_leaves_the_others_on_its_stream_alone(machine):
    server = serve(machine)
    port, _ = start_worker(machine)
    load_app(machine, "mail", [f"127.0.0.1:{port}"])
    caller = start_caller(machine, "node", "xds:///mail xds:///billing")
    caller.prints(port)
    seen = next_answers(caller, 100)
    assert seen.count("failed") > 40 and seen.count(port) > 40
    server.prints("refused an xDS name")


def test_a_bootstrap_with_tls_reaches_a_server_that_asks_for_a_certificate(machine):
    new = "openssl req -x509 -newkey rsa:2048 -nodes"
    machine.run(f"{new} -subj /CN=ca -keyout ca.key -out ca.pem")
    machine.run(
        f"{new} -subj /CN=localhost -CA ca.pem -CAkey ca.key -keyout own.key -out own.pem "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    serve(machine, "--tls-cert own.pem --tls-key own.key --tls-client-ca ca.pem")
    machine.env |= {"LIVELIST_CA": "ca.pem", "LIVELIST_CERT": "own.pem", "LIVELIST_KEY": "own.key"}
    port, _ = start_worker(machine)
    start_caller(machine, "grpcio", "xds:///billing").prints(port)


class Ads:
    """A stream on Envoy's own message types."""

    def __init__(self, machine, names, token="reader", **fields):
        self.requests = queue.Queue()
        stub = AggregatedDiscoveryServiceStub(grpc.insecure_channel(machine.env["LIVELIST_SERVER"]))
        self.replies = stub.StreamAggregatedResources(iter(self.requests.get, None), timeout=60)
        self.ask(names, node={"id": "raw", "metadata": {"token": token}}, **fields)

    def ask(self, names, **fields):
        self.requests.put(DiscoveryRequest(type_url=ENDPOINTS, resource_names=names, **fields))

    def sockets(self):
        lists = ClusterLoadAssignment.FromString(next(self.replies).resources[0].value).endpoints
        sockets = (
            one.endpoint.address.socket_address for each in lists for one in each.lb_endpoints
        )
        return [f"{socket.address} {socket.port_value}" for socket in sockets]

    def ending(self):
        with pytest.raises(grpc.RpcError) as ended:
            list(self.replies)
        return ended.value.code().name


def test_only_ip_sockets_are_sent_and_only_real_changes(machine):
    server = serve(machine)
    load_app(
        machine, "billing", ["http://127.0.0.1:1/", "127.0.0.1:1", "[::ffff:127.0.0.1]:1", "h:1"]
    )
    ads = Ads(machine, ["billing"])
    assert ads.sockets() == ["127.0.0.1 1"]
    ads.ask(["billing"], error_detail={"message": "no thanks"})
    server.prints("no thanks")
    load_app(machine, "billing", ["127.0.0.2", "unix:///s"])
    load_app(machine, "billing", ["https://[::1]/"])
    assert ads.sockets() == ["127.0.0.1 1", "::1 443"]
    shown = map(json.loads, machine.run("livelist instances --json").splitlines())
    assert {one["address"]: one["not_for_xds"] for one in shown if one["not_for_xds"]} == {
        "127.0.0.2": "it has no port",
        "h:1": "its host is no IP address",
        "unix:///s": "it names no host",
    }
    assert server.output().count("xDS clients are not sent every address") == 1
    problems = (
        "grpcurl -plaintext -H 'authorization: Bearer secret' {} livelist.v1.Search/ListProblems"
    )
    assert "not-for-xds" in machine.run(problems.format(machine.env["LIVELIST_SERVER"]))
    ads.ask([])
    eventually(lambda: "nobody is watching" in machine.run("livelist watchers"))


def test_tokens_limits_and_a_stop_apply_as_to_any_watcher(machine):
    server = serve(machine, "--max-streams 4")
    for token in ["", "wrong"]:
        assert Ads(machine, ["billing"], token).ending() == "UNAUTHENTICATED"
    server.prints("refused an xDS client")
    started = time.monotonic()
    for _ in range(2):
        assert Ads(machine, list("abcd"), "secret").ending() == "RESOURCE_EXHAUSTED"
    assert time.monotonic() - started > 2 and server.output().count("at --max-streams") == 1
    revoked, stopped = Ads(machine, ["billing"]), Ads(machine, ["billing"], "secret")
    assert revoked.sockets() == stopped.sockets() == []
    (machine.dir / "tokens").write_text("")
    server.child.send_signal(signal.SIGHUP)
    assert revoked.ending() == "UNAUTHENTICATED"
    server.stop()
    assert stopped.ending() == "UNAVAILABLE"


def test_a_replica_that_is_cut_off_serves_only_clients_that_have_no_list(machine):
    server = serve(machine, etcd(machine))
    load_app(machine, "billing", ["127.0.0.1:1"])
    machine.processes[0].stop(signal.SIGKILL)
    server.prints("cut off from etcd")
    time.sleep(0.1)
    assert Ads(machine, ["billing"]).sockets() == ["127.0.0.1 1"]
    assert Ads(machine, ["billing"], version_info="7").ending() == "UNAVAILABLE"


def test_a_client_moves_from_a_replica_that_is_cut_off(machine):
    member = etcd(machine).split()[-1]
    link, shared = f"127.0.0.1:{free_port()}", free_port()
    # gRPC resolves localhost to both of these, and tries the first until it fails.
    first, other = f"[::1]:{shared}", f"127.0.0.1:{shared}"
    proxy = machine.spawn(f"etcd gateway start --endpoints {member} --listen-addr {link}")
    cut = serve(machine, f"--etcd {link} --dead-timeout 30s --listen {first} --replica-name cut")
    serve(machine, f"--etcd {member} --dead-timeout 30s --listen {other} --http-listen off")
    port, _ = start_worker(machine, f"--server {other}")
    bootstrap = machine.run(f"livelist xds-bootstrap --token reader --server localhost:{shared}")
    (machine.dir / "two.json").write_text(bootstrap)
    machine.env["GRPC_XDS_BOOTSTRAP"] = "two.json"
    caller = machine.spawn(f"{CALLERS['grpcio']} xds:///billing")
    caller.prints(port)
    assert " cut " in machine.run(f"livelist watchers --server {other}")
    proxy.end()
    cut.prints("cut off from etcd")
    caller.prints(start_worker(machine, f"--server {other}")[0])


def test_our_field_numbers_are_envoys(machine):
    machine.run(f"protoc -I {ROOT}/proto xds/xds.proto -o ours")
    ours = descriptor_pb2.FileDescriptorSet.FromString((machine.dir / "ours").read_bytes()).file[0]
    messages, checked = {message.name: message for message in ours.message_type}, set()

    def check(name, theirs):
        checked.add(name)
        for field in messages[name].field:
            real = theirs.fields_by_name[field.name]
            assert field.number == real.number, f"{name}.{field.name}"
            if field.type_name.endswith("Entry"):
                check("Value", real.message_type.fields_by_name["value"].message_type)
            elif field.type_name:
                check(field.type_name.split(".")[-1], real.message_type)

    manager = "extensions.filters.network.http_connection_manager.v3"
    for package, file, name in [
        ("service.discovery.v3", "discovery", "DiscoveryRequest"),
        ("service.discovery.v3", "discovery", "DiscoveryResponse"),
        ("config.listener.v3", "listener", "Listener"),
        ("config.cluster.v3", "cluster", "Cluster"),
        ("config.endpoint.v3", "endpoint", "ClusterLoadAssignment"),
        (manager, "http_connection_manager", "HttpConnectionManager"),
        ("extensions.load_balancing_policies.wrr_locality.v3", "wrr_locality", "WrrLocality"),
    ]:
        importlib.import_module(f"envoy.{package}.{file}_pb2")
        check(name, descriptor_pool.Default().FindMessageTypeByName(f"envoy.{package}.{name}"))
    assert checked == set(messages)
