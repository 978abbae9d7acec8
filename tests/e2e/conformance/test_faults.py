"""Every library sends jobs of 50 ms to HTTP executors, of which one has a fault.

With MEASURE_SECONDS, each fault lasts that long, and is also met with plain picks. The figures are printed.
"""

import os
import signal
import time
from collections import Counter

import pytest

from browser import load_app
from conformance.drivers import LANGUAGES
from conformance.fleet import HttpExecutor, closed_port, start
from conftest import eventually

MEASURES = "MEASURE_SECONDS" in os.environ
SECONDS = int(os.environ.get("MEASURE_SECONDS", "5"))
SENDERS = 3
ways = pytest.mark.parametrize("how", ["run", "pick"] if MEASURES else ["run"])


def executors(machine, *behaviours):
    machine.serve()
    return [HttpExecutor(machine, behaviour, "attach") for behaviour in behaviours]


def load(machine, how, listed, way="-", meanwhile=lambda: None):
    """Returns how many jobs each address has done for each driver, and how many have failed."""
    drivers = start(machine)
    for driver in drivers:
        driver.picker(way=way)
    for driver in drivers:
        driver.lists(listed)
    for driver in drivers:
        driver.tell(f"load {how} {SENDERS} {SECONDS * 1000}")
    time.sleep(2)
    meanwhile()
    outcomes = [Counter(driver.answer(SECONDS + 60).split()) for driver in drivers]
    total = sum(outcomes, Counter())
    print(f"\n{how}: {total['failed']} of {total.total()} fail; {dict(sorted(total.items()))}")
    return outcomes


def addresses(fleet):
    return [executor.address for executor in fleet]


@ways
def test_a_kill_fails_only_the_jobs_in_hand(machine, how):
    fleet = executors(machine, "0.05", "0.05", "0.05")

    def kill():
        eventually(fleet[0].jobs_in_hand)
        fleet[0].process.stop(signal.SIGKILL)

    outcomes = load(machine, how, addresses(fleet), meanwhile=kill)
    print(f"it had {fleet[0].jobs_in_hand()} in hand")
    assert all(each["failed"] <= SENDERS for each in outcomes)


@ways
def test_a_listed_address_that_refuses_fails_no_job(machine, how):
    fleet = executors(machine, "0.05", "0.05")
    closed = closed_port()
    load_app(machine, "app", [closed])
    outcomes = load(machine, how, [*addresses(fleet), closed])
    assert all((each["failed"] == 0) == (how == "run") for each in outcomes)


@ways
def test_an_executor_that_fails_every_job_is_ejected(machine, how):
    outcomes = load(machine, how, addresses(executors(machine, "0.05", "0.05", "500")))
    # Five eject it, and one more each ends its next two turns. Others may be under way at those times.
    most = 7 + 3 * (SENDERS - 1)
    assert all((each["failed"] <= most) == (how == "run") for each in outcomes)


@ways
def test_the_only_executors_restart_fails_no_job(machine, how):
    [only] = executors(machine, "0.05")

    def restart():
        only.process.stop()
        only.start()

    outcomes = load(machine, how, [only.address], meanwhile=restart)
    assert all((each["failed"] == 0) == (how == "run") for each in outcomes)


@ways
def test_least_busy_spares_a_slow_executor(machine, how):
    fleet = executors(machine, "1.5", "0.05", "0.05")
    outcomes = load(machine, how, addresses(fleet), way="least-busy" if how == "run" else "-")
    shares = [each[fleet[0].address] / each.total() for each in outcomes]
    assert all((share < 0.1) == (how == "run") for share in shares)


@pytest.mark.skipif(not MEASURES, reason="it only measures")
@pytest.mark.parametrize("language", [name for name in LANGUAGES if name != "asyncio"])
def test_what_a_pick_and_a_run_cost(machine, language):
    [driver] = start(machine, [language])
    for length in [3, 3000]:
        driver.fixed(f"10.0.0.7:{port}" for port in range(length))
        # The first round warms the runtime up.
        _, _, pick, run = (int(driver(f"time {how} 300000")) for how in ["pick", "run"] * 2)
        print(f"\n{language}, {length} addresses: a pick takes {pick} ns, and a run {run} ns")
        assert driver("counts").count("/0/0/0/0/0") == length
