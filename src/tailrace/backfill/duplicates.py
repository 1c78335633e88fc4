"""Guards against duplicate rows that the ledger alone cannot prevent."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tailrace.backfill import consequences
from tailrace.backfill.database import Database, TableName, listed
from tailrace.backfill.ledger import EARLIER, PREDECESSORS, EntryKind, LoadLedger, TableRelation
from tailrace.backfill.loader import Loader
from tailrace.backfill.settings import BackfillSettings
from tailrace.clients.sql import quoted
from tailrace.model.consequences import Consequence

STAGED = "_tailrace__backfill"

_RANK = "_tailrace__rank"


@dataclass
class Classification:
    """The files that it does not name are to be loaded."""

    delivered: set[str]
    assumed: set[str] = field(default_factory=set)
    ambiguous: list[tuple[Consequence, set[str]]] = field(default_factory=list)
    possibly_delivered: set[str] = field(default_factory=set)
    """These are in doubt one by one, so they stop no others."""
    is_answered: bool = False
    """Some were in doubt, and --reload has them loaded."""


@dataclass
class DuplicateCheck:
    """Finds out whether the table holds the rows of files that the ledger lacks. If it cannot, the user must say."""

    settings: BackfillSettings
    database: Database
    ledger: LoadLedger
    loader: Loader

    def classify(self, urls: Sequence[str], unfailed: Collection[str]) -> Classification:
        """`unfailed` are the files of manifests that Firehose has delivered."""
        settings, ledger = self.settings, self.ledger
        if settings.reload and settings.dedupe_key:
            return Classification(set())
        preceded = self._got_by(PREDECESSORS, urls)
        logged = [url for url in urls if url not in preceded]  # the load logs know tables only by name
        delivered = self.loader.delivered(logged, ledger.empty_at)
        earlier = self._got_by(EARLIER, urls) - delivered
        kin = self._got_by([TableRelation.KIN], urls)
        if kin and self._is_only_ours:
            kin = set()
        shared = (self._got_by([TableRelation.OTHER], urls) | kin) - delivered - earlier
        sent = set(urls).intersection(unfailed) - delivered - earlier - shared
        if sent and self._is_only_ours:
            sent = set()
        if settings.dedupe_key and (earlier or shared or sent) and not self.has_null_keys:
            # No row can double. But those that a table was emptied of, or began without, may be gone on purpose.
            earlier, shared, sent = (
                earlier if ledger.empty_at else self._got_by([TableRelation.FORMER], urls),
                set(),
                set(),
            )
        possible = set() if settings.dedupe_key else self.loader.possibly_delivered(logged, ledger.empty_at)
        if settings.reload:
            return Classification(delivered, is_answered=bool(earlier or shared or sent or possible))
        if settings.assume_loaded:
            return Classification(delivered, assumed=earlier | shared | sent | possible)
        table, ambiguous = settings.table, []
        if earlier:
            consequence = consequences.earlier_table(
                table, earlier, ledger.was_empty, began_empty=bool(ledger.empty_at)
            )
            ambiguous.append((consequence, earlier))
        if shared:
            ambiguous.append((consequences.other_table(table, shared, is_kin=min(shared) in kin), shared))
        if sent:
            ambiguous.append((consequences.not_failed(table, sent), sent))
        return Classification(delivered, ambiguous=ambiguous, possibly_delivered=possible)

    @cached_property
    def has_null_keys(self) -> bool:
        table = self.settings.table
        select = Dedupe(table, self.settings.dedupe_key).null_key(table.sql)
        return not self.ledger.was_empty and bool(self.database.transact(lambda sql: sql.query(select)))

    @cached_property
    def _is_only_ours(self) -> bool:
        return self.ledger.accounts_for_all_rows()

    def _got_by(self, relations: Iterable[TableRelation], urls: Sequence[str]) -> set[str]:
        entries = self.database.transact(lambda sql: self.ledger.find_of(sql, relations, EntryKind.FILE, urls))
        return {entry.url for entry in entries}


@dataclass(frozen=True)
class Dedupe:
    """The SQL of --dedupe-key: rows go to a temporary table first, and from there only those whose key is new."""

    table: TableName
    key: tuple[str, ...]
    blank_padded: Collection[str] = ()
    """The columns whose trailing blanks a comparison would ignore."""

    def create(self, columns: tuple[str, ...]) -> str:
        return f"CREATE TEMP TABLE {STAGED} AS SELECT {listed(columns)} FROM {self.table.sql} WHERE 1 = 0"

    def new_rows(self, columns: tuple[str, ...], order: str = "") -> str:
        """One row for each new key, so that the result does not depend on which files share a load.

        A key with a NULL in it equals no other, so its row is always kept.
        """
        rank = f"ROW_NUMBER() OVER (PARTITION BY {', '.join(self._terms('r'))}{order and f' ORDER BY {order}'})"
        is_first = " OR ".join([f"s.{_RANK} = 1", *(f"s.{quoted(name)} IS NULL" for name in self.key)])
        is_same = " AND ".join(map("{} = {}".format, self._terms("t"), self._terms("s")))
        return (
            f"SELECT {listed(columns)} FROM (SELECT r.*, {rank} AS {_RANK} FROM {STAGED} AS r) AS s "
            f"WHERE ({is_first}) AND NOT EXISTS (SELECT 1 FROM {self.table.sql} AS t WHERE {is_same})"
        )

    def null_key(self, table: str = STAGED) -> str:
        """Gives a row if any key has a NULL in it."""
        return f"SELECT 1 FROM {table} WHERE {' OR '.join(f'{quoted(name)} IS NULL' for name in self.key)} LIMIT 1"

    def drop(self) -> str:
        return f"DROP TABLE {STAGED}"

    def _terms(self, alias: str) -> list[str]:
        lengths = [f"OCTET_LENGTH({alias}.{quoted(name)})" for name in self.key if name in self.blank_padded]
        return [f"{alias}.{quoted(name)}" for name in self.key] + lengths
