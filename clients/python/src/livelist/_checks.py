"""Checks that an executor can take jobs: by its port, and by a function of its own."""

import ipaddress
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

from ._loop import Loop, Timer, log

EVERY = 2.0
# Checks come this fast until the first pass, so that an executor is listed as soon as it listens.
AT_FIRST_EVERY = 0.1
QUICK_TRIES = 100
TIMEOUT = 2.0
FAILURES = 3
PASSES = 2


def local_port(address: str) -> tuple[str, int] | None:
    """The host and port, if they are on this machine. Any other address may be behind NAT."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if not url.hostname or not url.port:
            return None
        if url.hostname not in ("localhost", socket.gethostname().lower()):
            is_v6 = ipaddress.ip_address(url.hostname).version == 6
            with socket.socket(
                socket.AF_INET6 if is_v6 else socket.AF_INET, socket.SOCK_DGRAM
            ) as probe:
                probe.bind((url.hostname, 0))
    except (ValueError, OSError):
        return None
    return url.hostname, url.port


class Verdict:
    """The verdict is good from the first pass. After that, only several results in a row change it."""

    def __init__(self) -> None:
        self.is_good = False
        self.has_passed = False
        self._against = 0

    def take(self, passed: bool) -> None:
        self._against = 0 if passed == self.is_good else self._against + 1
        needed = FAILURES if self.is_good else PASSES if self.has_passed else 1
        if self._against >= needed:
            self.is_good = passed
            self._against = 0
        self.has_passed |= passed


class Checks:
    """`on_verdict` is called on the loop, with the first verdict and with each change."""

    def __init__(
        self,
        loop: Loop,
        address: str,
        health_check: Callable[[], object] | None,
        on_verdict: Callable[[bool], None],
    ) -> None:
        self._loop = loop
        self._address = address
        self._port = local_port(address)
        self._health_check = health_check
        self._on_verdict = on_verdict
        self._verdict = Verdict()
        self._told: bool | None = None
        self._is_running = False
        self._failures = 0
        self._timer = loop.later(0, self._begin)
        self._limit = Timer()

    def stop(self) -> None:
        self._timer.cancel()
        self._limit.cancel()

    def _begin(self) -> None:
        if not self._port and not self._health_check:
            return self._on_verdict(True)
        self._limit = self._loop.later(TIMEOUT, lambda: self._take("its check takes too long"))
        # No new check starts while the last one hangs.
        if not self._is_running:
            self._is_running = True
            self._loop.checks.submit(self._run)

    def _run(self) -> None:
        problem = self._problem()
        self._loop.soon(lambda: self._finish(problem))

    def _problem(self) -> str | None:
        try:
            if self._port:
                socket.create_connection(self._port, TIMEOUT).close()
        except OSError as error:
            return f"its port does not accept: {error}"
        try:
            if self._health_check and not self._health_check():
                return "its health check fails"
        except Exception as error:
            return f"its health check fails: {error!r}"
        return None

    def _finish(self, problem: str | None) -> None:
        self._is_running = False
        if self._limit.work:
            self._limit.cancel()
            self._take(problem)

    def _take(self, problem: str | None) -> None:
        verdict = self._verdict
        verdict.take(problem is None)
        self._failures += problem is not None
        is_starting = not verdict.has_passed and self._failures < QUICK_TRIES
        self._timer = self._loop.later(AT_FIRST_EVERY if is_starting else EVERY, self._begin)
        if verdict.is_good != self._told:
            if not verdict.is_good:
                log.warning("%s is off the list, since %s", self._address, problem)
            elif self._told is not None:
                log.warning("%s passes its checks", self._address)
            self._told = verdict.is_good
            self._on_verdict(verdict.is_good)
