"""Calls each target 50 times a second with no retry, and prints who answered."""

import sys
import time

import grpc

channels = [grpc.insecure_channel(target, [("grpc.enable_retries", 0)]) for target in sys.argv[1:]]
while True:
    for channel in channels:
        channel.unary_unary("/Worker/Who").future(b"", timeout=20).add_done_callback(
            lambda call: print(
                "failed\n" if call.exception() else f"{call.result()[2:].decode()}\n",
                end="",
                flush=True,
            )
        )
    time.sleep(0.02)
