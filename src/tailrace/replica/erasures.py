"""Remembering erased items for their source, so that no table of it takes them in again."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from tailrace.destinations.protocol import Transaction
from tailrace.model.checkpoint import Checkpoint, is_same_source
from tailrace.model.erasures import Erasures, check_of_seal, keyed, new_key, sealed, unsealed
from tailrace.model.keys import in_chunks
from tailrace.model.layout import Table
from tailrace.model.secret import Secrets
from tailrace.model.state import MaskRecord

log = logging.getLogger(__name__)


class ErasureLog:
    """The erasures that hold for one table: those of its source, or of any file that has filled its name."""

    def __init__(self, tx: Transaction, table: str, source: str, records: Sequence[MaskRecord] | None = None) -> None:
        records = tx.metadata.mask_records(source, table) if records is None else records
        kin = [record for record in records if is_same_source(record.source, source)]
        self._metadata = tx.metadata
        self._table = table
        self._source = source
        self._sources = sorted({source, *(record.source for record in kin)})
        self._tables = sorted({table, *(record.table for record in kin)})
        self._secrets = Secrets.of_environment()

    def read(self) -> Erasures:
        keys = {seal: unsealed(seal, self._secrets) for seal in self.seals()}
        times: dict[bytes, dict[bytes, float]] = defaultdict(dict)
        for seal, digest, time in self._metadata.erased(self._sources) if keys else ():
            if key := keys[seal]:
                _keep_latest(times[key], digest, time)
        key = new_key()
        for digest, time in self._metadata.unkeyed_erasures(self._tables):
            _keep_latest(times[key], keyed(digest, key), time)
        return Erasures(dict(times))

    def seals(self) -> list[str]:
        return self._metadata.seals(self._sources)

    def add(self, times: Iterable[tuple[bytes, float]], checkpoint: Checkpoint) -> None:
        """A first key is sealed at once only if the table's syncs are known to have the secret."""
        opened = (
            (seal, key) for seal in self._metadata.seals([self._source]) if (key := unsealed(seal, self._secrets))
        )
        key, secret = new_key(), self._secrets.current if checkpoint.secret_check == self._secrets.check else b""
        seal, key = next(opened, (sealed(key, secret), key))
        self._metadata.add_erased(self._source, seal, [(keyed(digest, key), time) for digest, time in times])

    def reseal(self) -> bool:
        """Under the secret that the sync has now. Returns whether an open key was replaced."""
        secrets, was_open = self._secrets, False
        for seal in self.seals():
            check, key = check_of_seal(seal), unsealed(seal, secrets)
            if key is None:
                log.warning("Forgetting the erasures of table %s, whose secret is lost.", self._table)
                self._metadata.replace_seal(seal, None)
            elif check != secrets.check and not secrets.has_stray_space:
                self._metadata.replace_seal(seal, sealed(key, secrets.current))
                was_open |= check is None
        return was_open

    def migrate(self, checkpoint: Checkpoint, current: Iterable[Table]) -> bool:
        """Key the digests that format 1 kept. Returns whether there were any."""
        if not (times := self._metadata.take_unkeyed_erasures(self._table, checkpoint, current)):
            return False
        self.add(times, checkpoint)
        if checkpoint.rules.hashed_part(checkpoint.key):
            log.warning(
                "Erase the items of table %s once more, so that this outlasts the hash of their keys.", self._table
            )
        return True


def remember(tx: Transaction, table: str, checkpoint: Checkpoint, digests: Collection[bytes], time: float) -> None:
    """Every table of the source learns of it, and so does a sync that is running."""
    erasure_log = ErasureLog(tx, table, checkpoint.source)
    erasure_log.add(((digest, time) for digest in digests), checkpoint)
    erasures = erasure_log.read()
    for name in sorted({record.table for record in tx.metadata.mask_records(checkpoint.source, table)}):
        tx.lock(name)
        if (state := tx.metadata.load(name)) and state.checkpoint:
            state = replace(state, checkpoint=erasures.cleared(state.checkpoint))
            tx.metadata.save(name, state.noting(erasures=state.catalog.erasures + 1, pending_purge=True))


def count_rows(
    tx: Transaction, tables: Iterable[Table], keys: Collection[bytes], below: str | None = None
) -> dict[bytes, int]:
    counts: Counter[bytes] = Counter()
    for table in tables:
        for some in in_chunks(keys):
            counts.update(tx.count_by_key(table, some, below))
    return dict(counts)


def _keep_latest(times: dict[bytes, float], digest: bytes, time: float) -> None:
    times[digest] = max(time, times.get(digest, time))
