"""What a change of rules means for the rows that are stored. Some need the source, and the others only themselves."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from msgspec import Raw, json
from msgspec.structs import replace

from tailrace.model.changes import Change, version
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.layout import Layout
from tailrace.model.masking import Mask, looks_hashed
from tailrace.model.paths import named_by_any, within_any
from tailrace.model.pins import TIME_KINDS, rounded
from tailrace.model.rules import Rules, TypeChange
from tailrace.model.sample import texts_under
from tailrace.model.secret import SECRET_VARIABLE
from tailrace.model.stored import StoredRow
from tailrace.model.types import Kind, Shape
from tailrace.model.values import Item, Value


def reason_to_resync(checkpoint: Checkpoint, rules: Rules, secret_check: str | None) -> str | None:
    """Why the stored rows cannot come to follow `rules` without a new snapshot."""
    old = checkpoint.rules
    # A mask that never met a value has hidden nothing.
    blocked, hashed = (
        [path for path in paths if path not in (checkpoint.unmet or ())] for paths in (old.block, old.hash)
    )
    still_hashed = _outside(hashed, rules.block)
    times = {attribute for attribute, shape in old.types.items() if shape.kind in TIME_KINDS or shape.rounds}
    times -= set(checkpoint.doubts.pins if checkpoint.doubts else ())
    withheld = set(rules.attributes) - checkpoint.admitted if checkpoint.admitted is not None else set()
    key = checkpoint.key
    rekeys = set(rules.hashed_part(key)) - set(old.hashed_part(key))
    secret_differs = still_hashed and secret_check != checkpoint.secret_check
    reasons = [
        *(f"{path} is no longer blocked" for path in _outside(blocked, rules.block)),
        *(f"{path} is no longer hashed by itself" for path in still_hashed if not named_by_any(path, rules.hash)),
        *(
            f"{name} is no longer pinned as it was"
            for name in times
            if not _keeps_pin(old.types[name], rules.types.get(name))
        ),
        *(f"{name} has not been synced so far" for name in sorted(withheld)),
    ]
    conditions = {
        f"{SECRET_VARIABLE} is not the secret that its hashes were made with": secret_differs,
        "it has no history yet": rules.history and not old.history,
        "it is split otherwise": rules.split != old.split,
        "new attributes have been kept out of it": rules.allow_new_attributes and checkpoint.admitted is not None,
        "its key is pinned as a time, and cannot be hashed from that": rekeys and times.intersection(key),
    }
    return next(iter(reasons + [reason for reason, holds in conditions.items() if holds]), None)


def added_masks(before: Rules, after: Rules) -> Rules:
    """Those that rows stored under `before` are still to be scrubbed by."""
    hashed = [path for path in _outside(after.hash, before.block) if not named_by_any(path, before.hash)]
    return Rules(block=tuple(_outside(after.block, before.block)), hash=tuple(hashed))


def former_hashes(checkpoint: Checkpoint, rules: Rules) -> dict[str, int]:
    """For the checkpoint, once it follows `rules`."""
    lifted = dict.fromkeys(checkpoint.rules.hash, checkpoint.generation) | checkpoint.former_hashes
    return {path: generation for path, generation in lifted.items() if not within_any(path, rules.masked)}


class Revision:
    def __init__(self, old: Checkpoint, new: Checkpoint, secret: bytes) -> None:
        self.old = old
        self.new = new
        before, after = old.rules, new.rules
        self._secret = secret
        self._added = added_masks(before, after)
        self._masks: dict[tuple[str, ...], Mask] = {}
        self._mask = self._mask_after(())
        self._hashlike: set[str] = set()
        self._repinned = {name for name, _ in before.types.items() ^ after.types.items()}

    @property
    def scrubs(self) -> bool:
        return bool(self._mask)

    @property
    def repins(self) -> bool:
        return bool(self._repinned)

    @property
    def may_meet_hashes(self) -> bool:
        """Whether some rows may hold hashes from before a reveal. Then it must `survey` the rows first."""
        return bool(self._added.hash and self.old.former_hashes)

    def survey(self, row: StoredRow) -> None:
        """Notes which attributes have plain values that look like hashes, such as tokens."""
        for path, generation in self.old.former_hashes.items():
            is_plain = row.stamp.version >= version(generation) and not _may_be_flagged(row)
            if is_plain and any(map(looks_hashed, texts_under(path, row.item()))):
                self._hashlike.add(path)

    @cached_property
    def changes_keys(self) -> bool:
        return any(map(self._mask.hashes, self.new.key))

    @property
    def orphans_keys(self) -> bool:
        """Whether digests that were made of hashed keys no longer match their items."""
        before, after = ({*each.rules.hashed_part(each.key)} for each in (self.old, self.new))
        return bool(before) and (not before <= after or self.old.secret_check != self.new.secret_check)

    def touches(self, layout: Layout) -> bool:
        return self.scrubs or not self._repinned.isdisjoint(layout.columns)

    def is_unsettled(self, attribute: str, layout: Layout) -> bool:
        """Whether its column's type is still to follow from its values."""
        return attribute not in layout.columns or attribute in self._repinned or self._mask.hashes(attribute)

    def starting_layout(self, layout: Layout) -> Layout:
        """Without blocked columns, and with others as if they had held nothing yet."""
        columns = {}
        for attribute, column in layout.columns.items():
            if self.is_unsettled(attribute, layout):
                column = replace(column, shape=self.new.rules.types.get(attribute, Shape()))
            if not self._mask.blocks(attribute):
                columns[attribute] = column
        return replace(layout, columns=columns)

    def keeps(self, row: StoredRow) -> bool:
        """The row of an erased item has no key that could be hashed."""
        return not self.changes_keys or row.attributes.keys() >= set(self.new.key)

    def change_for(self, row: StoredRow) -> Change:
        still_hashed = tuple(
            path
            for path, generation in self.old.former_hashes.items()
            if row.stamp.version < version(generation) or (_may_be_flagged(row) and path not in self._hashlike)
        )
        item = self._mask_after(still_hashed).apply(row.item() | self._misfits(row))
        item = rounded(item, self.new.rules.types)
        return Change(item, row.stamp.version, row.deleted, expired=row.expired, entity=row.table.entity)

    def _mask_after(self, hashed: tuple[str, ...]) -> Mask:
        if hashed not in self._masks:
            self._masks[hashed] = Mask(self._added.block, self._added.hash, self._secret, self.old.rules.hash + hashed)
        return self._masks[hashed]

    def _misfits(self, row: StoredRow) -> Item:
        """JSON spells text and binary alike. What was rescued from a column of the one is the other."""
        misfits: Item = {}
        rescues = self.old.rules.on_type_change is TypeChange.RESCUE
        if row.packed or not (rescues or self.old.rules.types):
            return misfits
        for attribute, column in row.table.layout.columns.items():
            kind, cell = column.shape.kind, row.attributes.get(attribute)
            has_misfits = kind in (Kind.TEXT, Kind.BINARY) and (rescues or column.shape.pin)
            if has_misfits and isinstance(cell, Raw) and bytes(cell).startswith(b'"'):
                misfits[attribute] = _of_other_kind(json.decode(cell), kind)
        return misfits


def _keeps_pin(old: Shape, new: Shape | None) -> bool:
    """Rounding can begin without the source, since what did not fit was rescued."""
    return new in (old, replace(old, rounds=True))


def _may_be_flagged(row: StoredRow) -> bool:
    """A delete without values gives a row a new version, so that does not tell how old its values are."""
    return (row.deleted or row.expired) and not row.table.layout.history


def _of_other_kind(text: str, kind: Kind) -> Value:
    with suppress(ValueError):
        if kind is Kind.TEXT and b64encode(binary := b64decode(text)).decode() == text:
            return Value(B=binary)
    return Value(S=text)


def _outside(paths: Iterable[str], outer: tuple[str, ...]) -> list[str]:
    return [path for path in paths if not within_any(path, outer)]
