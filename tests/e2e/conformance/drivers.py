"""Each library's driver is a process that answers each of these lines with one line.

attach APP ADDRESS|PORT WEIGHT WARM_UP_MILLIS LABEL SUSPECT_AFTER_SECONDS|never TIMEOUT_SECONDS GRACE_SECONDS FILE
                                                      the address; its health check is that FILE exists
closes-when-drained                                   ok; the next registration's callback closes it
state                                                 what it last heard: trying, registered or drained
healthy 0|1                                           ok
stop                                                  whether the wait was done, and whom it gave up on; it
                                                      then deregisters
picker APP FILE SELECT PREFER least-busy|- CAP        ok
fixed least-busy|- CAP ADDRESS...                     ok; the same with no server
list                                                  fresh or stale, and each ADDRESS=WEIGHT
pick [KEY]                                            the address, which it holds; or none
broadcast                                             each ADDRESS#INDEX/TOTAL, which it holds
last-pick                                             ADDRESS=WEIGHT,NAME=VALUE... of the last that it holds
report 0|1                                            ok; it ends that pick as failed, or as succeeded
listen                                                ok; it notes each list that its picker tells of
changes                                               those, each as [ADDRESS=WEIGHT,NAME=VALUE... ...]
counts                                                each ADDRESS=PICKS/RETRIES/FAILURES/EJECTIONS/BUSY/IS_EJECTED
run http|grpc KEY IDEMPOTENT MILLIS                   done or failed, and the addresses that it tried; or none
load run|pick SENDERS MILLIS                          for each HTTP job, the address that did it, or failed
time run|pick COUNT                                   the nanoseconds that each takes, with an empty job
release                                               ok; it holds nothing any more
leave                                                 ok
pickers COUNT                                         ok; it opens one for each of so many apps
fresh                                                 how many of those are not stale
exit                                                  nothing; it closes all in the default way, and exits

An HTTP job is a POST to /job by the language's usual client. The answer 503 means "try another".
A gRPC job is a call that livelist answers.

A label is NAME=VALUE, and "-" stands for no label, file or time. A refusal is "replaced" or "refused CAUSE".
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

    def attach(self, address, app="app", weight=100, warm_up=0, **more):
        names = ["label", "suspect_after", "timeout", "grace", "check"]
        return self(
            " ".join(
                map(
                    str,
                    [
                        "attach",
                        app,
                        address,
                        weight,
                        warm_up,
                        *(more.get(name, "-") for name in names),
                    ],
                )
            )
        )

    def picker(self, file="-", select="-", prefer="-", way="-", cap="-"):
        assert self(f"picker app {file} {select} {prefer} {way} {cap}") == "ok"

    def fixed(self, addresses, way="-", cap="-"):
        assert self(f"fixed {way} {cap} {' '.join(addresses)}") == "ok"

    def run(self, transport="http", key="-", idempotent=0, millis=10_000):
        return self(f"run {transport} {key} {idempotent} {millis}").split()

    def lists(self, addresses, freshness="fresh"):
        self.comes_to("list", " ".join([freshness, *(f"{one}=100" for one in sorted(addresses))]))
