"""What went wrong, and whether trying again can help."""

from typing import cast

import grpc

_FINAL = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
}


class Error(Exception):
    """Any failure of the library."""


class Unreachable(Error):
    """No server has answered. Registrations and pickers go on trying."""


class Refused(Error):
    """The registry has refused for good. If `replaced`, another process has taken the address."""

    def __init__(self, message: str, replaced: bool) -> None:
        super().__init__(message)
        self.replaced = replaced


class NoAddress(Error):
    """The app's list is empty."""


def error_of(failure: grpc.RpcError) -> Error:
    """A proxy's refusal has the same codes as the registry's, and may be gone in a second."""
    trailers = cast(tuple[tuple[str, str], ...], failure.trailing_metadata() or ())
    reason = dict(trailers).get("livelist-refusal")
    message = failure.details() or failure.code().name
    if reason and failure.code() in _FINAL:
        return Refused(message, reason == "replaced")
    return Unreachable(message)
