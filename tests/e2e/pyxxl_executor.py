"""An ordinary pyxxl executor. It takes the admin's URL, its own port, its app and its token."""

import asyncio
import sys

from pyxxl import ExecutorConfig, PyxxlRunner
from pyxxl.ctx import g

admin, port, app, token = sys.argv[1:]
config = ExecutorConfig(
    xxl_admin_baseurl=admin,
    executor_app_name=app,
    executor_listen_host="127.0.0.1",
    executor_listen_port=int(port),
    executor_url=f"http://127.0.0.1:{port}/",
    access_token=token,
)
runner = PyxxlRunner(config)


@runner.register(name="sleep")
async def sleep():
    await asyncio.sleep(int(g.xxl_run_data.executorParams) / 1000)


runner.run_executor()
