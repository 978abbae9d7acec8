"""One app of an admin, with two executors, three jobs a second, and perhaps a livelist."""

import os
import re
import sys
import time
import urllib.request

from browser import etcd
from conformance.drivers import CLIENTS, JAVA
from conftest import ROOT, accepts, eventually, free_port
from shop import shop
from xxl.database import PASSWORD

ALONE = "the admin alone"
HTTP = "--xxl-admin"
SQL = "--xxl-database"
DIRECT = "--xxl-database, beating at the admin"
STARTER = "--xxl-database, Spring Boot starter"
REPLICAS = "--xxl-database, two replicas"
PACKAGED = "--xxl-database, packaged Boot jars"
UNWRAPPED = "--xxl-database, no wrapper"

JARS = os.environ.get("XXL_CORE", CLIENTS / "xxl/*")
JOB = {
    **dict.fromkeys(["name", "job_desc"], "sleep"),
    "schedule_type": "FIX_RATE",
    "executor_handler": "sleep",
    "executor_block_strategy": "SERIAL_EXECUTION",
    "glue_type": "BEAN",
    "glue_updatetime": "2020-01-01",
    "trigger_status": 1,
}


PROXY = """
defaults
    mode tcp
    timeout connect 5s
    timeout client 50s
    timeout server 50s
"""


