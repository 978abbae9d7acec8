"""Runs trials beside one admin, all at once and in real time. Each has a fleet of its own.

The admin is a stand-in, unless XXL_ADMIN_JAR and XXL_ADMIN_SCHEMA name a real one's files.
With XXL_CORE, a class path, every executor is Java on that xxl-job-core. XXL_JAVA runs the admin.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conftest import Machine, free_port
from xxl.database import Database
from xxl.fleet import ALONE, Fleet

HERE = Path(__file__).parent


def a_rolling_restart(fleet):
    for port in fleet.ports:
        fleet.stop(port)
        time.sleep(5)
        fleet.start(port)
        fleet.seconds_until_listed(*fleet.ports)
    return {}


def start_admin(machine, database, port):
    if jar := os.environ.get("XXL_ADMIN_JAR"):
        java = os.environ.get("XXL_JAVA", "java")
        admin = machine.spawn(
            f"{java} -Xmx512m -XX:TieredStopAtLevel=1 -jar {jar} --server.address=127.0.0.1 "
            f"--server.port={port} --server.servlet.context-path=/admin "
            f"--spring.datasource.url=jdbc:mysql://127.0.0.1:{database.port}/xxl_job"
            "?serverTimezone=Asia/Shanghai --xxl.job.accessToken=default_token --spring.datasource.password="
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


def run_at_once(trials, prepare, tmp_path_factory):
    """Takes the modes of each trial. Returns a function that gives a trial's result in a mode."""
    machines, fleets = [Machine(tmp_path_factory.mktemp("admin"))], {}
    try:
        database = Database.start(machines[0])
        port = free_port()
        for trial, modes in trials.items():
            for mode in modes:
                machines.append(Machine(tmp_path_factory.mktemp("app")))
                fleets[trial, mode] = Fleet(machines[-1], database, port, mode)
        # An admin with a token for each app learns of a new group only at its next sweep.
        start_admin(machines[0], database, port)
        for (trial, mode), fleet in fleets.items():
            if mode != ALONE:
                fleet.serve()
            prepare(trial, fleet)
        with ThreadPoolExecutor(len(fleets)) as pool:
            futures = {key: pool.submit(run, key[0], fleet) for key, fleet in fleets.items()}
        return lambda trial, mode: futures[trial, mode].result()
    finally:
        for machine in machines:
            for process in machine.processes:
                process.end()
