"""Whether a table holds the rows of files that the ledger has no entry for. Where that is in doubt, the user says."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tailrace.backfill import consequences
from tailrace.backfill.database import Database
from tailrace.backfill.dedupe import Dedupe
from tailrace.backfill.ledger import EARLIER, PREDECESSORS, Kind, Ledger, Relation
from tailrace.backfill.loader import Loader
from tailrace.backfill.settings import Settings
from tailrace.model.consequences import Consequence


@dataclass
class Verdict:
    """The files that it does not name are to be loaded."""

    delivered: set[str]
    assumed: set[str] = field(default_factory=set)
    doubts: list[tuple[Consequence, set[str]]] = field(default_factory=list)
    possibly_delivered: set[str] = field(default_factory=set)
    """These are in doubt one by one, so they stop no others."""
    is_answered: bool = False
    """Some were in doubt, and --reload has them loaded."""


@dataclass
class Judge:
    settings: Settings
    database: Database
    ledger: Ledger
    loader: Loader

    def verdict(self, urls: Sequence[str], unfailed: Collection[str]) -> Verdict:
        """`unfailed` are the files of manifests that Firehose has delivered."""
        settings, ledger = self.settings, self.ledger
        if settings.reload and settings.dedupe_key:
            return Verdict(set())
        preceded = self._got_by(PREDECESSORS, urls)
        logged = [url for url in urls if url not in preceded]  # the load logs know tables only by name
        delivered = self.loader.delivered(logged, ledger.empty_at)
        earlier = self._got_by(EARLIER, urls) - delivered
        kin = self._got_by([Relation.KIN], urls)
        if kin and self._is_only_ours:
            kin = set()
        shared = (self._got_by([Relation.OTHER], urls) | kin) - delivered - earlier
        sent = set(urls).intersection(unfailed) - delivered - earlier - shared
        if sent and self._is_only_ours:
            sent = set()
        if settings.dedupe_key and (earlier or shared or sent) and not self.has_null_keys:
            # No row can double. But those that a table was emptied of, or began without, may be gone on purpose.
            earlier, shared, sent = earlier if ledger.empty_at else self._got_by([Relation.FORMER], urls), set(), set()
        possible = set() if settings.dedupe_key else self.loader.possibly_delivered(logged, ledger.empty_at)
        if settings.reload:
            return Verdict(delivered, is_answered=bool(earlier or shared or sent or possible))
        if settings.assume_loaded:
            return Verdict(delivered, assumed=earlier | shared | sent | possible)
        table, doubts = settings.table, []
        if earlier:
            doubt = consequences.earlier_table(table, earlier, ledger.was_empty, began_empty=bool(ledger.empty_at))
            doubts.append((doubt, earlier))
        if shared:
            doubts.append((consequences.other_table(table, shared, is_kin=min(shared) in kin), shared))
        if sent:
            doubts.append((consequences.not_failed(table, sent), sent))
        return Verdict(delivered, doubts=doubts, possibly_delivered=possible)

    @cached_property
    def has_null_keys(self) -> bool:
        table = self.settings.table
        select = Dedupe(table, self.settings.dedupe_key).null_key(table.sql)
        return not self.ledger.was_empty and bool(self.database.transact(lambda sql: sql.query(select)))

    @cached_property
    def _is_only_ours(self) -> bool:
        return self.ledger.accounts_for_all_rows()

    def _got_by(self, relations: Iterable[Relation], urls: Sequence[str]) -> set[str]:
        entries = self.database.transact(lambda sql: self.ledger.find_of(sql, relations, Kind.FILE, urls))
        return {entry.url for entry in entries}
