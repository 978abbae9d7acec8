"""One job's way through a picker: which addresses it has tried, and whether it may try another."""

import socket
import time

from . import _arguments
from ._chooser import Stay
from ._errors import TryAnother

# By name, since a program has at most some of these packages. Each means that no connection was made.
_CONNECT_ERRORS = {
    ("urllib3", "ConnectTimeoutError"),
    ("urllib3", "NewConnectionError"),
    ("requests", "ConnectTimeout"),
    ("httpx", "ConnectError"),
    ("httpx", "ConnectTimeout"),
    ("aiohttp", "ClientConnectorError"),
    ("aiohttp", "ConnectionTimeoutError"),
}
_GRPC_ERROR = ("grpc", "RpcError")
_DEEPEST_CAUSE = 10


def _made_no_connection(error: BaseException) -> bool:
    if isinstance(error, TryAnother | ConnectionRefusedError | socket.gaierror):
        return True
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__}
    if _GRPC_ERROR in kinds:
        # An executor may pass such words on from a call of its own, but not as this process's failure.
        text = str(error)
        return "failed to connect to all addresses" in text and "received from peer" not in text
    return bool(kinds & _CONNECT_ERRORS)


def _cause(error: BaseException) -> BaseException | None:
    """The error that this one wraps. Its `__context__` may be an earlier one, which the job had handled."""
    wrapped = [error.__cause__, getattr(error, "reason", None), *error.args[:1]]
    return next((one for one in wrapped if isinstance(one, BaseException)), None)


def has_not_started(error: BaseException) -> bool:
    cause: BaseException | None = error
    for _ in range(_DEEPEST_CAUSE):
        if cause is None:
            break
        if _made_no_connection(cause):
            return True
        cause = _cause(cause)
    return False


def key_bytes(key: object) -> bytes | None:
    if not isinstance(key, str | bytes | None):
        raise TypeError(f"key must be text or bytes, not {key!r}")
    return key.encode() if isinstance(key, str) else key


class Run:
    def __init__(self, job: object, key: object, idempotent: bool, timeout: float) -> None:
        if not callable(job):
            raise TypeError(f"job must be a function that takes an address, not {job!r}")
        self.key = key_bytes(key)
        self.tried: set[Stay] = set()
        self.last_error: Exception | None = None
        self.awaits_new = True
        """A job that fails wherever it starts is not worth waiting for a new address."""
        self._is_idempotent = idempotent
        self._end = time.monotonic() + _arguments.seconds("timeout", timeout, 0, _arguments.DAY)

    @property
    def time_left(self) -> float:
        return self._end - time.monotonic()

    def may_go_on_after(self, error: Exception) -> bool:
        self.last_error = error
        self.awaits_new = has_not_started(error)
        return self.awaits_new or self._is_idempotent
