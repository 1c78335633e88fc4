"""What a worker does with the changes that it has read: apply the table's rules, and build columns."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass

from msgspec.structs import replace

from tailrace.decode.batch import Batch, to_batch
from tailrace.decode.transform import MAX_WITHHELD, Transform
from tailrace.destinations.staging import StagedFile, Stager
from tailrace.gate import Gate
from tailrace.model.changes import Changes
from tailrace.model.checkpoint import Checkpoint, Doubts
from tailrace.model.consequences import Voice

log = logging.getLogger(__name__)

FEW_CHANGES = 100

_MOST_FAMILIAR = 5000  # beyond that the names are data, and each is judged as it comes

# Threads that shape side by side gain nothing, and a commit would wait for the interpreter behind each of them.
_turns = Gate()


@dataclass(frozen=True)
class Shaped:
    rows: Batch | StagedFile
    withheld: set[str]
    """New attributes that were not let in."""
    unseen: set[str]
    """What the rules other than masks name and none of these items has."""
    doubts: Doubts
    """What these items have left of the checkpoint's."""
    new_attributes: set[str]

    def __len__(self) -> int:
        return len(self.rows)


class Shaper:
    """It travels with every read, so it holds little."""

    def __init__(self, checkpoint: Checkpoint, secret: bytes, voice: Voice, familiar: frozenset[str]) -> None:
        self._familiar = familiar if checkpoint.rules.masked else frozenset()
        self._checkpoint = replace(checkpoint, loads=(), stream=None)
        self._secret = secret
        self._voice = voice
        self.stager: Stager | None = None

    @property
    def doubts(self) -> Doubts:
        return self._checkpoint.doubts or Doubts()

    def note(self, shaped: Shaped) -> None:
        """A rule that has met a value needs no more watching, and nor does an attribute that was judged."""
        if shaped.new_attributes and len(self._familiar) < _MOST_FAMILIAR:
            self._familiar |= shaped.new_attributes
        if shaped.doubts != self.doubts:
            self._checkpoint = replace(self._checkpoint, doubts=self.doubts.shared_with(shaped.doubts))

    def __call__(self, changes: Changes) -> Shaped:
        transform = Transform(self._checkpoint, self._secret, self._voice, self._familiar)
        batch = self._shape(changes, transform)
        rows = self.stager.stage(batch) if self.stager else batch
        return Shaped(rows, transform.withheld, transform.unseen, transform.doubts, transform.new_attributes)

    def batch(self, changes: Changes) -> Batch:
        return self._shape(changes, Transform(self._checkpoint, self._secret, self._voice))

    def _shape(self, changes: Changes, transform: Transform) -> Batch:
        with _turns if len(changes) > FEW_CHANGES else nullcontext():
            return to_batch(transform.all(changes), self._checkpoint)


class Remarks:
    """What the user should hear of how the rules meet the items."""

    def __init__(self) -> None:
        self._withheld: set[str] = set()
        self._unseen: set[str] | None = None

    def note(self, shaped: Shaped) -> None:
        self._unseen = shaped.unseen if self._unseen is None else self._unseen & shaped.unseen
        for attribute in sorted(shaped.withheld - self._withheld)[: MAX_WITHHELD - len(self._withheld)]:
            self._withheld.add(attribute)
            message = "The new attribute %r is not synced. To let it in, add it to `attributes`."
            log.warning(message, attribute, extra={"topic": "schema_change"})

    def warn_of_unseen(self) -> None:
        """Once every item has been read."""
        if self._unseen:
            log.warning("The rules name what no item has: %s. Check the spelling.", ", ".join(sorted(self._unseen)))
