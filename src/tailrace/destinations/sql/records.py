"""The masks of each source, kept apart from the checkpoints so that they outlive the tables."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from tailrace.destinations.sql.finding import surviving
from tailrace.destinations.sql.state import CHECKPOINTS, MASKS, StateTables
from tailrace.destinations.sql.transaction import Transaction
from tailrace.errors import TailraceError
from tailrace.model.inventory import MaskRecord, Sibling, may_hold
from tailrace.model.paths import within_any
from tailrace.model.revision import added_masks
from tailrace.model.rules import Rules

_CHECK = '"secret_check":"'
_CHECK_AT = f"POSITION('{_CHECK}' IN checkpoint)"


class Records:
    def __init__(self, sql: Transaction) -> None:
        self._sql = sql
        self._states = StateTables(sql)
        self._table = sql.qualified(MASKS)

    def save(self, record: MaskRecord) -> None:
        sql, names = self._sql, (record.table, record.source)
        sql.query(f"DELETE FROM {self._table} WHERE table_name = $1 AND source = $2", *names)
        if not record.is_purged:  # the name now holds this source's hashes only
            sql.query(f"UPDATE {self._table} SET secret_check = NULL WHERE table_name = $1", record.table)
        for part, piece in enumerate(self._states.pieces(msgspec.json.encode(record).decode())):
            sql.query(f"INSERT INTO {self._table} VALUES ($1, $2, $3, {part}, $4)", *names, record.secret_check, piece)

    def complete(self) -> None:
        """Format 1 kept no records."""
        for record in self._unrecorded():
            self.save(record)

    def note_drops(self, records: list[MaskRecord], rules: Rules) -> bool:
        """Whether a table that held plain what `rules` mask has been dropped since this was last asked."""
        dropped = [
            record
            for record in records
            if not record.is_purged and added_masks(record.rules, rules).masked and not self._sql.columns(record.table)
        ]
        for record in dropped:
            self.save(replace(record, is_purged=True))
        return bool(dropped)

    def alert_siblings(self, record: MaskRecord, records: list[MaskRecord]) -> None:
        """A table that does not hold a masked attribute yet must not begin to. One that does is named instead."""
        for sibling in list(self.siblings(record.source, record.table, records)):
            lacking = [
                rule
                for rule in record.rules.masked
                if not within_any(rule, sibling.rules.masked + sibling.rules.reveal)
            ]
            if any(not any(may_hold(table, rule) for table in sibling.tables) for rule in lacking):
                self._sql.lock(sibling.table)
                if state := self._states.load(sibling.table):
                    self._states.save(sibling.table, replace(state, catalog=replace(state.catalog, must_reopen=True)))

    def of(self, source: str, table: str) -> list[MaskRecord]:
        """Those of the source, and those of the table's name."""
        texts: dict[tuple[str, str], str] = defaultdict(str)
        if self._sql.columns(MASKS):
            select = f"SELECT table_name, source, record FROM {self._table} WHERE source = $1 OR table_name = $2"
            for *names, piece in self._sql.query(f"{select} ORDER BY table_name, source, part", source, table):
                texts[names[0], names[1]] += piece
        try:
            records = [msgspec.json.decode(text, type=MaskRecord) for text in texts.values()]
        except msgspec.DecodeError as error:
            raise TailraceError(f"The masks of {source} in {MASKS} are damaged: {error}. Restore them.") from None
        mention = msgspec.json.encode(source).decode()
        unrecorded = self._unrecorded("(table_name = $1 OR POSITION($2 IN checkpoint) > 0)", table, mention)
        return records + [each for each in unrecorded if each.source == source or each.table == table]

    def siblings(self, source: str, table: str, records: list[MaskRecord]) -> Iterator[Sibling]:
        for name in sorted({record.table for record in records} - {table}):
            state = surviving(self._sql, self._states.load(name))
            if state and state.checkpoint and state.checkpoint.source == source and state.catalog.tables:
                yield Sibling(name, state.checkpoint.rules, state.catalog.tables)

    def secrets(self, but: str) -> dict[str, str]:
        """By its check, a table that holds hashes under each secret."""
        hashed = self._from_unrecorded(
            f"SUBSTRING(checkpoint, {_CHECK_AT} + {len(_CHECK)}, 16), table_name", f"{_CHECK_AT} > 0"
        )
        if self._sql.columns(MASKS):
            select = f"SELECT secret_check, table_name FROM {self._table} WHERE secret_check IS NOT NULL AND part = 0"
            hashed += self._sql.query(f"{select} ORDER BY table_name")
        found: dict[str, str] = {}
        for check, table in hashed:
            if check and check not in found and table != but and self._sql.columns(table):
                found[check] = table
        return found

    def _unrecorded(self, condition: str = "TRUE", *parameters: str) -> list[MaskRecord]:
        states = {
            name: self._states.load(name) for (name,) in self._from_unrecorded("table_name", condition, *parameters)
        }
        return [MaskRecord.of(name, state.checkpoint) for name, state in states.items() if state and state.checkpoint]

    def _from_unrecorded(self, columns: str, condition: str, *parameters: str) -> list[tuple[Any, ...]]:
        """The database sifts them, since each of a thousand tables would otherwise load every other."""
        if not self._sql.columns(CHECKPOINTS):
            return []
        if self._sql.columns(MASKS):
            condition += f" AND table_name NOT IN (SELECT table_name FROM {self._table})"
        select = f"SELECT {columns} FROM {self._sql.qualified(CHECKPOINTS)} WHERE part = 0 AND checkpoint IS NOT NULL"
        return self._sql.query(f"{select} AND {condition}", *parameters)
