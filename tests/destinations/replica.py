"""A stand-in for the engine: it owns one table and commits what a test gives it."""

import itertools
import pickle

from msgspec.structs import replace

from tailrace.decode.decoder import decode
from tailrace.decode.transform import Transform
from tailrace.destinations.staging import StagedFile
from tailrace.model.changes import STREAM_RANK, Change, deletion, version
from tailrace.model.checkpoint import Checkpoint, Mode
from tailrace.model.keys import key_digest
from tailrace.model.rules import Rules
from tests.decode.pages import as_raw
from tests.model.oracle import item_of

SECRET = b"a secret of the tests"


def put(item, sequence, generation=1):
    return Change(item_of(item), version(generation, STREAM_RANK, sequence))


def delete(key, sequence, last_values=None, generation=1):
    return deletion(item_of(key), last_values and item_of(last_values), version(generation, STREAM_RANK, sequence))


class Replica:
    def __init__(self, warehouse, name="orders", *, key=("id",), mode=Mode.UNPACKED, rules=None, **target):
        self._warehouse = warehouse
        self._name = name
        self._target = target
        self._sequence = itertools.count(1)
        self.checkpoint = Checkpoint(source=name, source_id="1", key=key, generation=1, started_at=0, mode=mode)
        self.advance(rules=rules or Rules())
        self.restart()

    def restart(self):
        self.destination = self._warehouse.destination(self._name, **self._target)
        return self.destination.open()

    def advance(self, **fields):
        self.checkpoint = replace(self.checkpoint, **fields)

    def revise(self, **fields):
        self.advance(**fields)
        self.destination.revise(self.checkpoint, SECRET)

    def batch(self, *changes):
        return decode(as_raw(changes), Transform(self.checkpoint, SECRET))

    def commit(self, *changes, **options):
        self.destination.commit([self.batch(*changes)] if changes else [], self.checkpoint, **options)

    def parcel(self, *changes, stager=None):
        """As from a worker in another process."""
        stager = pickle.loads(pickle.dumps(stager or self.destination.stager()))
        parcel = pickle.loads(pickle.dumps(stager.stage(self.batch(*changes))))
        assert isinstance(parcel, StagedFile)
        return parcel

    def deliver(self, *batches):
        self.destination.commit(batches, self.checkpoint)

    def write(self, *items):
        """One commit, in which each item is newer than all before it."""
        self.commit(*(put(item, next(self._sequence), self.checkpoint.generation) for item in items))

    def remove(self, *keys):
        self.commit(*(delete(key, next(self._sequence), generation=self.checkpoint.generation) for key in keys))

    def erase(self, key, time):
        """As another process would."""
        guest = self._warehouse.destination(self._name, **self._target)
        guest.remember_erasures([self.digest(key)], time)
        return guest.erase([self.digest(key)])

    def digest(self, key):
        return key_digest(item_of(key), self.checkpoint.key)

    def types(self):
        return self._warehouse.types(self.destination.table, self._target.get("schema"))

    def rows(self, *system):
        """In the order of the first column."""
        rows = self._warehouse.rows(self.destination.table, self._target.get("schema"), system=system)
        return sorted(rows, key=lambda row: next(iter(row.values())))

    def values(self):
        """Each row as a tuple that ends in whether it is deleted."""
        return [tuple(row.values()) for row in self.rows("_tailrace_deleted")]

    def stamps(self):
        return {row.key: row.stamp for row in self.destination.read()}

    def fingerprints(self):
        return {row.key: row.fingerprint() for row in self.destination.read()}
