"""Which connection a client's calls share, and when to try again."""

import random
import time

from ._connection import Connection
from ._errors import Error
from ._loop import Loop, log
from ._servers import Servers

# By default HAProxy lets a connection carry 100 calls, and nginx 128.
CALLS_PER_CONNECTION = 90
# A client with many streams must not make a connection for each of their failures.
RECONNECT_AFTER = 0.2


class Pauses:
    """The pauses between attempts: random, and growing from 50 ms to at most 2 s."""

    def __init__(self) -> None:
        self._longest = 0.05

    def next(self) -> float:
        self._longest = min(2 * self._longest, 2)
        return random.uniform(self._longest / 2, self._longest)


class Route:
    """Stays with one address of one server until that fails, and then goes on to the next."""

    def __init__(self, loop: Loop, servers: Servers) -> None:
        self.loop = loop
        self._servers = servers
        # A forked worker has its parent's random numbers.
        self._turn = random.SystemRandom().randrange(1 << 20)
        self._connections: list[Connection] = []
        self._made_at = 0.0
        self._not_before = 0.0
        self._is_lost = False

    def connection(self) -> Connection:
        self._connections = [one for one in self._connections if not one.is_closed]
        for connection in self._connections:
            if len(connection.calls) < CALLS_PER_CONNECTION:
                return connection
        now = time.monotonic()
        self._made_at = max(now, self._not_before)
        self._connections.append(
            Connection(self.loop, self._servers, self._turn, self._made_at - now)
        )
        return self._connections[-1]

    def has_left(self, connection: Connection) -> bool:
        return connection.turn != self._turn

    def failed(self, connection: Connection, error: Error) -> None:
        """Moves to the next server. When several calls see one failure, only the first does that."""
        if self.has_left(connection):
            return
        self._turn += 1
        self._connections = []
        self._not_before = self._made_at + RECONNECT_AFTER
        if not self._is_lost:
            log.warning("cannot use the registry, and will keep trying: %s", error)
        self._is_lost = True

    def answered(self) -> None:
        if self._is_lost:
            log.warning("the registry answers again")
        self._is_lost = False
