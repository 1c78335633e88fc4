"""The definition of a table whose export does not hold one, as AWS's do not."""

from contextlib import closing

from tailrace.errors import InputError, UsageError
from tailrace.model.keys import Key
from tailrace.model.values import Item, Value
from tailrace.sources.bulk import START
from tailrace.sources.export import Export, ExportReader, key_from_incrementals
from tailrace.transfer.definition import Definition


def definition_from_items(exports: list[Export], key: Key | None) -> Definition:
    """On demand, with no index. The key's types are those of any item, since DynamoDB allows no others."""
    key = key or _evident_key(exports)
    item = _first_item(exports, key)
    return Definition(
        key=key,
        types={name: _type_of(item[name]) for name in key},
        left_behind=["indexes and settings, if any: an export by AWS does not record them"],
    )


def _evident_key(exports: list[Export]) -> Key:
    key = key_from_incrementals(exports)
    if key is None:
        raise UsageError("The export does not say what the table's key is. Add --key PK or --key PK,SK.")
    if len(key) > 1:
        raise UsageError(f"The export does not say which of {' and '.join(key)} is the partition key. Add --key PK,SK.")
    return key


def _first_item(exports: list[Export], key: Key) -> Item:
    for export in exports:
        with closing(ExportReader(export, key)) as reader:
            for part in reader.parts():
                for change in reader.read(part, START, 0).changes:
                    return change.item
    raise InputError("The export has no item, so the types of its key are unknown. Create the table yourself.")


def _type_of(value: Value) -> str:
    return "S" if value.S is not None else "N" if value.N is not None else "B"
