"""Jobs that an admin triggers, with and without livelist."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import accepts, eventually
from xxl.fleet import ALONE, DIRECT, HTTP, REPLICAS, SQL, STARTER, UNWRAPPED
from xxl.trials import a_rolling_restart, run_at_once

# By then the admin has dropped any row that nobody renewed.
ROW_LIFE = 125


def what_became_of(fleet, run, killed_at):
    """The run that a killed executor had in hand."""
    while not fleet.result_of(run) and time.monotonic() < killed_at + 20:
        time.sleep(0.1)
    if not fleet.result_of(run):
        return {"in hand": "left running"}
    seconds = round(time.monotonic() - killed_at, 1)
    # The admin looks for failures every 10 s.
    time.sleep(25)
    job = fleet.database.value("SELECT job_id FROM xxl_job_log WHERE id = %s", run)
    results = "SELECT handle_code FROM xxl_job_log WHERE job_id = %s ORDER BY id"
    codes = [code for (code,) in fleet.database.query(results, job)]
    return {"in hand": codes, "failed after": seconds, "sent, taken": fleet.failed_by_livelist()}


def a_kill(fleet):
    run = fleet.give_java_a_job(takes=900_000, retries=1)
    killed_at = time.monotonic()
    fleet.signal_java(signal.SIGKILL)
    with ThreadPoolExecutor() as pool:
        fate = pool.submit(what_became_of, fleet, run, killed_at)
        return {"seconds": round(fleet.seconds_until_listed(fleet.python), 3)} | fate.result()


def a_kill_and_a_restart(fleet):
    run = fleet.give_java_a_job(takes=900_000, retries=1)
    killed_at = time.monotonic()
    fleet.executors[fleet.java].end()
    eventually(lambda: not accepts(fleet.java))
    fleet.start(fleet.java)
    fleet.seconds_until_listed(*fleet.ports)
    heirs = fleet.give_java_a_job(takes=8000)
    fate = what_became_of(fleet, run, killed_at)
    return fate | {"the heir's": eventually(lambda: fleet.result_of(heirs))}


def a_freeze_during_a_job(fleet):
    run = fleet.give_java_a_job(takes=20_000)
    wrapper = fleet.executors[fleet.java].child
    wrapper.send_signal(signal.SIGSTOP)
    fleet.signal_java(signal.SIGSTOP)
    seconds = round(fleet.seconds_until_listed(fleet.python), 1)
    time.sleep(25)
    fleet.signal_java(signal.SIGCONT)
    wrapper.send_signal(signal.SIGCONT)
    code = eventually(lambda: fleet.result_of(run))
    return {"seconds": seconds, "code": code, "sent, taken": fleet.failed_by_livelist()}


def a_drain_and_a_kill(fleet):
    started = time.monotonic()
    fleet.drain(fleet.java)
    seconds = round(time.monotonic() - started, 1)
    fleet.signal_java(signal.SIGKILL)
    time.sleep(35)
    return {"seconds": seconds}


def a_long_job_on_a_drained_executor(fleet):
    database = fleet.database
    run = fleet.give_java_a_job(takes=900_000)
    age = "UPDATE xxl_job_log SET trigger_time = trigger_time - INTERVAL 1 HOUR WHERE id = %s"
    database.query(age, run)
    address = fleet.address(fleet.java)
    # A wait would cover the job.
    fleet.machine.run(f"livelist drain {fleet.app} {address}")
    fleet.seconds_until_listed(fleet.python)
    time.sleep(5)
    before = fleet.runs("executor_address = %s", address)
    time.sleep(ROW_LIFE)
    # When the admin fails this job of an executor that does not exist, it has looked at ours too.
    lost = {"job_id": 0, "job_group": fleet.group, "executor_address": "nowhere", "handle_code": 0}
    lost = database.insert("xxl_job_log", trigger_code=200, trigger_time="2099-01-01", **lost)
    started = database.value("SELECT trigger_time FROM xxl_job_log WHERE id = %s", run)
    database.query("UPDATE xxl_job_log SET trigger_time = %s WHERE id = %s", started, lost)
    time.sleep(5)
    eventually(lambda: fleet.result_of(lost))
    return {
        "marked failed": fleet.result_of(run) != 0,
        "strays": fleet.runs("executor_address = %s", address) - before,
    }


def a_stop_during_a_job(fleet):
    run = fleet.give_java_a_job(takes=20_000)
    fleet.stop(fleet.java)
    return {"code": eventually(lambda: fleet.result_of(run))}


def a_stop(fleet, begin_trouble=lambda: None, end_trouble=lambda: None):
    """It follows a sweep, so that the admin takes equally long in each trial to drop the executor."""
    fleet.wait_for_a_sweep()
    begin_trouble()
    fleet.stop(fleet.java)
    eventually(lambda: fleet.listed() == {fleet.python})
    end_trouble()
    return {"came back": bool(watch(fleet, 65) - {frozenset([fleet.python])})}


def a_stop_while_livelist_is_frozen(fleet):
    send = fleet.server.child.send_signal
    return a_stop(fleet, lambda: send(signal.SIGSTOP), lambda: send(signal.SIGCONT))


def a_stop_while_livelist_is_dead(fleet):
    return a_stop(fleet, fleet.server.end, fleet.serve)


def a_stop_while_livelist_is_cut_off(fleet):
    send = fleet.proxy.child.send_signal
    return a_stop(fleet, lambda: send(signal.SIGSTOP), lambda: send(signal.SIGCONT))


def watch(fleet, seconds):
    """Returns each list that the admin has had meanwhile."""
    lists = set()
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        lists.add(frozenset(fleet.listed()))
        time.sleep(0.2)
    return lists


def watch_for_leavers(fleet):
    return {"left": len(watch(fleet, ROW_LIFE) - {frozenset(fleet.ports)})}


def livelist_is_killed(fleet):
    fleet.server.end()
    return watch_for_leavers(fleet)


def livelist_loses_its_disk(fleet):
    fleet.server.end()
    fleet.serve(data="empty")
    return watch_for_leavers(fleet)


STOPS_IN_TROUBLE = {
    a_stop_while_livelist_is_frozen: [SQL, STARTER, UNWRAPPED],
    a_stop_while_livelist_is_dead: [SQL, STARTER],
    a_stop_while_livelist_is_cut_off: [SQL, UNWRAPPED],
}
TRIALS = {
    a_kill: [ALONE, HTTP, SQL, STARTER, REPLICAS],
    a_kill_and_a_restart: [SQL],
    a_freeze_during_a_job: [SQL],
    a_stop_during_a_job: [SQL, STARTER],
    a_stop: [ALONE],
    **STOPS_IN_TROUBLE,
    a_rolling_restart: [ALONE, HTTP, SQL],
    a_drain_and_a_kill: [HTTP, SQL],
    a_long_job_on_a_drained_executor: [HTTP, SQL, DIRECT],
    livelist_is_killed: [SQL],
    livelist_loses_its_disk: [SQL],
}


def prepare(trial, fleet):
    if trial is a_stop_while_livelist_is_cut_off:
        fleet.put_proxy_before_livelist()
    fleet.start(fleet.java)
    # pyxxl takes one URL, so it cannot fall back to the admin.
    fleet.start(fleet.python, beats_at_admin="livelist" in trial.__name__)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_at_once(TRIALS, prepare, tmp_path_factory)


def test_a_killed_executor_leaves_the_row_before_the_admin_would_know(results):
    alone, by_http, by_sql = (results(a_kill, mode) for mode in [ALONE, HTTP, SQL])
    assert by_sql["failed"] <= 3 < alone["failed"]
    assert by_http["seconds"] < alone["seconds"]


@pytest.mark.parametrize(
    ("trial", "mode"),
    [(a_kill, SQL), (a_kill, STARTER), (a_kill, REPLICAS), (a_kill_and_a_restart, SQL)],
)
def test_a_dead_executors_job_is_failed_once_and_retried(results, trial, mode):
    result = results(trial, mode)
    sent, taken = result["sent, taken"]
    assert result["in hand"] == [500, 0]
    assert sent == taken
    assert result["failed"] <= 3
    assert results(a_kill, ALONE)["in hand"] == "left running"


def test_no_job_is_failed_that_is_still_running(results):
    assert results(a_kill_and_a_restart, SQL)["the heir's"] == 200
    frozen = results(a_freeze_during_a_job, SQL)
    assert (frozen["code"], frozen["sent, taken"]) == (200, (0, 0))


@pytest.mark.parametrize("mode", [SQL, STARTER])
def test_a_stop_lets_a_job_finish(results, mode):
    stopped = results(a_stop_during_a_job, mode)
    assert (stopped["code"], stopped["failed"]) == (200, 0)


@pytest.mark.parametrize(
    ("trial", "mode"),
    [(trial, mode) for trial, modes in STOPS_IN_TROUBLE.items() for mode in modes],
)
def test_a_stop_costs_no_more_than_with_the_admin_alone(results, trial, mode):
    result = results(trial, mode)
    assert not result["came back"]
    # Each of the three jobs may have one turn more or less before the sweep.
    assert result["failed"] <= results(a_stop, ALONE)["failed"] + 3


@pytest.mark.parametrize("mode", [HTTP, SQL])
@pytest.mark.parametrize("trial", [a_rolling_restart, a_drain_and_a_kill])
def test_no_job_fails_after_a_wait(results, trial, mode):
    assert results(trial, mode)["failed"] == 0 < results(a_rolling_restart, ALONE)["failed"]


@pytest.mark.parametrize("mode", [HTTP, SQL, DIRECT])
def test_a_long_job_on_a_drained_executor_is_spared(results, mode):
    result = results(a_long_job_on_a_drained_executor, mode)
    assert not result["marked failed"]
    assert result["strays"] == 0


@pytest.mark.parametrize("trial", [livelist_is_killed, livelist_loses_its_disk])
def test_the_admin_carries_on_without_livelists_state(results, trial):
    result = results(trial, SQL)
    assert result["left"] == result["failed"] == 0 < result["jobs"] - 300


@pytest.mark.parametrize("trial", [a_stop_while_livelist_is_frozen, a_stop_while_livelist_is_dead])
def test_the_starter_outlasts_the_sweep_when_livelist_cannot_help(results, trial):
    assert results(trial, STARTER)["failed"] == 0
