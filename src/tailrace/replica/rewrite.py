"""Rewriting stored rows from their own values, when the rules or the mode change."""

from base64 import b64decode, b64encode
from contextlib import suppress
from functools import cached_property

from msgspec import Raw, json
from msgspec.structs import replace

from tailrace.decode.masks import Mask, looks_hashed
from tailrace.decode.rows import StoredRow
from tailrace.decode.sample import texts_under
from tailrace.model.changes import Change, version
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.layout import Layout
from tailrace.model.revision import added_masks
from tailrace.model.rules import TypeChange
from tailrace.model.types import ColumnType, Kind, rounded
from tailrace.model.values import Item, Value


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
                column = replace(column, type=self.new.rules.types.get(attribute, ColumnType()))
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
            kind, cell = column.type.kind, row.attributes.get(attribute)
            has_misfits = kind in (Kind.TEXT, Kind.BINARY) and (rescues or column.type.pin)
            if has_misfits and isinstance(cell, Raw) and bytes(cell).startswith(b'"'):
                misfits[attribute] = _of_other_kind(json.decode(cell), kind)
        return misfits


def _may_be_flagged(row: StoredRow) -> bool:
    """A delete without values gives a row a new version, so that does not tell how old its values are."""
    return (row.deleted or row.expired) and not row.table.layout.history


def _of_other_kind(text: str, kind: Kind) -> Value:
    with suppress(ValueError):
        if kind is Kind.TEXT and b64encode(binary := b64decode(text)).decode() == text:
            return Value(B=binary)
    return Value(S=text)
