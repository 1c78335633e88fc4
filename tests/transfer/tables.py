"""Tables and changes for the tests of copying."""

import msgspec

from tailrace.model.changes import Change
from tailrace.model.values import Item
from tailrace.sources.table import LiveTable, TableAddress
from tests.engine.virtual import shared_access

AWKWARD = {
    "pk": {"S": "awkward"},
    "null": {"NULL": True},
    "false": {"BOOL": False},
    "empty": {"L": [{"S": ""}, {"B": ""}, {"M": {}}, {"L": []}]},
    "text": {"S": 'a\0"\n\u2028€😀'},
    "binary": {"B": "AP8="},
    "digits": {"N": "9" * 38},
    "sets": {"M": {"s": {"SS": ["", "a"]}, "n": {"NS": ["0.1", "1" + "0" * 125]}, "b": {"BS": ["", "AP8="]}}},
}


def table_named(name, runtime=None):
    return LiveTable(TableAddress(name, name, shared_access()), runtime)


def item(pk, size=0, **texts):
    return {"pk": {"S": str(pk)}, "filler": {"S": "x" * size}} | {name: {"S": text} for name, text in texts.items()}


def put(item):
    return Change(msgspec.convert(item, Item), "")


def delete(item):
    return Change(msgspec.convert(item, Item), "", deleted=True)


def key_schema(*names):
    return [{"AttributeName": name, "KeyType": role} for name, role in zip(names, ("HASH", "RANGE"), strict=False)]
