"""A table's rules, applied to each change as it is read. Nothing after this step sees a plain value."""

from collections.abc import Iterable

from msgspec.structs import replace

from tailrace.decode.findings import judged, judged_late, wrong_units
from tailrace.decode.masks import Mask
from tailrace.decode.sample import met_by, numbers_in, sample_of
from tailrace.model.changes import Change
from tailrace.model.checkpoint import Checkpoint, Doubts
from tailrace.model.consequences import require_allowed
from tailrace.model.keys import identities
from tailrace.model.rules import REST, Rules
from tailrace.model.types import rounded
from tailrace.model.values import Item

MAX_WITHHELD = 100


class Transform:
    def __init__(self, checkpoint: Checkpoint, secret: bytes, familiar: frozenset[str] | None = None) -> None:
        """`familiar` names the attributes that were checked for copies of masked values. Any other is checked here."""
        self.new_attributes: set[str] = set()
        self._familiar = familiar if checkpoint.rules.masked else None
        self.withheld: set[str] = set()
        """The first new attributes that were not let in."""
        self.doubts = checkpoint.doubts or Doubts()
        self._whole_entities = checkpoint.whole_entities
        self._rules = rules = checkpoint.rules
        self._key = checkpoint.key
        self._is_idle = replace(rules, reveal=(), optional=()) == Rules()
        self._admitted = checkpoint.admitted
        self._hashed_key = checkpoint.key if rules.hashed_part(checkpoint.key) else None
        self._mask = Mask(rules.block, rules.hash, secret)
        self._secret = secret
        self._masks: dict[tuple[str, ...], Mask] = {(): self._mask}
        self.unseen = {*rules.types, *rules.rename, *([rules.split.by] if rules.split else [])}
        """What the other rules name and no item has had, which suggests a typing mistake."""

    def all(self, changes: Iterable[Change]) -> Iterable[Change]:
        if self.doubts != Doubts() or self._familiar is not None:
            changes = list(changes)
            self._judge(items := [change.item for change in changes])
            self._judge_new_attributes(items)
        return changes if self._is_idle else map(self._one, changes)

    def _judge(self, items: list[Item]) -> None:
        """Until a rule has met a value, the items that arrive are its sample."""
        doubts, rules = self.doubts, self._rules
        pins = tuple(name for name in doubts.pins if not any(name in item and item[name].S for item in items))
        self.doubts = replace(doubts, pins=pins)
        has_numbers = any(numbers_in(items, name) for name in doubts.units)
        if not (doubts.unmet or has_numbers or met_by(items, doubts.unchecked)):
            return
        sample = sample_of(items, rules, self._key, doubts.unchecked)
        elsewhere = {*doubts.unchecked} - {*doubts.unmet}
        require_allowed(judged(doubts.unchecked, rules, self._key, sample, doubts.unmet, elsewhere))
        require_allowed(wrong_units(doubts.units, rules, sample))
        unchecked = tuple(rule for rule in doubts.unchecked if rule not in sample.met)
        units = tuple(name for name in doubts.units if name not in sample.units)
        self.doubts = self.doubts.shared_with(Doubts(unchecked, unchecked, units, units))

    def _judge_new_attributes(self, items: list[Item]) -> None:
        if self._familiar is None:
            return
        self.new_attributes = new = set().union(*items) - self._familiar
        if new := new if self._admitted is None else new & self._admitted:
            sample = sample_of(items, self._rules, self._key, self._rules.masked, is_fair=False)
            require_allowed(judged_late(new, self._rules, self._key, sample))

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
