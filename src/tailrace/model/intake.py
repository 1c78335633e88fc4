"""A table's rules, applied to each change as it is read. Nothing after this step sees a plain value."""

from collections.abc import Iterable

from msgspec.structs import replace

from tailrace.model.changes import Change
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.keys import key_digest
from tailrace.model.masking import Mask
from tailrace.model.paths import is_within
from tailrace.model.rules import REST, Rules

MAX_WITHHELD = 100


class Intake:
    def __init__(self, checkpoint: Checkpoint, secret: bytes) -> None:
        self.withheld: set[str] = set()
        """The first new attributes that were not let in."""
        self._rules = rules = checkpoint.rules
        self._is_idle = rules == Rules()
        self._admitted = checkpoint.admitted
        self._hashed_key = checkpoint.key if rules.hashed_part(checkpoint.key) else None
        self._mask = Mask(rules.block, rules.hash, secret)
        self._secret = secret
        self._masks: dict[tuple[str, ...], Mask] = {(): self._mask}
        self._unseen = {*rules.types, *rules.rename, *([rules.split.by] if rules.split else [])}

    @property
    def unseen(self) -> set[str]:
        """What the rules name and no item has had, which suggests a typing mistake."""
        return self._unseen | self._mask.unused

    def all(self, changes: Iterable[Change]) -> Iterable[Change]:
        return changes if self._is_idle else map(self.one, changes)

    def one(self, change: Change) -> Change:
        item, rules = change.item, self._rules
        if self._unseen:
            self._unseen.difference_update(item)
        if self._mask:
            item = self._mask_after(change.hashed).apply(item)
        if self._admitted is not None and not self._admitted.issuperset(item):
            if len(self.withheld) < MAX_WITHHELD:
                self.withheld.update(item.keys() - self._admitted)
            item = {name: value for name, value in item.items() if name in self._admitted}
        return replace(
            change,
            item=item,
            deleted=change.deleted and not (change.expired and rules.keep_expired),
            entity=rules.split.entity_of(change.item) if rules.split else REST,
            plain_digest=key_digest(change.item, self._hashed_key) if self._hashed_key else None,
        )

    def _mask_after(self, hashed: tuple[str, ...]) -> Mask:
        """A hash must not be hashed again."""
        if hashed not in self._masks:
            remaining = [path for path in self._rules.hash if not any(is_within(path, done) for done in hashed)]
            self._masks[hashed] = Mask(self._rules.block, remaining, self._secret)
        return self._masks[hashed]
