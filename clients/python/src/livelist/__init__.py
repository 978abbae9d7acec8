"""Executors and schedulers for the livelist registry. `livelist.aio` has the form for asyncio."""

from ._client import Client
from ._errors import Error, NoAddress, Refused, Unreachable
from ._picker import Pick, Picker
from ._registration import Registration, State

__all__ = [
    "Client",
    "Error",
    "NoAddress",
    "Pick",
    "Picker",
    "Refused",
    "Registration",
    "State",
    "Unreachable",
]
