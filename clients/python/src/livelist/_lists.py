"""An app's list, as messages build it and as a file keeps it."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType

from . import _arguments
from ._loop import log
from .v1 import registry_pb2
from .v1.registry_pb2 import WatchGroupRequest, WatchGroupResponse

DEFAULT_WEIGHT = 100
EPOCH_BYTES = 64
_NO_LABELS: Mapping[str, str] = MappingProxyType({})


@dataclass(frozen=True)
class Endpoint:
    """An address, with all that its list says of it."""

    address: str
    weight: int = DEFAULT_WEIGHT
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)


def checked(endpoint: Endpoint) -> Endpoint:
    """Its labels become read-only, since all picks of it share them."""
    if not endpoint.address or not isinstance(endpoint.address, str):
        raise ValueError(f"address must be as 10.0.0.7:9999, not {endpoint.address!r}")
    weight = _arguments.whole_number("weight", endpoint.weight, 10_000)
    labels = _arguments.labels("labels", endpoint.labels)
    return Endpoint(endpoint.address, weight, MappingProxyType(labels))


def _endpoints(
    addresses: Iterable[str], details: Iterable[registry_pb2.Endpoint]
) -> dict[str, Endpoint]:
    endpoints = {address: Endpoint(address, labels=_NO_LABELS) for address in addresses}
    for one in details:
        endpoints[one.address] = Endpoint(
            one.address, one.weight, MappingProxyType(dict(one.labels))
        )
    return endpoints


@dataclass(frozen=True)
class List:
    epoch: str = ""
    revision: int = 0
    endpoints: dict[str, Endpoint] = field(default_factory=dict)

    def after(self, message: WatchGroupResponse) -> "List":
        revision = self.revision
        endpoints = self.endpoints
        for whole in message.apps:
            revision = whole.revision
            endpoints = _endpoints(whole.addresses, whole.endpoints)
        for delta in message.deltas:
            revision = delta.revision
            endpoints = endpoints | _endpoints(delta.added, delta.endpoints)
            for address in delta.removed:
                endpoints.pop(address, None)
        return List(message.epoch or self.epoch, revision, endpoints)


class ListFile:
    """The last list known. It names its query, so that no other picker takes it for its own."""

    def __init__(self, path: Path, watch: WatchGroupRequest) -> None:
        self._path = path
        self._app = watch.appname
        labels = {"selector": dict(watch.selector), "prefer": dict(watch.prefer)}
        self._query = {"group": watch.group, "appname": watch.appname, **labels}

    def load(self) -> List | None:
        try:
            saved = json.loads(self._path.read_bytes())
            if saved["query"] != self._query:
                raise ValueError("it is another query's")
            labels = saved.get("labels", {}).get(self._app, {})
            endpoints = {
                address: checked(Endpoint(address, weight, labels.get(address, {})))
                for address, weight in saved["lists"].get(self._app, {}).items()
            }
            if len(saved["epoch"].encode()) > EPOCH_BYTES:
                raise ValueError("its epoch is too long")
            request = WatchGroupRequest(
                last_epoch=saved["epoch"], last_revision=int(saved["revision"])
            )
            return List(request.last_epoch, request.last_revision, endpoints)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            log.warning("ignoring the last-known list in %s: %s", self._path, error)
            return None

    def save(self, new: List) -> None:
        endpoints = new.endpoints.values()
        saved = {
            "query": self._query,
            "epoch": new.epoch,
            "revision": str(new.revision),
            "lists": {self._app: {one.address: one.weight for one in endpoints}},
            "labels": {
                self._app: {one.address: dict(one.labels) for one in endpoints if one.labels}
            },
        }
        try:
            with tempfile.TemporaryDirectory(dir=self._path.parent) as drafts:
                draft = Path(drafts, "list")
                draft.write_text(json.dumps(saved))
                os.replace(draft, self._path)
        except OSError as error:
            log.warning("cannot save the last-known list in %s: %s", self._path, error)
