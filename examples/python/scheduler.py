"""A scheduler that sends a job every second to the executors of `billing`, in turn."""

import itertools
import time
from functools import partial
from urllib.request import urlopen

import livelist


def send(job: int, address: str) -> str:
    with urlopen(f"http://{address}/job", f"job {job}".encode(), timeout=3) as reply:
        return f"{address}: {reply.read().decode()}"


with livelist.Client().picker("billing") as picker:
    for job in itertools.count():
        try:
            # If an executor refuses the connection, the job goes to another.
            reply = picker.run(partial(send, job))
            print(f"job {job} at {reply}", flush=True)
        except livelist.NoAddress:
            print(f"job {job} has no executor", flush=True)
        except (livelist.Unreachable, OSError) as error:
            print(f"job {job} failed: {error}", flush=True)
        time.sleep(1)
