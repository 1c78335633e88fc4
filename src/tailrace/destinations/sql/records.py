"""The masks of each source, kept apart from the checkpoints so that they outlive the tables."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from tailrace.destinations.sql.finding import surviving
from tailrace.destinations.sql.state import CHECKPOINTS, MASKS, StateTables
from tailrace.destinations.sql.transaction import Transaction
from tailrace.errors import TailraceError
from tailrace.model.inventory import MaskRecord, Sibling
from tailrace.model.revision import added_masks
from tailrace.model.rules import Rules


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
            self.save(msgspec.structs.replace(record, is_purged=True))
        return bool(dropped)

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
        return records + [each for each in self._unrecorded() if each.source == source or each.table == table]

    def siblings(self, source: str, table: str, records: list[MaskRecord]) -> Iterator[Sibling]:
        for name in sorted({record.table for record in records} - {table}):
            state = surviving(self._sql, self._states.load(name))
            if state and state.checkpoint and state.checkpoint.source == source and state.catalog.tables:
                yield Sibling(name, state.checkpoint.rules, state.catalog.tables)

    def secrets(self, but: str) -> dict[str, str]:
        """By its check, a table that holds hashes under each secret."""
        hashed = [(each.secret_check, each.table) for each in self._unrecorded()]
        if self._sql.columns(MASKS):
            select = f"SELECT secret_check, table_name FROM {self._table} WHERE secret_check IS NOT NULL AND part = 0"
            hashed += self._sql.query(f"{select} ORDER BY table_name")
        found: dict[str, str] = {}
        for check, table in hashed:
            if check and check not in found and table != but and self._sql.columns(table):
                found[check] = table
        return found

    def _unrecorded(self) -> list[MaskRecord]:
        if not self._sql.columns(CHECKPOINTS):
            return []
        select = f"SELECT table_name FROM {self._sql.qualified(CHECKPOINTS)} WHERE part = 0 AND checkpoint IS NOT NULL"
        if self._sql.columns(MASKS):
            select += f" AND table_name NOT IN (SELECT table_name FROM {self._table})"
        states = {name: self._states.load(name) for (name,) in self._sql.query(select)}
        return [MaskRecord.of(name, state.checkpoint) for name, state in states.items() if state and state.checkpoint]
