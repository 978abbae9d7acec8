"""The admin's database: MariaDB, or the MySQL whose programs are in XXL_MYSQL."""

import os
import threading
from pathlib import Path

import pymysql
from pymysql.constants import CLIENT

from conftest import free_port

PASSWORD = "for-the-trial"
SCHEMA = Path(os.environ.get("XXL_ADMIN_SCHEMA", Path(__file__).parent / "stand_in.sql"))


class Database:
    def __init__(self, port):
        self.port = port
        self.threads = threading.local()
        self.columns = {}

    @classmethod
    def start(cls, machine):
        port, data = (
            free_port(),
            f"--no-defaults --datadir={machine.dir}/mysql --tmpdir={machine.dir}",
        )
        if programs := os.environ.get("XXL_MYSQL"):
            machine.run(f"{programs}/mysqld {data} --user=root --initialize-insecure")
            server = f"{programs}/mysqld {data} --mysqlx=OFF"
        else:
            machine.run(f"mariadb-install-db {data} --auth-root-authentication-method=normal")
            server = f"mariadbd {data} --skip-name-resolve"
        machine.spawn(
            f"{server} --user=root --bind-address=127.0.0.1 --port={port} "
            f"--socket={machine.dir}/socket --innodb-flush-log-at-trx-commit=2 "
            "--max-connections=500"
        ).prints("ready for connections")
        user = f"""
            CREATE USER livelist IDENTIFIED BY '{PASSWORD}';
            GRANT SELECT (id, app_name, address_type, address_list), UPDATE (address_list)
                ON xxl_job.xxl_job_group TO livelist;
            GRANT SELECT (id, job_group, job_id, executor_address, trigger_time, trigger_code,
                handle_code) ON xxl_job.xxl_job_log TO livelist"""
        options = {"host": "127.0.0.1", "user": "root", "client_flag": CLIENT.MULTI_STATEMENTS}
        with pymysql.connect(port=port, **options) as connection:
            for script in [SCHEMA.read_text().strip(), user]:
                with connection.cursor() as cursor:
                    cursor.execute(script)
        return cls(port)

    def query(self, sql, *values):
        if not hasattr(self.threads, "connection"):
            self.threads.connection = pymysql.connect(
                host="127.0.0.1", port=self.port, user="root", database="xxl_job", autocommit=True
            )
        with self.threads.connection.cursor() as cursor:
            cursor.execute(sql, values)
            return cursor.fetchall()

    def value(self, sql, *values):
        rows = self.query(sql, *values)
        return rows[0][0] if rows else None

    def insert(self, table, **row):
        """Leaves out the columns that this version of the table lacks, and returns the row's id."""
        if table not in self.columns:
            self.columns[table] = [name for name, *_ in self.query(f"SHOW COLUMNS FROM {table}")]
        names = [name for name in self.columns[table] if name in row]
        assignments = ", ".join(f"{name} = %s" for name in names)
        self.query(f"INSERT INTO {table} SET {assignments}", *(row[name] for name in names))
        return self.value("SELECT LAST_INSERT_ID()")
