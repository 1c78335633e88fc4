"""A value that Redshift would refuse or round is kept whole in S3, and holds nothing else up."""

import base64
import json

import pytest

import tailrace
from tailrace.clients.aws.client import AwsError
from tailrace.destinations.redshift.bucket import read_kept
from tailrace.model.checkpoint import Mode
from tailrace.model.fingerprints import fingerprint
from tailrace.model.values import Value
from tests.destinations.replica import Replica
from tests.model.oracle import item_of

EUROS = "€" * 22_000
BLOB = bytes(range(256)) * 200
ITEMS = {
    "normal": {"text": {"S": "a"}},
    "top": {"text": {"S": EUROS}},
    "nested": {"map": {"M": {"In": {"L": [{"S": EUROS}]}}}},
    "binary": {"blob": {"B": base64.b64encode(BLOB).decode()}},
    "number": {"n": {"N": "1E+100"}},
}
KEPT = {
    "top": {"text": EUROS},
    "nested": {"map": {"In": [EUROS]}},
    "binary": {"blob": base64.b64encode(BLOB).decode()},
    "number": {"n": 10**100},
}


class Job:
    def __init__(self, warehouse, sim):
        self.table = sim.create_table("orders", partitions=1)
        self._warehouse = warehouse
        for pk, attributes in ITEMS.items():
            self.table.put({"pk": {"S": pk}, "small": {"N": "1"}} | attributes)

    def run(self, command, **settings):
        return command("dynamodb://orders", self._warehouse.location, staging=self._warehouse.staging, **settings)


@pytest.fixture
def job(warehouse, sim):
    return Job(warehouse, sim)


def kept(warehouse, key="pk"):
    pointers = warehouse.query(f"SELECT {key}, _tailrace_rescued FROM orders WHERE _tailrace_rescued IS NOT NULL")
    return {pk: json.loads(warehouse.read(json.loads(url))) for pk, url in pointers}


def agrees(replica, *items):
    key, mode = replica.checkpoint.key, replica.checkpoint.mode
    return replica.fingerprints() == {replica.digest(item): fingerprint(item_of(item), key, mode) for item in items}


def assert_stored(warehouse, mode):
    assert kept(warehouse) == KEPT
    if mode == "packed":
        stored = {pk: json.loads(data) for pk, data in warehouse.query("SELECT pk, data FROM orders")}
        assert stored == {pk: {"pk": pk, "small": 1} | ({} if pk in KEPT else {"text": "a"}) for pk in ITEMS}
    else:
        stored = warehouse.query('SELECT pk, small, "text", map, blob, n FROM orders')
        assert sorted(stored) == sorted((pk, 1, None if pk in KEPT else "a", None, None, None) for pk in ITEMS)


@pytest.mark.parametrize("modes", [("unpacked", "packed"), ("packed", "unpacked")], ids=" to ".join)
def test_values_are_kept_whole_in_each_mode_and_across_a_change(warehouse, job, caplog, modes):
    job.run(tailrace.sync, mode=modes[0])
    assert_stored(warehouse, modes[0])
    assert job.run(tailrace.verify).differences == 0
    assert sum("too large for Redshift" in warning for warning in caplog.messages) == 1

    for pk in ("top", "binary"):  # only their stored values can take these rows into the next mode
        job.table.delete({"pk": {"S": pk}})
    job.run(tailrace.resync, mode=modes[1])
    assert_stored(warehouse, modes[1])
    verified = job.run(tailrace.verify)
    assert (verified.items, verified.differences) == (3, 0)


@pytest.mark.parametrize("mode", ["unpacked", "packed"])
def test_verify_finds_and_repairs_objects_that_are_gone_or_altered(warehouse, cluster, job, mode):
    job.run(tailrace.sync, mode=mode)
    gone, altered, garbled, _ = warehouse.objects("kept")
    warehouse.remove(gone)
    for url, content in ((altered, b'{"text":"other"}'), (garbled, b"{")):
        cluster.s3.put_object(Bucket="staging", Key=url.removeprefix("s3://staging/"), Body=content)
    assert job.run(tailrace.verify, repair=True).repaired == 3
    assert job.run(tailrace.verify).differences == 0
    assert_stored(warehouse, mode)


