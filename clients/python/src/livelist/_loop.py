"""The thread on which all connections and timers of a process run, and the few threads beside it.

It uses plain sockets. So it is a greenlet under gevent, and the child of a fork can simply drop it.
"""

import collections
import contextlib
import heapq
import itertools
import logging
import os
import queue
import selectors
import socket
import threading
import time
from collections.abc import Callable

Work = Callable[[], object]
log = logging.getLogger("livelist")


def _run_logged(work: Work) -> None:
    try:
        work()
    except Exception:
        log.exception("a callback has failed")


class Timer:
    def __init__(self, work: Work | None = None) -> None:
        self.work = work

    def cancel(self) -> None:
        self.work = None


class Workers:
    """Threads for work that may block. They start with its first piece, and never hold up an exit."""

    def __init__(self, count: int) -> None:
        self._unstarted = count
        self._queue: queue.Queue[Work] = queue.Queue()

    def submit(self, work: Work) -> None:
        self._queue.put(work)
        if self._unstarted:
            self._unstarted -= 1
            threading.Thread(target=self._run, name="livelist", daemon=True).start()

    def _run(self) -> None:
        while True:
            _run_logged(self._queue.get())


class Loop:
    """`changed` guards all state of the library, and the loop holds it while it runs any work."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.is_inherited = False
        """It belongs to the parent of this process, and its lock may be held for ever."""
        self.callbacks = Workers(1)
        self.lookups = Workers(2)
        self.checks = Workers(2)
        self._selector = selectors.DefaultSelector()
        self._soon: collections.deque[Work] = collections.deque()
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._alarm, self._bell = socket.socketpair()
        self._alarm.setblocking(False)
        self._bell.setblocking(False)
        self._sockets = {self._bell}
        self.watch(self._alarm, selectors.EVENT_READ, lambda: self._alarm.recv(4096))
        self._thread = threading.Thread(target=self._run, name="livelist", daemon=True)
        self._thread.start()

    def soon(self, work: Work) -> None:
        """It takes no lock, so a signal handler or a finalizer may call it."""
        self._soon.append(work)
        # If the socket is full, the loop has been woken already.
        with contextlib.suppress(OSError):
            self._bell.send(b"\0")

    def later(self, seconds: float, work: Work) -> Timer:
        timer = Timer(work)
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), timer))
        if threading.current_thread() is not self._thread:
            self.soon(lambda: None)
        return timer

    def wait_until(self, holds: Callable[[], object], end: float | None) -> bool:
        """`end` is on the monotonic clock."""
        return bool(self.changed.wait_for(holds, None if end is None else end - time.monotonic()))

    def watch(self, sock: socket.socket, events: int, work: Work) -> None:
        """Only the loop's own thread may call this and `close`."""
        if sock not in self._sockets:
            self._sockets.add(sock)
            self._selector.register(sock, events, work)
        elif self._selector.get_key(sock).events != events:
            self._selector.modify(sock, events, work)

    def close(self, sock: socket.socket) -> None:
        if sock in self._sockets:
            self._sockets.remove(sock)
            self._selector.unregister(sock)
        sock.close()

    def disown(self) -> None:
        """An open copy of a connection would hide the parent's death from the registry."""
        self.is_inherited = True
        self._selector.close()
        for sock in self._sockets:
            sock.close()

    def _run(self) -> None:
        timeout: float | None = 0
        while not self.is_inherited:
            try:
                ready = self._selector.select(timeout)
            except (OSError, ValueError, RuntimeError):
                # A greenlet lives on in the child of a fork.
                if self.is_inherited:
                    return
                raise
            with self.changed:
                if not self.is_inherited:
                    timeout = self._turn(ready)

    def _turn(self, ready: list[tuple[selectors.SelectorKey, int]]) -> float | None:
        """Returns the time until the next timer. Answers go first, since a late one is no silence."""
        for key, _ in ready:
            if key.fileobj in self._sockets:
                _run_logged(key.data)
        while self._timers and self._timers[0][0] <= time.monotonic():
            timer = heapq.heappop(self._timers)[2]
            if work := timer.work:
                timer.cancel()
                _run_logged(work)
        while self._soon:
            _run_logged(self._soon.popleft())
        return max(self._timers[0][0] - time.monotonic(), 0) if self._timers else None


class _Process:
    def __init__(self) -> None:
        self.loop: Loop | None = None
        self.lock = threading.RLock()

    def forked(self) -> None:
        if self.loop:
            self.loop.disown()
        self.loop = None
        self.lock = threading.RLock()


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.forked)


def current_loop() -> Loop:
    """It starts at its first use, which may be after a worker has patched the standard library."""
    with _process.lock:
        _process.loop = _process.loop or Loop()
        return _process.loop
