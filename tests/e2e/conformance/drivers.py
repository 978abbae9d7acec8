"""Each library's driver is a process that answers each of these lines with one line.

attach APP ADDRESS|PORT WEIGHT WARM_UP_MILLIS LABEL   the address
state                                                 what it last heard: trying, registered or drained
healthy 0|1                                           ok
stop                                                  whether the wait was done; it then deregisters
picker APP FILE SELECT PREFER                         ok
list                                                  fresh or stale, and each ADDRESS=WEIGHT
pick [KEY]                                            the address, which it holds; or none
broadcast                                             each ADDRESS#INDEX/TOTAL, which it holds
release                                               ok; it holds nothing any more
leave                                                 ok

A label is NAME=VALUE, and "-" stands for no label or file. A refusal is "replaced" or "refused CAUSE".
"""

import select
import subprocess
import sys
from pathlib import Path

from conftest import BUILT, eventually

CLIENTS = BUILT.parent / "clients"
JAVA = f"{CLIENTS}/java8/bin/java -Xmx64m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
PYTHON = f"{sys.executable} {Path(__file__).parent}/driver.py"
LANGUAGES = {
    "rust": "conformance-driver",
    "go": f"{CLIENTS}/go/driver",
    "java": f"{JAVA} -cp {CLIENTS}/java:{CLIENTS}/java/* Driver",
    "node": f"node {CLIENTS}/node/driver.mjs",
    "python": PYTHON,
    "asyncio": f"{PYTHON} aio",
}


class Driver:
    def __init__(self, machine, language):
        self.language = language
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        command = LANGUAGES[language]
        # A test may have names of its own.
        if (machine.dir / "hosts").exists():
            command = (
                f"unshare -m sh -c 'mount --bind hosts /etc/hosts && set -f && exec {command}'"
            )
        self.process = machine.spawn(command, **pipes)

    def __repr__(self):
        return f"{self.language}: {self.process.output()[-1000:]}"

    def tell(self, command):
        print(command, file=self.process.child.stdin)

    def answer(self, timeout=60):
        """None if there is none in time."""
        if select.select([self.process.child.stdout], [], [], timeout)[0]:
            line = self.process.child.stdout.readline()
            assert line, self
            return line.strip()

    def __call__(self, command):
        self.tell(command)
        return self.answer()

    def comes_to(self, command, answer):
        eventually(
            lambda: self(command) == answer, lambda: f"{self(command)}, not {answer}, from {self}"
        )

    def attach(self, address, weight=100, warm_up=0, label="-"):
        return self(f"attach app {address} {weight} {warm_up} {label}")

    def picker(self, file="-", select="-", prefer="-"):
        assert self(f"picker app {file} {select} {prefer}") == "ok"

    def lists(self, addresses, freshness="fresh"):
        self.comes_to("list", " ".join([freshness, *(f"{one}=100" for one in sorted(addresses))]))
