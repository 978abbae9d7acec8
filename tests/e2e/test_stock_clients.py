"""gRPC clients with none of our code in them, when their replica is cut off from etcd."""

import signal
import time

import grpc
import pytest

from conftest import free_port

EXECUTOR = b"\x0a\x08EXECUTOR\x12\x07billing\x1a\x03a:1"


@pytest.fixture
def replicas(machine):
    """Two replicas' addresses, and the process through which the first reaches etcd."""
    etcd, peer, gateway, *grpcs = (f"127.0.0.1:{free_port()}" for _ in range(5))
    machine.spawn(
        f"etcd --listen-client-urls http://{etcd} --advertise-client-urls http://{etcd} "
        f"--listen-peer-urls http://{peer}"
    ).prints("ready to serve")
    way = machine.spawn(f"etcd gateway start --endpoints {etcd} --listen-addr {gateway}")
    for address, store in zip(grpcs, [gateway, etcd], strict=True):
        machine.serve(f"--listen {address} --http-listen off --etcd {store} --dead-timeout 15s")
    return grpcs, way


def test_a_beating_client_moves_to_the_other_replica_in_time(machine, replicas):
    (first, second), way = replicas
    options = [("grpc.default_authority", "livelist")]
    with grpc.insecure_channel(f"ipv4:{first},{second}", options) as channel:
        register = channel.unary_unary("/livelist.v1.Registry/Register")
        register(EXECUTOR, timeout=5)
        way.child.send_signal(signal.SIGSTOP)
        for _ in range(20):
            time.sleep(1)
            try:
                register(EXECUTOR, timeout=1)
            except grpc.RpcError:
                continue
    assert "left" not in machine.run(f"livelist events --server {second}")
    assert "a:1" in machine.run(f"livelist list --server {first}")
