"""A table's rules, applied to each change as it is read. Nothing after this step sees a plain value."""

from collections.abc import Iterable

from msgspec.structs import replace

from tailrace.model.changes import Change
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.consequences import Voice, require_allowed
from tailrace.model.judging import judged, wrong_units
from tailrace.model.keys import identities
from tailrace.model.masking import Mask
from tailrace.model.pins import rounded
from tailrace.model.rules import REST, Rules
from tailrace.model.sample import sample_of

MAX_WITHHELD = 100


class Intake:
    def __init__(self, checkpoint: Checkpoint, secret: bytes, voice: Voice = Voice.FLAGS) -> None:
        self.withheld: set[str] = set()
        """The first new attributes that were not let in."""
        self.unmet = checkpoint.unmet or ()
        """The masks that have met no value yet."""
        self.unproven_pins = checkpoint.unproven_pins
        self._whole_entities = checkpoint.whole_entities
        self._rules = rules = checkpoint.rules
        self._key = checkpoint.key
        self._voice = voice
        self._is_idle = replace(rules, reveal=(), optional=()) == Rules()
        self._admitted = checkpoint.admitted
        self._hashed_key = checkpoint.key if rules.hashed_part(checkpoint.key) else None
        self._mask = Mask(rules.block, rules.hash, secret)
        self._secret = secret
        self._masks: dict[tuple[str, ...], Mask] = {(): self._mask}
        self.unseen = {*rules.types, *rules.rename, *([rules.split.by] if rules.split else [])}
        """What the other rules name and no item has had, which suggests a typing mistake."""

    def all(self, changes: Iterable[Change]) -> Iterable[Change]:
        if self.unmet or self.unproven_pins:
            changes = list(changes)
            self._judge(changes)
        return changes if self._is_idle else map(self._one, changes)

    def _judge(self, changes: list[Change]) -> None:
        """Until a rule has met a value, every item that arrives is its sample."""
        sample = sample_of([change.item for change in changes], self._rules, self._key, self.unmet)
        require_allowed(judged(self.unmet, self._rules, self._key, sample, self._voice, accepted=self.unmet))
        require_allowed(wrong_units(self.unproven_pins, self._rules, sample))
        self.unproven_pins = tuple(name for name in self.unproven_pins if name not in sample.units)
        self.unmet = tuple(rule for rule in self.unmet if rule not in sample.met)

    def _one(self, change: Change) -> Change:
        item, rules = change.item, self._rules
        if self.unseen:
            self.unseen.difference_update(item)
        if self._mask:
            item = self._mask_after(change.hashed).apply(item)
        if self._admitted is not None and not self._admitted.issuperset(item):
            if len(self.withheld) < MAX_WITHHELD:
                self.withheld.update(item.keys() - self._admitted)
            item = {name: value for name, value in item.items() if name in self._admitted}
        return replace(
            change,
            item=rounded(item, rules.types) if rules.types else item,
            deleted=change.deleted and not (change.expired and rules.keep_expired),
            entity=rules.split.entity_of(change.item, self._whole_entities) if rules.split else REST,
            plain_digests=b"".join(identities(change.item, self._hashed_key)) if self._hashed_key else None,
        )

    def _mask_after(self, hashed: tuple[str, ...]) -> Mask:
        """A hash must not be hashed again."""
        if hashed not in self._masks:
            self._masks[hashed] = Mask(self._rules.block, self._rules.hash, self._secret, done=hashed)
        return self._masks[hashed]
