"""Jobs that an admin triggers, with and without livelist. All trials run at once, in real time.

The admin is a stand-in, unless XXL_ADMIN_JAR and XXL_ADMIN_SCHEMA name a real one's files.
With XXL_CORE, a class path, every executor is Java on that xxl-job-core.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from conftest import Machine, eventually, free_port
from xxl.database import Database
from xxl.fleet import ALONE, DIRECT, HTTP, SQL, STARTER, Fleet

HERE = Path(__file__).parent
# By then the admin has dropped any row that nobody renewed.
ROW_LIFE = 125


def a_kill(fleet):
    fleet.kill_java()
    return {"seconds": round(fleet.seconds_until_listed(fleet.python), 3)}


def a_rolling_restart(fleet):
    for port in fleet.ports:
        fleet.stop(port)
        time.sleep(5)
        fleet.start(port)
        fleet.seconds_until_listed(*fleet.ports)
    return {}


def a_drain_and_a_kill(fleet):
    started = time.monotonic()
    fleet.drain(fleet.java)
    seconds = round(time.monotonic() - started, 1)
    fleet.kill_java()
    time.sleep(35)
    return {"seconds": seconds}


def a_long_job_on_a_drained_executor(fleet):
    database, job = fleet.database, fleet.add_job(every=3600, takes=900_000)
    running = "SELECT executor_address FROM xxl_job_log WHERE job_id = %s AND trigger_code = 200"
    address = eventually(lambda: database.value(running, job))
    age = "UPDATE xxl_job_log SET trigger_time = trigger_time - INTERVAL 1 HOUR WHERE job_id = %s"
    database.query(age, job)
    fleet.drain(next(port for port in fleet.ports if fleet.address(port) == address))
    before = fleet.runs("executor_address = %s", address)
    time.sleep(ROW_LIFE)
    # When the admin fails this job of an executor that does not exist, it has looked at ours too.
    lost = {"job_id": 0, "job_group": fleet.group, "executor_address": "nowhere", "handle_code": 0}
    lost = database.insert("xxl_job_log", trigger_code=200, trigger_time="2099-01-01", **lost)
    started = database.value("SELECT trigger_time FROM xxl_job_log WHERE job_id = %s", job)
    database.query("UPDATE xxl_job_log SET trigger_time = %s WHERE id = %s", started, lost)
    time.sleep(5)
    eventually(lambda: database.value("SELECT handle_code FROM xxl_job_log WHERE id = %s", lost))
    code = database.value("SELECT handle_code FROM xxl_job_log WHERE job_id = %s", job)
    return {
        "marked failed": code != 0,
        "strays": fleet.runs("executor_address = %s", address) - before,
    }


def a_stop_during_a_job(fleet):
    fleet.stop(fleet.python)
    job = fleet.add_job(every=3600, takes=20_000)
    running = "SELECT executor_address FROM xxl_job_log WHERE job_id = %s AND trigger_code = 200"
    eventually(lambda: fleet.database.value(running, job))
    fleet.start(fleet.python)
    fleet.seconds_until_listed(*fleet.ports)
    fleet.stop(fleet.java)
    code = "SELECT handle_code FROM xxl_job_log WHERE job_id = %s"
    return {"code": eventually(lambda: fleet.database.value(code, job))}


def watch_for_leavers(fleet):
    left, end = set(), time.monotonic() + ROW_LIFE
    while time.monotonic() < end:
        left |= set(fleet.ports) - fleet.listed()
        time.sleep(0.1)
    return {"left": len(left)}


def livelist_is_killed(fleet):
    fleet.server.end()
    return watch_for_leavers(fleet)


def livelist_loses_its_disk(fleet):
    fleet.server.end()
    fleet.serve(data="empty")
    return watch_for_leavers(fleet)


TRIALS = {
    a_kill: [ALONE, HTTP, SQL, STARTER],
    a_stop_during_a_job: [STARTER],
    a_rolling_restart: [ALONE, HTTP, SQL],
    a_drain_and_a_kill: [HTTP, SQL],
    a_long_job_on_a_drained_executor: [HTTP, SQL, DIRECT],
    livelist_is_killed: [SQL],
    livelist_loses_its_disk: [SQL],
}


def start_admin(machine, database, port):
    if jar := os.environ.get("XXL_ADMIN_JAR"):
        admin = machine.spawn(
            f"java -Xmx512m -XX:TieredStopAtLevel=1 -jar {jar} --server.address=127.0.0.1 "
            f"--server.port={port} --server.servlet.context-path=/admin "
            f"--spring.datasource.url=jdbc:mysql://127.0.0.1:{database.port}/xxl_job"
            "?serverTimezone=Asia/Shanghai --spring.datasource.password="
        )
    else:
        machine.env["PYTHONPATH"] = HERE.parent
        admin = machine.python(f"-m xxl.stand_in {port} {database.port}")
    admin.prints("Started XxlJobAdminApplication")


def run(trial, fleet):
    fleet.start_jobs()
    result = trial(fleet)
    result["failed"], result["jobs"] = fleet.end_jobs()
    print(f"{trial.__name__.replace('_', ' '):34} {fleet.mode:38} {result}")
    return result


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    machines, fleets = [Machine(tmp_path_factory.mktemp("admin"))], {}
    try:
        schema = Path(os.environ.get("XXL_ADMIN_SCHEMA", HERE / "stand_in.sql"))
        database = Database.start(machines[0], schema)
        port = free_port()
        for trial, modes in TRIALS.items():
            for mode in modes:
                machines.append(Machine(tmp_path_factory.mktemp("app")))
                fleets[trial, mode] = Fleet(machines[-1], database, port, mode)
        # An admin with a token for each app learns of a new group only at its next sweep.
        start_admin(machines[0], database, port)
        for (trial, mode), fleet in fleets.items():
            if mode != ALONE:
                fleet.serve()
            fleet.start(fleet.java)
            # pyxxl takes one URL, so it cannot fall back to the admin.
            fleet.start(fleet.python, beats_at_admin=trial.__name__.startswith("livelist"))
        with ThreadPoolExecutor(len(fleets)) as pool:
            futures = {key: pool.submit(run, key[0], fleet) for key, fleet in fleets.items()}
        yield lambda trial, mode: futures[trial, mode].result()
    finally:
        for machine in machines:
            for process in machine.processes:
                process.end()


def test_a_killed_executor_leaves_the_row_before_the_admin_would_know(results):
    alone, by_http, by_sql = (results(a_kill, mode) for mode in [ALONE, HTTP, SQL])
    assert by_sql["failed"] <= 3 < alone["failed"]
    assert by_http["seconds"] < alone["seconds"]


def test_the_starter_shows_a_crash_and_lets_a_job_finish(results):
    assert results(a_kill, STARTER)["failed"] <= 3
    stopped = results(a_stop_during_a_job, STARTER)
    assert (stopped["code"], stopped["failed"]) == (200, 0)


@pytest.mark.parametrize("mode", [HTTP, SQL])
@pytest.mark.parametrize("trial", [a_rolling_restart, a_drain_and_a_kill])
def test_no_job_fails_after_a_wait(results, trial, mode):
    assert results(trial, mode)["failed"] == 0 < results(a_rolling_restart, ALONE)["failed"]


@pytest.mark.parametrize("mode", [HTTP, SQL, DIRECT])
def test_a_long_job_on_a_drained_executor_is_spared(results, mode):
    result = results(a_long_job_on_a_drained_executor, mode)
    assert not result["marked failed"]
    assert result["strays"] == 0 or mode == DIRECT


@pytest.mark.parametrize("trial", [livelist_is_killed, livelist_loses_its_disk])
def test_the_admin_carries_on_without_livelists_state(results, trial):
    result = results(trial, SQL)
    assert result["left"] == result["failed"] == 0 < result["jobs"] - 300
