#!/usr/bin/env python3
"""Rewrites an nginx upstream from a list on standard input, and reloads nginx.

    livelist watch billing --details --exec './upstream.py /etc/nginx/billing.conf /run/nginx.pid'

In nginx.conf, write `upstream billing { include /etc/nginx/billing.conf; }`. Start the watch
before nginx, which needs that file.
"""

import contextlib
import ipaddress
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

# A write to this file descriptor tells `livelist watch` that the next list may come.
APPLIED = 3
# These match a process's title. A worker that is shutting down has more words after its name.
ANY_WORKER = "worker process"
ACCEPTING_WORKER = "worker process *$"


def server(address: str, weight: int) -> str:
    """Only an IP address and a port get into the file. A name that nginx could not look up would
    make it refuse them all, and any other text could change its configuration."""
    try:
        url = urlsplit(address if re.match(r"\w+://", address) else f"//{address}")
        ip = ipaddress.ip_address((url.hostname or "").partition("%")[0])
        host = f"[{ip}]" if ip.version == 6 else ip
        return f"server {host}:{url.port or 80} weight={weight};\n"
    except ValueError as error:
        print(f"left out {address!r}: {error}", file=sys.stderr)
        return ""


def workers(master: int, title: str) -> set[bytes]:
    found = subprocess.run(["pgrep", "-P", str(master), "-f", title], capture_output=True)
    return set(found.stdout.split())


def wait_until_gone(old: set[bytes], master: int, title: str) -> None:
    while old & workers(master, title):
        time.sleep(0.05)


def running_master(pid_file: Path) -> int | None:
    """An nginx that is just starting may have read the old list, so it gets a second to show."""
    for _ in range(20):
        with contextlib.suppress(FileNotFoundError, ValueError):
            master = int(pid_file.read_text())
            if workers(master, ACCEPTING_WORKER):
                return master
        time.sleep(0.05)
    return None


def main(upstream: Path, pid_file: Path) -> None:
    endpoints = json.load(sys.stdin)["endpoints"]
    servers = "".join(server(one["address"], one["weight"]) for one in endpoints)
    draft = upstream.with_suffix(".new")
    # An upstream must have a server.
    draft.write_text(servers or "server 127.0.0.1:1 down;\n")
    draft.replace(upstream)

    master = running_master(pid_file)
    if master is None:
        print(f"wrote {upstream}; by {pid_file}, nginx is not running yet", file=sys.stderr)
        return
    old = workers(master, ANY_WORKER)
    os.kill(master, signal.SIGHUP)
    wait_until_gone(old, master, ACCEPTING_WORKER)
    os.write(APPLIED, b"\n")
    # The old workers finish their requests on the old list. Exiting confirms that nobody uses it.
    wait_until_gone(old, master, ANY_WORKER)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
