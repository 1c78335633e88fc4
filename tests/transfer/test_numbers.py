"""However a file spells a number, DynamoDB gets it in plain digits, and exactly."""

import json

import msgspec
import pytest

import tailrace
from tailrace.clients.aws.limiter import Limiter
from tailrace.model.values import Item
from tailrace.sources.table import Fetcher
from tests.exports import T0, ExportTree, write_manifest
from tests.transfer.tables import table_named

SPELLINGS = {
    "3E+3": "3000",
    "1.50": "1.5",
    "-0.0": "0",
    "-12e-9": "-0.000000012",
    "1E-130": f"0.{'0' * 129}1",
    f"9.{'9' * 37}E+125": "9" * 38 + "0" * 88,
}


def everywhere(number):
    value = {"N": number}
    return [
        {"pk": value, "text": {"S": '"N":"3E+3"'}},
        {"pk": {"N": "1"}, "N": {"M": {"list": {"L": [value]}}}},
        {"pk": {"N": "2"}, "set": {"NS": ["7", number]}},
    ]


def sent(sim):
    batches = (request["RequestItems"]["target"] for name, request in sim.requests if name == "BatchWriteItem")
    return [write for batch in batches for write in batch]


@pytest.mark.parametrize("form", ["json", "ion", "backup"])
@pytest.mark.parametrize(("spelled", "plain"), SPELLINGS.items(), ids=list(SPELLINGS))
def test_a_put(sim, tmp_path, form, spelled, plain):
    summary = ExportTree(tmp_path, ion=form == "ion").full(everywhere(spelled)) / "manifest-summary.json"
    if form == "backup":
        fields, definition = json.loads(summary.read_text()), {"format": 1, "key": ["pk"], "types": {"pk": "N"}}
        write_manifest(summary, [fields | {"tailraceDefinition": definition, "endTime": fields["exportTime"]}])
    tailrace.restore(tmp_path, "dynamodb://target", key="pk")
    assert sent(sim) == [{"PutRequest": {"Item": each}} for each in everywhere(plain)]


@pytest.mark.parametrize("ion", [False, True])
def test_a_delete_on_ministack(ministack, tmp_path, ion):
    name, gone, kept = f"numbered-{ion}", {"pk": {"N": "3E+3"}}, {"pk": {"N": "4E+3"}}
    tree = ExportTree(tmp_path, key=("pk",), ion=ion)
    tree.full([gone, kept])
    tree.incremental(T0, T0 + 900, deletes=[gone])
    tailrace.restore(tmp_path, f"dynamodb://{name}")
    assert ministack.client("dynamodb").scan(TableName=name)["Items"] == [{"pk": {"N": "4000"}}]


def test_a_key_that_is_looked_up(sim, runtime):
    sim.create_table("target", {"pk": "N"}).put({"pk": {"N": "3000"}})
    key = msgspec.convert({"pk": {"N": "3E+3"}}, Item)
    fetcher = Fetcher(table_named("target"), ("pk",), Limiter(0, runtime.now), runtime)
    assert fetcher.fetch([key])
    assert fetcher.has_items(key)
    asked = [json.dumps(request) for name, request in sim.requests if name in ("BatchGetItem", "Query")]
    assert ['{"N": "3000"}' in request for request in asked] == [True, True]
