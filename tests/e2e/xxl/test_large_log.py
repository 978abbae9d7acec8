"""What it costs to follow a large log. XXL_LOG_ROWS sets its size."""

import os
import re
import time
import urllib.request

from conftest import eventually, free_port
from xxl.database import PASSWORD, Database

ROWS = int(os.environ.get("XXL_LOG_ROWS", "100000"))
RUNNING = 200
AT_REST = 5
# One trigger in a hundred has failed, and such a row never gets a result. The newest runs are running.
FILL = """
    INSERT INTO xxl_job_log (job_group, job_id, executor_address, trigger_time, trigger_code, handle_code)
    SELECT %(group)s, 1, 'http://10.0.0.7:9999/', NOW() - INTERVAL (%(rows)s - n) SECOND,
        IF(n %% 100 = 0 AND n < %(finished)s, 500, 200), IF(n %% 100 = 0 OR n >= %(finished)s, 0, 200)
    FROM (SELECT %(first)s + a.n * 1000 + b.n AS n FROM numbers a, numbers b WHERE a.n < 100) AS batch
    ORDER BY n"""


def fill(database):
    group = database.insert(
        "xxl_job_group", app_name="app", title="large", name="large", address_type=0
    )
    database.query("CREATE TABLE numbers (n INT)")
    database.query(f"INSERT INTO numbers VALUES {', '.join(f'({n})' for n in range(1000))}")
    sizes = {"group": group, "rows": ROWS, "finished": ROWS - RUNNING}
    for first in range(0, ROWS, 100_000):
        database.query((FILL % (sizes | {"first": first})).replace("%", "%%"))
    database.query("ANALYZE TABLE xxl_job_log")


def rows_read(database):
    return sum(
        int(count) for _, count in database.query("SHOW GLOBAL STATUS LIKE 'Handler_read%%'")
    )


def running_jobs(machine):
    with urllib.request.urlopen(f"http://{machine.http}/metrics") as reply:
        return int(re.search(rb"\nlivelist_xxl_running_jobs (\d+)", reply.read())[1])


def test_the_log_is_read_by_its_indexes(machine):
    database = Database.start(machine)
    fill(database)
    machine.env["LIVELIST_XXL_DATABASE_PASSWORD"] = PASSWORD
    url = f"mysql://livelist@127.0.0.1:{database.port}/xxl_job"
    database.query("SET GLOBAL log_output = 'TABLE', long_query_time = 0, slow_query_log = 1")
    before = rows_read(database)
    started = time.monotonic()
    machine.serve(f"--xxl-admin http://127.0.0.1:{free_port()} --xxl-database {url}")
    eventually(lambda: running_jobs(machine) == RUNNING)
    at_start = rows_read(database) - before
    print(
        f"\n{ROWS} rows: the start takes {time.monotonic() - started:.2f} s, and reads {at_start}"
    )

    # The cursor catches up.
    time.sleep(7)
    database.query("TRUNCATE mysql.slow_log")
    time.sleep(AT_REST)
    columns = "CONVERT(sql_text USING utf8mb4), query_time, rows_examined"
    queries = database.query(
        f"SELECT {columns} FROM mysql.slow_log WHERE sql_text LIKE '%%xxl_job_log l%%'"
    )
    busy = sum(took.total_seconds() for _, took, _ in queries) / AT_REST
    examined = sum(rows for _, _, rows in queries) / AT_REST
    print(
        f"a second at rest: {len(queries) / AT_REST} queries, {examined:.0f} rows, {busy * 1000:.1f} ms"
    )
    for query in {text for text, _, _ in queries}:
        plan = "EXPLAIN FORMAT=TRADITIONAL" if "XXL_MYSQL" in os.environ else "EXPLAIN"
        steps = [f"{step[2:8]}" for step in database.query(f"{plan} {query}")]
        print(query.rpartition("l.job_group")[2][:40], *steps, sep="\n    ")
    assert at_start < ROWS / 10
    assert 0 < examined < 5 * RUNNING
