"""Packaged Spring Boot jars beside the admin. Each fleet has the oldest and the newest of them."""

import time

import pytest

from conftest import eventually
from shop import OPEN
from xxl.fleet import PACKAGED
from xxl.trials import a_rolling_restart, run_at_once

# It is longer than the time between two heartbeats, or two sweeps.
SWEEP = 33


def a_rolling_restart_with_a_slow_runner(fleet):
    fleet.runner_seconds = 10
    a_rolling_restart(fleet)
    return {}


def a_restart_while_livelist_is_dead(fleet):
    """The job outlasts the allowance for the sweep, and the runner outlasts a sweep."""
    run = fleet.give_java_a_job(takes=40_000)
    fleet.server.end()
    fleet.stop(fleet.java)
    log = fleet.executors[fleet.java].output()
    fleet.runner_seconds = SWEEP
    fleet.start(fleet.java)
    fleet.seconds_until_listed(*fleet.ports)
    lines = ["has not confirmed the stop", "waiting for the xxl-job jobs in hand"]
    return {"code": fleet.result_of(run), "logged": all(line in log for line in lines)}


def refuse(fleet, port):
    """Returns the jobs that it got while it was off the list."""
    refusal = fleet.machine.dir / f"refusal-{port}"
    refusal.touch()
    fleet.seconds_until_listed(*set(fleet.ports) - {port})
    time.sleep(4)
    before = fleet.runs("executor_address = %s", fleet.address(port))
    time.sleep(SWEEP)
    strays = fleet.runs("executor_address = %s", fleet.address(port)) - before
    refusal.unlink()
    fleet.seconds_until_listed(*fleet.ports)
    return strays


def readiness_is_refused(fleet):
    return {"strays": sum(refuse(fleet, port) for port in fleet.ports)}


def readiness_is_refused_while_livelist_is_dead(fleet):
    fleet.server.end()
    return {"strays": refuse(fleet, fleet.python)}


def the_group_is_renamed(fleet):
    rename = "UPDATE xxl_job_group SET app_name = 'other' WHERE id = %s"
    fleet.database.query(rename, fleet.group)
    for executor in fleet.executors.values():
        executor.prints(f"the xxl-job admin has no group for the appname {fleet.app}")
    return {"instances": fleet.machine.run("livelist instances").count("admin has no group")}


TRIALS = [
    a_rolling_restart_with_a_slow_runner,
    a_restart_while_livelist_is_dead,
    readiness_is_refused,
    readiness_is_refused_while_livelist_is_dead,
    the_group_is_renamed,
]


def prepare(_trial, fleet):
    for port in fleet.ports:
        fleet.start(port)
    eventually(lambda: all(OPEN in executor.output() for executor in fleet.executors.values()))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    result_of = run_at_once(dict.fromkeys(TRIALS, (PACKAGED,)), prepare, tmp_path_factory)
    return lambda trial: result_of(trial, PACKAGED)


def test_no_job_fails_or_comes_early_in_a_rolling_restart(results):
    result = results(a_rolling_restart_with_a_slow_runner)
    assert result["failed"] == 0 < result["jobs"] - 100


def test_the_same_holds_while_livelist_is_dead_and_the_job_in_hand_finishes(results):
    result = results(a_restart_while_livelist_is_dead)
    assert (result["failed"], result["code"], result["logged"]) == (0, 200, True)


@pytest.mark.parametrize(
    "trial", [readiness_is_refused, readiness_is_refused_while_livelist_is_dead]
)
def test_an_application_that_refuses_traffic_gets_no_jobs(results, trial):
    assert (results(trial)["strays"], results(trial)["failed"]) == (0, 0)


def test_the_log_and_instances_say_that_the_admin_has_no_group(results):
    assert results(the_group_is_renamed)["instances"] == 2
