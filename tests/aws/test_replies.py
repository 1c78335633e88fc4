"""A reply that is not the service's, or not whole, never counts as "no more", "gone" or "done"."""

import json

import pytest

from tailrace.clients.aws.limiter import Limiter
from tailrace.clients.aws.s3 import Bucket
from tailrace.errors import TailraceError, TransientError
from tailrace.model.changes import Change
from tailrace.model.values import Value
from tailrace.sources.table import Fetcher, LiveTable, TableAddress
from tailrace.streaming.forwarder import delivery, function
from tailrace.transfer.writer import Writer
from tests.engine.virtual import VirtualRuntime
from tests.kinesis.courier import native
from tests.kinesis.test_source import Pipe
from tests.sim import Faults
from tests.sim.server import cut, from_proxy, hollow, web_page

GARBLINGS = {
    "hollow": lambda reply: hollow(reply.time),
    "web page": lambda reply: web_page(reply.time),
    "cut": lambda reply: cut(reply, len(reply.body) // 2),
    "cut at a brace": lambda reply: cut(reply, reply.body.rfind(b"}", 0, -1) + 1),
    "empty": lambda reply: from_proxy(b"", reply.time),
    "null": lambda reply: from_proxy(b"null", reply.time),
    "binary": lambda reply: from_proxy(b"\x1f\x8b\xff", reply.time),
}
each_garbling = pytest.mark.parametrize("garble", GARBLINGS.values(), ids=GARBLINGS)
OBJECT = {"Bucket": "bucket", "Key": "key"}


def changed(**members):
    return lambda reply: reply._replace(body=json.dumps(json.loads(reply.body) | members).encode())


def put(table, *keys):
    for key in keys:
        table.put({"pk": {"S": key}, "v": {"N": "1"}})


@each_garbling
def test_a_sync_is_whole_although_every_kind_of_call_is_garbled(garble, sim, replica):
    table = sim.create_table("orders", stream="KEYS_ONLY", partitions=1)
    put(table, *"abcd")
    sim.advance(600)
    sim.faults = Faults(scan_page_items=1)
    for operation in ("DescribeTable", "DescribeStream", "GetShardIterator", "Scan"):
        sim.garble_next(operation, garble, times=2)
    replica.sync()
    put(table, "e")
    for operation in ("GetRecords", "BatchGetItem"):
        sim.garble_next(operation, garble, times=2)
    replica.sync()
    assert replica.live().keys() == set("abcde")
    assert replica.checkpoint.generation == 1


@pytest.mark.parametrize("garble", [*GARBLINGS.values(), changed(Records=[], NextShardIterator=None)])
def test_a_kinesis_shard_ends_only_with_the_shards_that_follow(garble, sim, replica_warehouse):
    pipe = Pipe(sim, replica_warehouse, native)
    pipe.put("a", 1)
    pipe.sync()
    pipe.put("b", 2)
    for operation in ("DescribeStreamSummary", "ListShards", "GetShardIterator", "GetRecords"):
        sim.garble_next(f"Kinesis.{operation}", garble, times=2)
    pipe.sync()
    assert pipe.live() == {"a": 1, "b": 2}


@pytest.mark.parametrize("closes", [False, True])
@pytest.mark.parametrize("members", [{"Records": []}, {}], ids=["without records", "with records"])
def test_a_shard_ends_only_after_a_listing_has_shown_it_closed(members, closes, sim, replica):
    table = sim.create_table("orders", partitions=1)
    replica.sync()
    put(table, "a")

    def end_falsely(reply):
        put(table, "b")
        if closes:  # so the next listing seems to bear the end out
            table.rollover()
        return changed(NextShardIterator=None, **members)(reply)

    sim.garble_next("GetRecords", end_falsely)
    replica.sync()
    put(table, "c")
    replica.sync()
    assert replica.live().keys() == set("abc")
    assert replica.checkpoint.generation == 1


def test_a_shard_that_keeps_ending_while_it_is_listed_as_open_fails_the_run(sim, replica):
    sim.create_table("orders", partitions=1)
    sim.garble_next("GetRecords", changed(NextShardIterator=None), times=10**4)
    with pytest.raises(TailraceError, match="has ended, but the stream still lists it as open"):
        replica.sync()


def test_a_scan_page_must_hold_what_it_counts(sim, replica):
    put(sim.create_table("orders", stream=None), *"abcdefgh")
    sim.garble_next("Scan", changed(Items=[]), times=2)
    replica.sync()
    assert replica.live().keys() == set("abcdefgh")


@pytest.mark.parametrize("garble", [*GARBLINGS.values(), changed(Responses={}, Count=None)])
def test_an_item_is_not_gone_for_want_of_a_reply(garble, sim):
    put(sim.create_table("orders"), "a")
    runtime, key = VirtualRuntime(sim), {"pk": Value(S="a")}
    fetcher = Fetcher(
        LiveTable(TableAddress.parse("dynamodb://orders"), runtime), ("pk",), Limiter(0, runtime.now), runtime
    )
    sim.garble_next("BatchGetItem", garble)
    sim.garble_next("Query", garble)
    assert len(fetcher.fetch([key])) == 1
    assert fetcher.has_items(key)


def test_a_write_that_a_proxy_answered_is_sent_again(sim):
    table, runtime = sim.create_table("orders"), VirtualRuntime(sim)
    sim.faults = Faults(hollow_reply=0.4, html_reply=0.3)
    writer = Writer(
        LiveTable(TableAddress.parse("dynamodb://orders"), runtime), ("pk",), Limiter(0, runtime.now), runtime
    )
    for number in range(20):
        writer.write([Change({"pk": Value(S=str(number))}, "")])
    assert table.count == 20


@pytest.mark.parametrize("reply", [hollow(0), web_page(0), cut(from_proxy(b'{"Tab', 0), 5), from_proxy(b"<A><", 0)])
@pytest.mark.parametrize(
    ("service", "operation", "arguments"),
    [
        ("dynamodb", "list_tables", {}),
        ("dynamodb", "list_exports", {}),
        ("dynamodb", "describe_time_to_live", {"TableName": "orders"}),
        ("dynamodb", "list_tags_of_resource", {"ResourceArn": "orders"}),
        ("dynamodb", "put_item", {"TableName": "orders", "Item": {}, "ReturnConsumedCapacity": "TOTAL"}),
        ("dynamodb", "delete_item", {"TableName": "orders", "Key": {}, "ReturnConsumedCapacity": "TOTAL"}),
        ("cloudformation", "describe_stacks", {}),
        ("cloudformation", "delete_stack", {"StackName": "stack"}),
        ("lambda", "list_event_source_mappings", {}),
        ("secretsmanager", "get_secret_value", {"SecretId": "secret"}),
        ("s3", "list_objects_v2", {"Bucket": "bucket"}),
        ("s3", "get_bucket_policy", {"Bucket": "bucket"}),
        ("s3", "get_object", OBJECT),
        ("s3", "head_object", OBJECT),
        ("s3", "put_object", OBJECT),
        ("s3", "delete_object", OBJECT),
    ],
)
def test_a_foreign_reply_may_pass_and_is_not_quoted(service, operation, arguments, reply, answered_by):
    with pytest.raises(TransientError) as caught:
        answered_by(service, reply).call(operation, **arguments)
    assert "the test's subject" in str(caught.value)
    assert "maintenance" not in str(caught.value)


def test_a_foreign_reply_to_assume_role_may_pass(answered_by):
    client = answered_by("dynamodb", hollow(0), role_arn="arn:aws:iam::123456789012:role/reader")
    with pytest.raises(TransientError, match="AssumeRole"):
        client.call("list_tables")


def test_a_listing_or_removal_in_s3_must_be_complete(answered_by):
    def bucket(body):
        return Bucket(answered_by("s3", from_proxy(body, 0)), "bucket")

    with pytest.raises(TransientError, match="lacks NextContinuationToken"):
        list(bucket(b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>").objects(""))
    with pytest.raises(TransientError, match="lacks Deleted or Errors"):
        bucket(b"<DeleteResult/>").remove_all(["key"])


@pytest.mark.parametrize("status", [302, 403, 407])
def test_a_proxys_login_or_denial_may_pass(answered_by, status):
    with pytest.raises(TransientError, match="is a web page"):
        answered_by("dynamodb", web_page(0)._replace(status=status)).call("list_tables")


def test_an_object_must_state_its_length_and_may_be_a_web_page_of_the_users(answered_by):
    page = from_proxy(b"<html>", 0, "text/html", ETag="1")
    with pytest.raises(TransientError, match="is a web page"):
        answered_by("s3", page).call("get_object", **OBJECT)
    with pytest.raises(TransientError, match="does not state its length"):
        answered_by("s3", page._replace(proxy_headers={"ETag": "1", "Connection": "close"})).call(
            "get_object", **OBJECT
        )
    page.proxy_headers["x-amz-request-id"] = "1"
    assert answered_by("s3", page).call("get_object", **OBJECT)["Body"].read() == b"<html>"


@pytest.fixture
def lambda_client():
    yield function._client
    function._client.cache_clear()


@pytest.mark.parametrize("garble", [*GARBLINGS.values(), changed(Records=[]), changed(Records=[{}])])
def test_the_forwarder_sends_again_what_kinesis_has_not_confirmed(garble, sim, lambda_client):
    lambda_client.cache_clear()
    sim.create_kinesis_stream("changes")
    sim.garble_next("Kinesis.PutRecords", garble)
    sender = delivery.KinesisWriter(lambda_client("kinesis").put_records, "changes", lambda: 60)
    sender.add(delivery.KinesisRecord(0, "key", b"data"))
    sender.flush()
    assert sim.calls["Kinesis.PutRecords"] == 2


def test_the_forwarder_does_not_take_an_object_for_kept_unless_s3_says_so(sim, lambda_client):
    lambda_client.cache_clear()
    sim._server.answer = lambda *_: from_proxy(b"", 0)
    with pytest.raises(delivery.AWS_FAILURES, match="not from S3"):
        lambda_client("s3").put_object(**OBJECT)