class Fleet:
    def __init__(self, machine, database, admins_port, mode):
        self.machine, self.database, self.mode = machine, database, mode
        self.admin = f"http://127.0.0.1:{admins_port}/admin"
        self.app, self.executors = machine.dir.name, {}
        # The HTTP address of each livelist.
        self.servers = [machine.http]
        # How long the runner of a packaged jar takes.
        self.runner_seconds = 0
        self.java, self.python = self.ports = free_port(), free_port()
        has_own_token = database.query("SHOW COLUMNS FROM xxl_job_group LIKE 'access_token'")
        self.token = f"{self.app}-token" if has_own_token else "default_token"
        group = {"app_name": self.app, "title": "trial", "name": "trial", "address_type": 0}
        self.group = database.insert("xxl_job_group", access_token=self.token, **group)
        (machine.dir / "tokens.toml").write_text(f'"{self.app}" = "{self.token}"')

    def serve(self, data="data"):
        flags = f"--xxl-admin {self.admin} --xxl-app-tokens tokens.toml"
        if self.mode != HTTP:
            self.machine.env["LIVELIST_XXL_DATABASE_PASSWORD"] = PASSWORD
            url = (
                f"jdbc:mysql://127.0.0.1:{self.database.port}/xxl_job?serverTimezone=Asia/Shanghai"
            )
            flags += f" --xxl-database {url} --xxl-database-user livelist"
        if self.mode != REPLICAS:
            self.server = self.machine.serve(f"{flags} --data-dir {data}")
            return
        flags += f" {etcd(self.machine)}"
        grpc = f"127.0.0.1:{free_port()}"
        http = f"127.0.0.1:{free_port()}"
        self.machine.serve(f"{flags} --replica-name first")
        self.machine.serve(f"{flags} --replica-name second --listen {grpc} --http-listen {http}")
        self.machine.env["LIVELIST_SERVER"] += f",{grpc}"
        self.servers.append(http)

    def put_proxy_before_livelist(self):
        grpc = f"127.0.0.1:{free_port()}"
        http = f"127.0.0.1:{free_port()}"
        (self.machine.dir / "haproxy.cfg").write_text(
            f"{PROXY}listen grpc\nbind {grpc}\nserver one {self.machine.env['LIVELIST_LISTEN']}\n"
            f"listen http\nbind {http}\nserver one {self.machine.http}\n"
        )
        self.proxy = self.machine.spawn("haproxy -db -f haproxy.cfg")
        self.machine.env["LIVELIST_SERVER"] = grpc
        self.servers = [http]

    def address(self, port):
        return f"http://127.0.0.1:{port}/"

    def packaged_jar(self, port, urls):
        settings = {
            "xxl.admin-addresses": ",".join(urls),
            "xxl.appname": self.app,
            "xxl.access-token": self.token,
            "xxl.ip": "127.0.0.1",
            "xxl.port": port,
            "shop.runner-millis": self.runner_seconds * 1000,
            "shop.refusal": f"refusal-{port}",
        }
        return shop("oldest" if port == self.java else "newest", settings)

    def plain_executor(self, port, urls):
        java = (
            "java -Xmx64m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
            if "XXL_CORE" in os.environ
            else JAVA
        )
        is_spring = port == self.java and self.mode == STARTER
        if is_spring:
            jars = f"{JARS}:{CLIENTS}/xxl:{CLIENTS}/xxl/*"
            command = f"{java} -cp {jars} SpringExecutor {','.join(urls)}"
        elif port == self.java or "XXL_CORE" in os.environ:
            command = f"{java} -cp {JARS}:{CLIENTS}/xxl Executor {','.join(urls)}"
        else:
            command = f"{sys.executable} {ROOT}/tests/e2e/pyxxl_executor.py {urls[0]}/api/"
        if self.mode not in (ALONE, UNWRAPPED) and not is_spring:
            command = f"livelist register {self.app} {self.address(port)} -- {command}"
        return f"{command} {port} {self.app} {self.token}"

    def start(self, port, beats_at_admin=False):
        urls = [*(f"http://{server}" for server in self.servers), self.admin]
        if beats_at_admin or self.mode in (ALONE, DIRECT):
            urls = [self.admin]
        command = self.packaged_jar if self.mode == PACKAGED else self.plain_executor
        self.executors[port] = self.machine.spawn(command(port, urls))
        eventually(lambda: accepts(port), self.executors[port].output)

    def stop(self, port):
        self.executors[port].child.terminate()
        self.executors[port].child.wait(60)

    def signal_java(self, how):
        os.kill(int(re.search(r"pid (\d+)", self.executors[self.java].output())[1]), how)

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

    def wait_for_a_sweep(self):
        group = {
            "app_name": f"{self.app}-clock",
            "title": "clock",
            "name": "clock",
            "address_type": 0,
        }
        clock = self.database.insert("xxl_job_group", address_list="unswept", **group)
        read = "SELECT address_list FROM xxl_job_group WHERE id = %s"
        eventually(lambda: not self.database.value(read, clock))

    def add_job(self, every, takes, after=1, strategy="ROUND", retries=0):
        job = JOB | {
            "job_group": self.group,
            "schedule_conf": every,
            "job_cron": "* * * * * ?" if every == 1 else "0 0 0 29 2 ?",
            "executor_param": takes,
            "executor_route_strategy": strategy,
            "executor_fail_retry_count": retries,
        }
        next_time = int((time.time() + after) * 1000)
        return self.database.insert("xxl_job_info", trigger_next_time=next_time, **job)

    def give_java_a_job(self, takes, retries=0):
        """Returns the id of its run."""
        job = self.add_job(every=3600, takes=takes, strategy="FIRST", retries=retries)
        taken = "SELECT id FROM xxl_job_log WHERE job_id = %s AND trigger_code = 200 AND executor_address = %s"
        return eventually(lambda: self.database.value(taken, job, self.address(self.java)))

    def result_of(self, run):
        return self.database.value("SELECT handle_code FROM xxl_job_log WHERE id = %s", run)

    def failed_by_livelist(self):
        """How many failures the servers have sent, and how many runs have one."""
        sent = 0
        for server in self.servers:
            with urllib.request.urlopen(f"http://{server}/metrics") as reply:
                sent += int(re.search(rb"xxl_jobs_failed_total (\d+)", reply.read())[1])
        count = "SELECT COUNT(*) FROM xxl_job_log WHERE job_group = %s AND handle_msg LIKE %s"
        return sent, self.database.value(count, self.group, "%livelist%")

    def runs(self, where, *values):
        count = f"SELECT COUNT(*) FROM xxl_job_log WHERE job_id IN %s AND ({where})"
        return self.database.value(count, self.jobs, *values)

    def start_jobs(self):
        rows = (
            "SELECT COUNT(DISTINCT registry_value) FROM xxl_job_registry "
            "WHERE registry_key = %s AND registry_group = 'EXECUTOR'"
        )
        eventually(lambda: self.database.value(rows, self.app) == 2)
        self.seconds_until_listed(*self.ports)
        self.jobs = [self.add_job(every=1, takes=20, after=5 + n / 3) for n in range(3)]
        eventually(lambda: self.runs("handle_code = 200") >= 12)

    def end_jobs(self):
        """Returns how many runs failed or have no result, and how many there were."""
        time.sleep(5)
        stop = "UPDATE xxl_job_info SET trigger_status = 0 WHERE id IN %s"
        # The admin may write back the status that it has just read.
        for _ in range(3):
            self.database.query(stop, self.jobs)
            time.sleep(0.3)
        # The admin reads its schedule 5 s ahead.
        time.sleep(10)
        return self.runs("trigger_code != 200 OR handle_code != 200"), self.runs("TRUE")
