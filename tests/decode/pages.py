"""All that comes of a page, by either decoder. The property tests and the fuzzer compare the two."""

import pickle
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw

from tailrace.decode.decoder import compiled_pages, decode
from tailrace.decode.fingerprints import Fingerprinter
from tailrace.decode.transform import Transform
from tailrace.errors import TailraceError
from tailrace.model.changes import Change, version
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.erasures import Erasures, keyed
from tailrace.model.keys import key_digest
from tailrace.model.values import Item, Value
from tailrace.sources.table import raw_changes

SECRET = b"a secret"


@dataclass
class Table:
    key: tuple = ("id",)
    familiar: frozenset | None = None
    fields: dict = field(default_factory=dict)

    def transform(self):
        checkpoint = Checkpoint(source="orders", source_id="1", key=self.key, generation=1, started_at=0, **self.fields)
        return Transform(checkpoint, SECRET, self.familiar)


def page_of(texts):
    blanks = [
        Change({}, version(1, 2, row), deleted=row % 3 == 1, key_only=row == 4, time=row, expired=row % 6 == 1)
        for row in range(len(texts))
    ]
    return raw_changes(list(map(Raw, texts)), blanks)


def is_declined(texts, table):
    try:
        return compiled_pages(page_of(texts), table.transform(), unpacked=True, packed=True) is None
    except TailraceError:  # by a rule, once the page was read
        return False


def outcome(texts, table, *, compiled):
    page, transform = page_of(texts), table.transform()
    try:
        batch = pickle.loads(pickle.dumps(decode(page if compiled else iter(page), transform)))
    except TailraceError as error:
        return type(error), str(error)
    for group in batch.groups.values():
        for array in [group.headers, *(cells.values for kinds in group.attributes.values() for cells in kinds)]:
            array.validate(full=True)
    order = [(entity, list(group.attributes)) for entity, group in batch.groups.items()]
    noticed = transform.doubts, transform.unseen, transform.withheld, transform.new_attributes
    return batch, order, noticed, fingerprints(page if compiled else iter(page), table)


def fingerprints(changes, table):
    """As `verify` gets them. Where the table is split, they come entity by entity."""
    erasures = Erasures({SECRET: {keyed(key_digest({"id": Value(N="1.5")}, ("id",)), SECRET): 2}})
    found = Fingerprinter(table.transform(), erasures, is_scan=False, keeps_items=False)(changes).sort_by("version")
    return [row | {"note": msgspec.json.decode(row["note"], type=tuple[Item, float])} for row in found.to_pylist()]


def assert_same(texts, table):
    found = outcome(texts, table, compiled=True)
    assert found == outcome(texts, table, compiled=False)
    return found
