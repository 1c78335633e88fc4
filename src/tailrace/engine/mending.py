"""Rewriting rows outside the flow of changes, for a repair."""

import msgspec
from msgspec.structs import replace

from tailrace.decode.batch import to_batch
from tailrace.decode.rows import Stamp
from tailrace.model.changes import Change, version
from tailrace.model.checkpoint import Checkpoint
from tailrace.replica.replica import Replica

_MAX_JSON_BYTES = 8 * 2**20


class Mender:
    """A row keeps its version, so that a later change still outranks it, and is left alone if it has changed."""

    def __init__(self, replica: Replica, checkpoint: Checkpoint) -> None:
        self.mended = 0
        self._replica = replica
        self._checkpoint = checkpoint
        self._changes: dict[bytes, Change] = {}
        self._seen: dict[bytes, Stamp] = {}
        self._bytes = 0

    def mend(self, digest: bytes, seen: Stamp | None, change: Change) -> None:
        """`seen` is the row as it was before the change's item was read."""
        self._changes[digest] = replace(change, version=seen.version if seen else version(self._checkpoint.generation))
        if seen:
            self._seen[digest] = seen
        self._bytes += len(msgspec.json.encode(change.item))
        if self._bytes > _MAX_JSON_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._changes:
            batch = to_batch(list(self._changes.values()), self._checkpoint, list(self._changes))
            self.mended += self._replica.repair(batch, self._seen)
            self._changes, self._seen, self._bytes = {}, {}, 0
