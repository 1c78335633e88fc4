"""What a worker does with the items that it has read for `verify`."""

from dataclasses import dataclass

import msgspec

from tailrace.decode.transform import Transform
from tailrace.engine.ledger import SourceEntry
from tailrace.model.changes import Change, Changes
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.erasures import Erasures
from tailrace.model.fingerprints import fingerprint
from tailrace.model.keys import identities, key_digest, key_of


@dataclass(frozen=True)
class Fingerprinter:
    checkpoint: Checkpoint
    transform: Transform
    erasures: Erasures
    is_scan: bool
    """A Scan yields each key once, so it needs no versions."""
    keeps_items: bool
    """For repairs from a source that cannot be asked again."""

    def __call__(self, changes: Changes) -> list[SourceEntry]:
        return list(map(self._entry, changes))

    def of(self, change: Change) -> bytes:
        """Of a change that is already under the rules."""
        checkpoint = self.checkpoint
        return fingerprint(change.item, checkpoint.key, checkpoint.mode, checkpoint.rules.types, change.entity)

    def _entry(self, read: Change) -> SourceEntry:
        (change,) = self.transform.all([read])
        key = self.checkpoint.key
        digest = key_digest(change.item, key)
        is_gone = change.deleted
        if read.time <= self.erasures.latest:
            is_gone |= self.erasures.covers(read.time, [digest, *identities(read.item, key)])
        return SourceEntry(
            digest,
            "" if self.is_scan else change.version,
            None if is_gone else self.of(change),
            msgspec.json.encode((read.item if self.keeps_items else key_of(read.item, key), read.time)),
        )
