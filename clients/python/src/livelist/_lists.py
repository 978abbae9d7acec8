"""An app's list, as messages build it and as a file keeps it."""

import json
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from ._route import log
from .v1.registry_pb2 import WatchGroupRequest, WatchGroupResponse

DEFAULT_WEIGHT = 100


@dataclass(frozen=True)
class List:
    epoch: str = ""
    revision: int = 0
    weights: dict[str, int] = field(default_factory=dict)

    def after(self, message: WatchGroupResponse) -> "List":
        revision, weights = self.revision, self.weights
        for whole in message.apps:
            revision, weights = whole.revision, dict.fromkeys(whole.addresses, DEFAULT_WEIGHT)
            weights.update((one.address, one.weight) for one in whole.endpoints)
        for delta in message.deltas:
            revision, weights = delta.revision, weights | dict.fromkeys(delta.added, DEFAULT_WEIGHT)
            weights.update((one.address, one.weight) for one in delta.endpoints)
            for address in delta.removed:
                weights.pop(address, None)
        return List(message.epoch or self.epoch, revision, weights)


class ListFile:
    """The last list known. It names its query, so that no other picker takes it for its own."""

    def __init__(self, path: Path, watch: WatchGroupRequest) -> None:
        self._path, self._app = path, watch.appname
        labels = {"selector": dict(watch.selector), "prefer": dict(watch.prefer)}
        self._query = {"group": watch.group, "appname": watch.appname, **labels}

    def load(self) -> List | None:
        try:
            saved = json.loads(self._path.read_bytes())
            if saved["query"] != self._query:
                raise ValueError("it is another query's")
            weights = saved["lists"].get(self._app, {})
            if not all(
                address and type(weight) is int and 0 < weight <= 10_000
                for address, weight in weights.items()
            ):
                raise ValueError("an address or a weight is wrong")
            request = WatchGroupRequest(
                last_epoch=saved["epoch"], last_revision=int(saved["revision"])
            )
            return List(request.last_epoch, request.last_revision, weights)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            log.warning("ignoring the last-known list in %s: %s", self._path, error)
            return None

    def save(self, new: List) -> None:
        saved = {
            "query": self._query,
            "epoch": new.epoch,
            "revision": str(new.revision),
            "lists": {self._app: new.weights},
        }
        try:
            with tempfile.TemporaryDirectory(dir=self._path.parent) as drafts:
                draft = Path(drafts, "list")
                draft.write_text(json.dumps(saved))
                os.replace(draft, self._path)
        except OSError as error:
            log.warning("cannot save the last-known list in %s: %s", self._path, error)