@pytest.mark.parametrize("mode", Mode)
def test_keys_too_long_for_a_decimal_stay_apart(warehouse, mode):
    replica = Replica(warehouse, mode=mode)
    for round_number in (1, 2):
        items = [{"id": Value(N=key), "v": round_number} for key in ("1", "1E+100", "2E+100")]
        replica.write(*items)
    assert agrees(replica, *items)
    replica.remove({"id": Value(N="2E+100")}, {"id": Value(N="3E+100")})
    assert sorted(values["id"] for values in kept(warehouse, "_tailrace_key").values()) == [
        n * 10**100 for n in (1, 2, 3)
    ]
    counts = "SELECT count(*), count(id), count(CASE WHEN _tailrace_deleted THEN 1 END) FROM orders"
    assert warehouse.query(counts) == [(4, 1, 2)]


@pytest.mark.parametrize("mode", Mode)
def test_the_limits_to_the_byte_hold_through_widening(warehouse, mode):
    edges = {
        "text": ("€" * 21_845, "€" * 21_845 + "a"),
        "nul": ("\0" * 16_383 + "abc", "\0" * 16_384),
        "blob": (bytes(49_149), bytes(49_150)),
        "name": ({"n" * 65_535: 1}, {"n" * 65_536: 1}),
        "whole": ([10**38 - 1], [10**38]),
        "fraction": ([Value(N="1E-37")], [Value(N="1E-38")]),
    }
    items = [{"id": side} | {name: pair[side] for name, pair in edges.items()} for side in (0, 1)]
    items.append({"id": 2} | dict.fromkeys(edges, True))
    replica = Replica(warehouse, mode=mode)
    for item in items:
        replica.write(item)
    assert {key: set(values) for key, values in kept(warehouse, "id").items()} == {1: set(edges)}
    assert agrees(replica, *items)


def test_an_item_whose_json_is_too_large_for_a_row_loads(warehouse):
    item = {"id": 1} | {f"a{number}": ["\x01" * 65_000] * 2 for number in range(6)}  # each takes six bytes as JSON
    for mode in Mode:
        replica = Replica(warehouse, mode, mode=mode)
        replica.write(item)
        assert agrees(replica, item)


def test_an_object_that_may_not_be_read_is_not_taken_for_a_lost_one():
    class Denying:
        def attempt(self, operation, **_):
            if operation == "get_object":
                raise AwsError("Access denied.", "AccessDenied")
            return {"Contents": [{"Key": "there"}]}

        call = attempt

        def retry(self, attempts):
            return attempts()

    assert read_kept(Denying(), "s3://staging/gone") is None
    with pytest.raises(AwsError):
        read_kept(Denying(), "s3://staging/there")


def test_a_value_that_shrinks_returns_to_its_column_and_the_object_stays(warehouse, orders):
    for text in (EUROS, EUROS, "a"):
        orders.write({"id": 1, "v": text})
    assert warehouse.query("SELECT v, _tailrace_rescued FROM orders") == [("a", None)]
    assert [json.loads(warehouse.read(url)) for url in warehouse.objects()] == [{"v": EUROS}]


@pytest.mark.parametrize("mode", Mode)
def test_a_super_value_larger_than_a_varchar_is_read_back_in_parts(warehouse, mode):
    items = [{"id": size, "list": ["€\0" * 2500] * size, "map": {"a": 1}, "text": "a"} for size in (0, 5, 6, 14)]
    replica = Replica(warehouse, mode=mode)
    replica.write(*items, {"id": 1, "map": {"a": EUROS[:20_000], "b": EUROS[:20_000]}})
    assert kept(warehouse, "id") == {}
    assert agrees(replica, *items, {"id": 1, "map": {"a": EUROS[:20_000], "b": EUROS[:20_000]}})
