#!/usr/bin/env python3
"""Rewrites an nginx upstream from a list on standard input, and reloads nginx.

    livelist watch billing --details --exec './upstream.py /etc/nginx/billing.conf /run/nginx.pid'

In nginx.conf, write `upstream billing { include /etc/nginx/billing.conf; }`.
"""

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


def workers(master: int) -> set[bytes]:
    return set(subprocess.run(["pgrep", "-P", str(master)], capture_output=True).stdout.split())


def main(upstream: Path, pid_file: Path) -> None:
    endpoints = json.load(sys.stdin)["endpoints"]
    servers = "".join(server(one["address"], one["weight"]) for one in endpoints)
    draft = upstream.with_suffix(".new")
    # An upstream must have a server.
    draft.write_text(servers or "server 127.0.0.1:1 down;\n")
    draft.replace(upstream)

    master = int(pid_file.read_text())
    old = workers(master)
    os.kill(master, signal.SIGHUP)
    # The old workers finish their requests on the old list. Exiting confirms that nobody uses it.
    while old & workers(master):
        time.sleep(0.05)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
