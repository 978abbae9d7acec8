"""What went wrong, and whether trying again can help."""

from collections.abc import Mapping
from urllib.parse import unquote

_INVALID_ARGUMENT = "3"
_PERMISSION_DENIED = "7"
_FAILED_PRECONDITION = "9"
_UNAUTHENTICATED = "16"


class Error(Exception):
    """Any failure of the library."""


class Unreachable(Error):
    """No server has answered. Registrations and pickers go on trying."""


class Silent(Unreachable):
    """No answer has come in time, as when the server is frozen."""


class Refused(Error):
    """The registry has refused for good. If `replaced`, another process has taken the address."""

    def __init__(self, message: str, replaced: bool) -> None:
        super().__init__(message)
        self.replaced = replaced


class Denied(Refused):
    """The registry has refused the token."""


class NoAddress(Error):
    """The app's list is empty, or its addresses are at their cap."""


class TryAnother(Exception):
    """A job raises this to say that it has not started, and may go to another address."""


def error_of(headers: Mapping[str, str]) -> Error:
    """A proxy's refusal has the same codes as the registry's, and may be gone in a second."""
    code = headers.get("grpc-status")
    if code is None:
        return Unreachable(f"the answer is HTTP {headers.get(':status')}, and no gRPC")
    message = unquote(headers.get("grpc-message", "the server ended the stream"))
    reason = headers.get("livelist-refusal")
    if reason and code in (_PERMISSION_DENIED, _UNAUTHENTICATED):
        return Denied(message, replaced=False)
    if reason and code in (_INVALID_ARGUMENT, _FAILED_PRECONDITION):
        return Refused(message, reason == "replaced")
    return Unreachable(message)


def after_it_has_worked(error: Error) -> Error:
    """Makes the refusal of a token that has worked before an ordinary failure, since tokens get restored."""
    return Unreachable(str(error)) if isinstance(error, Denied) else error
