"""One app of an admin, with two executors, three jobs a second, and perhaps a livelist."""

import os
import re
import signal
import socket
import sys
import time

from conformance.drivers import CLIENTS, JAVA
from conftest import ROOT, eventually, free_port
from xxl.database import PASSWORD

ALONE = "the admin alone"
HTTP = "--xxl-admin"
SQL = "--xxl-database"
DIRECT = "--xxl-database, beating at the admin"

STARTER = "--xxl-database, Spring Boot starter"

JARS = os.environ.get("XXL_CORE", CLIENTS / "xxl/*")
JOB = {
    **dict.fromkeys(["name", "job_desc"], "sleep"),
    "schedule_type": "FIX_RATE",
    "executor_route_strategy": "ROUND",
    "executor_handler": "sleep",
    "executor_block_strategy": "SERIAL_EXECUTION",
    "glue_type": "BEAN",
    "glue_updatetime": "2020-01-01",
    "trigger_status": 1,
}


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Fleet:
    def __init__(self, machine, database, admins_port, mode):
        self.machine, self.database, self.mode = machine, database, mode
        self.admin = f"http://127.0.0.1:{admins_port}/admin"
        self.app, self.executors = machine.dir.name, {}
        self.java, self.python = self.ports = free_port(), free_port()
        has_own_token = database.query("SHOW COLUMNS FROM xxl_job_group LIKE 'access_token'")
        self.token = f"{self.app}-token" if has_own_token else "default_token"
        group = {"app_name": self.app, "title": "trial", "name": "trial", "address_type": 0}
        self.group = database.insert("xxl_job_group", access_token=self.token, **group)
        (machine.dir / "tokens.toml").write_text(f'"{self.app}" = "{self.token}"')

    def serve(self, data="data"):
        flags = f"--data-dir {data} --xxl-admin {self.admin} --xxl-app-tokens tokens.toml"
        if self.mode != HTTP:
            self.machine.env["LIVELIST_XXL_DATABASE_PASSWORD"] = PASSWORD
            flags += f" --xxl-database mysql://livelist@127.0.0.1:{self.database.port}/xxl_job"
        self.server = self.machine.serve(flags)

    def address(self, port):
        return f"http://127.0.0.1:{port}/"

    def start(self, port, beats_at_admin=False):
        urls = [f"http://{self.machine.http}", self.admin]
        if beats_at_admin or self.mode in (ALONE, DIRECT):
            urls = [self.admin]
        java = "java" if "XXL_CORE" in os.environ else JAVA
        is_spring = port == self.java and self.mode == STARTER
        if is_spring:
            jars = f"{CLIENTS}/xxl:{JARS}:{CLIENTS}/xxl/*"
            command = f"{java} -cp {jars} SpringExecutor {','.join(urls)}"
        elif port == self.java or "XXL_CORE" in os.environ:
            command = f"{java} -cp {CLIENTS}/xxl:{JARS} Executor {','.join(urls)}"
        else:
            command = f"{sys.executable} {ROOT}/tests/e2e/pyxxl_executor.py {urls[0]}/api/"
        if self.mode != ALONE and not is_spring:
            command = f"livelist register {self.app} {self.address(port)} -- {command}"
        self.executors[port] = self.machine.spawn(f"{command} {port} {self.app} {self.token}")
        eventually(lambda: accepts(port), self.executors[port].output)

    def stop(self, port):
        self.executors[port].child.terminate()
        self.executors[port].child.wait(60)

    def kill_java(self):
        os.kill(int(re.search(r"pid (\d+)", self.executors[self.java].output())[1]), signal.SIGKILL)

    def drain(self, port):
        self.machine.run(f"livelist drain {self.app} {self.address(port)} --wait")

    def listed(self):
        row = self.database.value(
            "SELECT address_list FROM xxl_job_group WHERE id = %s", self.group
        )
        return {port for port in self.ports if self.address(port) in (row or "")}

    def seconds_until_listed(self, *ports):
        started = time.monotonic()
        while self.listed() != set(ports):
            took = time.monotonic() - started
            assert took < 150, f"{self.app} lists {self.listed()}, not {ports}"
            time.sleep(0.005 if took < 1 else 0.2)
        return time.monotonic() - started

    def add_job(self, every, takes, after=1):
        job = JOB | {"job_group": self.group, "schedule_conf": every, "executor_param": takes}
        next_time = int((time.time() + after) * 1000)
        return self.database.insert("xxl_job_info", trigger_next_time=next_time, **job)

    def runs(self, where, *values):
        count = f"SELECT COUNT(*) FROM xxl_job_log WHERE job_id IN %s AND ({where})"
        return self.database.value(count, self.jobs, *values)

    def start_jobs(self):
        rows = "SELECT COUNT(*) FROM xxl_job_registry WHERE registry_key = %s"
        eventually(lambda: self.database.value(rows, self.app) == 2)
        self.seconds_until_listed(*self.ports)
        self.jobs = [self.add_job(every=1, takes=20, after=5 + n / 3) for n in range(3)]
        eventually(lambda: self.runs("handle_code = 200") >= 12)

    def end_jobs(self):
        """Returns how many runs failed or have no result, and how many there were."""
        time.sleep(5)
        self.database.query("UPDATE xxl_job_info SET trigger_status = 0 WHERE id IN %s", self.jobs)
        # The admin reads its schedule 5 s ahead.
        time.sleep(10)
        return self.runs("trigger_code != 200 OR handle_code != 200"), self.runs("TRUE")
