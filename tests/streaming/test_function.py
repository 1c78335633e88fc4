"""The handler over the wire: Kinesis is the simulator's, and S3 is ministack's."""

import json
import os
import uuid
from types import SimpleNamespace

import boto3
import pytest

from tailrace.streaming import forwarder
from tailrace.streaming.forwarder import delivery, function
from tests.items import item
from tests.streaming.events import context, exact, record, sequence_number

NO_FAILURES = {"batchItemFailures": []}


@pytest.fixture
def stream(sim, monkeypatch):
    monkeypatch.setenv(forwarder.STREAM_VARIABLE, "changes")
    monkeypatch.setenv(forwarder.BUCKET_VARIABLE, "missing-bucket")
    monkeypatch.setattr(delivery, "time", SimpleNamespace(sleep=sim.advance))
    yield sim.create_kinesis_stream("changes", shards=8)
    function._forwarder.cache_clear()
    function._masks.cache_clear()
    function._client.cache_clear()


@pytest.fixture
def s3(ministack_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", ministack_url)
    return boto3.client("s3")


@pytest.fixture
def objects(stream, s3, monkeypatch):
    """Makes the bucket. It is called for its content, by URL."""
    bucket = {"Bucket": f"function-{uuid.uuid4().hex}"}
    s3.create_bucket(**bucket)
    monkeypatch.setenv(forwarder.BUCKET_VARIABLE, bucket["Bucket"])
    return lambda: {
        f"s3://{bucket['Bucket']}/{each['Key']}": exact(s3.get_object(**bucket, Key=each["Key"])["Body"].read())
        for each in s3.list_objects_v2(**bucket).get("Contents", ())
    }


def inserts(count, **attributes):
    return [record(number, item(str(number), **attributes)) for number in range(count)]


def handle(records, **options):
    return function.handler({"Records": records}, context(**options))


def arrived(stream):
    return sorted(int(json.loads(each.data)["keys"]["pk"]) for each in stream.records())


def request_sizes(sim):
    return [len(request["Records"]) for name, request in sim.requests if name == "Kinesis.PutRecords"]


def failed_at(number):
    return {"batchItemFailures": [{"itemIdentifier": sequence_number(number)}]}


def test_requests_are_cut_by_count_and_partitioned_by_the_whole_key(sim, stream):
    records = [record(n, item(str(n // 2), sk={"N": str(n)}), key=("pk", "sk")) for n in range(1100)]
    assert handle(records) == NO_FAILURES
    assert request_sizes(sim) == [500, 500, 100]
    assert all(each.partition_key == json.loads(each.data)["key_digest"] for each in stream.records())
    assert len({each.partition_key for each in stream.records()}) == 1100


def test_requests_are_cut_by_bytes(sim, stream):
    assert handle(inserts(12, parts={"L": [{"S": "x" * 65_000}] * 6})) == NO_FAILURES
    assert arrived(stream) == list(range(12))
    assert max(request_sizes(sim)) == delivery.REQUEST_BYTES // 390_000


def test_only_the_failed_records_are_sent_again(sim, stream):
    sim.faults.failed_put = 0.4
    assert handle(inserts(200)) == NO_FAILURES
    assert arrived(stream) == list(range(200))
    assert len(request_sizes(sim)) > 2


def test_giving_up_reports_the_first_record_that_is_not_in_kinesis(sim, stream, capsys):
    def fail_more(*_):
        sim.faults.failed_put = [0, 0.1, 1][min(2, len(request_sizes(sim)) - 1)]

    sim.before_request = fail_more
    reply = handle(inserts(1200))
    first_missing = min(set(range(1200)) - set(arrived(stream)))
    assert 500 <= first_missing < max(arrived(stream))
    assert reply == failed_at(first_missing)
    assert json.loads(capsys.readouterr().out)[forwarder.FAILURE_METRIC] == 1200 - first_missing


def test_it_stops_before_its_time_is_up(sim, stream):
    assert handle(inserts(1200), seconds_left=lambda: 60 - 25 * len(request_sizes(sim))) == failed_at(1000)
    assert arrived(stream) == list(range(1000))


def test_a_refusal_is_logged_by_its_code_and_with_no_item_data(sim, stream, caplog):
    sim.deny("Kinesis.PutRecords")
    caplog.set_level("DEBUG")
    assert handle(inserts(3, note={"S": "private"})) == failed_at(0)
    assert "AccessDenied" in caplog.text
    assert "private" not in caplog.text
    assert "Records" not in caplog.text


def test_an_oversized_record_is_kept_whole_and_masked_under_one_key(stream, objects, monkeypatch):
    monkeypatch.setenv(forwarder.MASKS_VARIABLE, json.dumps({"block": ["card"]}))
    records = inserts(1, text={"S": "€" * 22_000}, card={"S": "4111"})
    assert handle(records) == handle(records) == NO_FAILURES
    sent = exact(stream.records()[0].data)
    ((url, whole),) = objects().items()
    assert (sent.pop("overflow"), sent.pop("omitted")) == (url, ["text"])
    assert whole == sent | {"new_image": {"pk": "0", "v": 1, "text": "€" * 22_000}}


def test_a_record_that_cannot_be_kept_fails_only_after_those_before_it_are_sent(stream, s3):
    records = inserts(4)
    records[2] = record(2, item("2", "1E60"))
    assert handle(records) == failed_at(2)
    assert arrived(stream) == [0, 1]


def test_malformed_records_are_set_aside_and_the_others_go_on(stream, objects, caplog, capsys):
    values = [{"N": "private"}, {"private": "x"}, {"S": 5}, {"B": "private!"}, {"L": "private"}, {}, {"S": "\ud800"}]
    malformed = [record(1, item("1", x=value)) for value in values]
    malformed += [None, {}, record(1, item("1"), eventName="private"), record(1, item("1"), key=())]
    good = inserts(2)
    assert handle([good[0], *malformed, good[1]]) == NO_FAILURES
    assert arrived(stream) == [0, 1]
    kept = {url: json.loads(document["payload"])["Records"][0] for url, document in objects().items()}
    assert len(kept) == len(malformed)
    assert all(each in malformed and url in caplog.text for url, each in kept.items())
    assert "private" not in caplog.text
    assert json.loads(capsys.readouterr().out)[forwarder.FAILURE_METRIC] == len(malformed)


CARD = {"M": {"number": {"S": "4111"}}}
MASKS = json.dumps({"block": ["card", "wallet.number"]})


def test_a_malformed_record_is_kept_without_any_masked_value(stream, objects, monkeypatch):
    monkeypatch.setenv(forwarder.MASKS_VARIABLE, MASKS)
    hiding = [{"m": CARD["M"]}, {"S": "", "m": CARD["M"]}, {"L": [{"S": "", "x": CARD}]}, {"S": CARD}, [CARD], "4111"]
    malformed = [record(n, item("1", card=CARD, wallet=value, x={"N": "?"})) for n, value in enumerate(hiding)]
    malformed += [
        record(10, item("1", card=CARD, wallet=CARD), item("1", card=CARD), eventName="UPSERT", extra=CARD),
        record(11, item("1", M={"card": CARD})),
        {"dynamodb": {"NewImage": [{"card": CARD}], "Images": CARD}},
        {"NewImage": {"card": CARD}},
    ]
    assert handle(malformed) == NO_FAILURES
    assert (len(objects()), stream.records()) == (len(malformed), [])
    assert "4111" not in str(objects())

    # What is kept says which item it was, and is never sent without the values that were left out.
    kept = [json.loads(document["payload"])["Records"][0] for document in objects().values()]
    assert sum(each.get("dynamodb", {}).get("Keys") == {"pk": {"S": "1"}} for each in kept) == len(malformed) - 2
    assert handle(kept) == NO_FAILURES
    assert stream.records() == []


def test_on_schedule_it_masks_lambdas_batches_and_moves_them_even_while_kinesis_is_out(sim, objects, s3, monkeypatch):
    monkeypatch.setenv(forwarder.MASKS_VARIABLE, MASKS)
    sim.deny("Kinesis.PutRecords")
    bucket = os.environ[forwarder.BUCKET_VARIABLE]
    payload = json.dumps({"Records": inserts(2, card=CARD, wallet=CARD)})
    for key, text in {"whole": payload, "cut": payload[:-9]}.items():
        s3.put_object(Bucket=bucket, Key=f"aws/lambda/{key}", Body=json.dumps({"payload": text}))

    assert function.handler(forwarder.MASK_FAILURES, context(lambda: 0)) == {"masked": 0}
    assert function.handler(forwarder.MASK_FAILURES, context()) == {"masked": 2}
    kept = {url.split("/", 3)[3]: document for url, document in objects().items()}
    assert (kept.keys(), "4111" in str(kept)) == ({"unsent/whole", "unsent/cut"}, False)
    images = [each["dynamodb"]["NewImage"] for each in json.loads(kept["unsent/whole"]["payload"])["Records"]]
    assert images == [item(pk, wallet={"M": {}}) for pk in "01"]
