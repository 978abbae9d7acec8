"""Executors and schedulers for the livelist registry. `livelist.aio` has the form for asyncio."""

from ._chooser import Counts
from ._client import Client
from ._errors import Error, NoAddress, Refused, TryAnother, Unreachable
from ._keeper import State
from ._lists import Endpoint
from ._picker import Pick, Picker
from ._registration import Registration

__all__ = [
    "Client",
    "Counts",
    "Endpoint",
    "Error",
    "NoAddress",
    "Pick",
    "Picker",
    "Refused",
    "Registration",
    "State",
    "TryAnother",
    "Unreachable",
]
