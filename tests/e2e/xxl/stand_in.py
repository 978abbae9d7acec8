"""Does what xxl-job's admin does with addresses, at its pace. It takes its port and its database's.

It routes a job in turn or to the first address, and calls the handler "sleep".
"""

import collections
import json
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from xxl.database import Database

TOKEN = {"XXL-JOB-ACCESS-TOKEN": "default_token"}
database, pool = Database(int(sys.argv[2])), ThreadPoolExecutor(32)
turns = collections.Counter()


def apply(route, body):
    if route == "callback":
        for result in body:
            # The executors of 2.2 send this in place of the two fields.
            nested = result.get("executeResult", {})
            database.query(
                "UPDATE xxl_job_log SET handle_code = %s, handle_msg = %s "
                "WHERE id = %s AND handle_code = 0",
                result.get("handleCode", nested.get("code")),
                result.get("handleMsg", nested.get("msg")),
                result["logId"],
            )
        return
    statement = {
        "registry": "REPLACE INTO xxl_job_registry VALUES (%s, %s, %s, NOW())",
        "registryRemove": "DELETE FROM xxl_job_registry "
        "WHERE (registry_group, registry_key, registry_value) = (%s, %s, %s)",
    }[route]
    database.query(statement, *(body[f"registry{name}"] for name in ["Group", "Key", "Value"]))


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        """A call is answered first, and applied later."""
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = {"code": 500, "msg": "The access token is wrong."}
        if all(self.headers[name] == value for name, value in TOKEN.items()):
            pool.submit(apply, self.path.rpartition("/")[2], body)
            reply = {"code": 200, "msg": None}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def sweep():
    """It writes what it read, whatever has changed in between."""
    groups = database.query("SELECT id, app_name FROM xxl_job_group WHERE address_type = 0")
    database.query("DELETE FROM xxl_job_registry WHERE update_time < NOW() - INTERVAL 90 SECOND")
    rows = database.query("SELECT * FROM xxl_job_registry WHERE registry_group = 'EXECUTOR'")
    for group, app in groups:
        addresses = ",".join(sorted(address for _, key, address, _ in rows if key == app)) or None
        database.query("UPDATE xxl_job_group SET address_list = %s WHERE id = %s", addresses, group)


def fail_lost_jobs():
    database.query(
        "UPDATE xxl_job_log SET handle_code = 500, handle_msg = 'lost' "
        "WHERE trigger_code = 200 AND handle_code = 0 "
        "AND trigger_time <= NOW() - INTERVAL 10 MINUTE "
        "AND executor_address NOT IN (SELECT registry_value FROM xxl_job_registry)"
    )


def retry_failed_jobs():
    failed = "handle_code = 500 AND executor_fail_retry_count > 0"
    columns = "id, job_id, executor_fail_retry_count"
    for log, job, retries in database.query(f"SELECT {columns} FROM xxl_job_log WHERE {failed}"):
        database.query("UPDATE xxl_job_log SET executor_fail_retry_count = 0 WHERE id = %s", log)
        pool.submit(trigger, job, retries - 1)


def trigger(job, retries):
    columns = "job_group, executor_param, executor_route_strategy"
    [(group, param, strategy)] = database.query(
        f"SELECT {columns} FROM xxl_job_info WHERE id = %s", job
    )
    addresses = database.value("SELECT address_list FROM xxl_job_group WHERE id = %s", group)
    addresses = (addresses or "").split(",")
    turns[job] += strategy == "ROUND"
    address = addresses[turns[job] % len(addresses)]
    saved = {"job_group": group, "job_id": job, "executor_fail_retry_count": retries}
    now = time.strftime("%F %T")
    log = database.insert("xxl_job_log", trigger_time=now, trigger_code=0, handle_code=0, **saved)
    run = {
        "jobId": job,
        "logId": log,
        "logDateTime": int(time.time() * 1000),
        "executorHandler": "sleep",
        "executorParams": param,
        "executorBlockStrategy": "SERIAL_EXECUTION",
        "executorTimeout": 0,
        "glueType": "BEAN",
    }
    try:
        headers = TOKEN | {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{address}run", json.dumps(run).encode(), headers)
        with urllib.request.urlopen(request, timeout=3) as response:
            reply = json.load(response)
    except (OSError, ValueError) as error:
        reply = {"code": 500, "msg": str(error)}
    database.query(
        "UPDATE xxl_job_log SET executor_address = %s, trigger_time = NOW(), trigger_code = %s, "
        "trigger_msg = %s WHERE id = %s",
        *(address, reply["code"], reply.get("msg"), log),
    )


def schedule():
    now = time.time() * 1000
    due = "trigger_status = 1 AND trigger_next_time <= %s"
    jobs = database.query(
        f"SELECT id, executor_fail_retry_count FROM xxl_job_info WHERE {due}", now
    )
    for job in jobs:
        later = "trigger_next_time = trigger_next_time + schedule_conf * 1000"
        database.query(f"UPDATE xxl_job_info SET {later} WHERE id = %s", job[0])
        pool.submit(trigger, *job)


def repeat(work, seconds):
    while True:
        work()
        time.sleep(seconds)


for chore in [(sweep, 30), (fail_lost_jobs, 60), (retry_failed_jobs, 10), (schedule, 0.1)]:
    threading.Thread(target=repeat, args=chore).start()
ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Api)
print("Started XxlJobAdminApplication", flush=True)
server.serve_forever()
