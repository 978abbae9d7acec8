"""A scheduler that sends a job every second to the executors of `billing`, in turn."""

import itertools
import socket
import time

import livelist

with livelist.Client().picker("billing") as picker:
    for job in itertools.count():
        try:
            # An executor that is stopping waits until this block has ended.
            with picker.pick() as address:
                host, _, port = address.rpartition(":")
                with socket.create_connection((host.strip("[]"), int(port)), 3) as connection:
                    connection.sendall(f"job {job}\n".encode())
                    print(
                        f"job {job} at {address}: {connection.makefile().readline().strip()}",
                        flush=True,
                    )
        except livelist.NoAddress:
            print(f"job {job} has no executor", flush=True)
        except (livelist.Unreachable, OSError) as error:
            print(f"job {job} failed: {error}", flush=True)
        time.sleep(1)
