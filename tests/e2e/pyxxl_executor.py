"""An ordinary pyxxl executor. It takes the admin's URL and its own port."""

import sys

from pyxxl import ExecutorConfig, PyxxlRunner

config = ExecutorConfig(
    xxl_admin_baseurl=sys.argv[1],
    executor_app_name="legacy",
    executor_listen_host="127.0.0.1",
    executor_listen_port=int(sys.argv[2]),
    executor_url=f"http://127.0.0.1:{sys.argv[2]}",
    access_token="default_token",
)
PyxxlRunner(config).run_executor()
