import json
import subprocess
import sys
import zipfile
from io import BytesIO

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.decode.masks import Mask
from tailrace.model.keys import key_digest
from tailrace.model.secret import secret_check
from tailrace.model.values import Item, Value, encode_json, plain
from tailrace.streaming import template
from tailrace.streaming.forwarder import records
from tailrace.streaming.forwarder.items import Masker
from tailrace.streaming.forwarder.records import RecordConverter
from tests import strategies
from tests.items import item
from tests.streaming.events import LABEL, STREAM_ARN, exact, record

SECRET = b"a secret of some length"
URL = "s3://bucket/overflow/x.json"

_names = st.sampled_from(["a", "A", "b", "a.b", "a_b", "firstName", "c", "{0}"])
_paths = st.lists(st.sampled_from(["a", "b", "a.b", "a[*].c", "b.a.b", "first_name", "c.first-name"]), max_size=2)
_nested = st.recursive(
    strategies.values,
    lambda inner: (
        st.dictionaries(_names, inner, max_size=3).map(lambda members: Value(M=members))
        | st.lists(inner, max_size=2).map(lambda elements: Value(L=elements))
    ),
    max_leaves=4,
)
_key_values = st.one_of(
    st.builds(Value, S=strategies.texts),
    st.builds(Value, N=strategies.numbers),
    st.builds(Value, B=strategies.binaries),
)


def change_of(stream_record, masks=None):
    return RecordConverter(masks or Masker()).change_of(stream_record)


def members_of(encoded):
    return {name: bytes(raw) for name, raw in msgspec.json.decode(encoded, type=dict[str, msgspec.Raw]).items()}


def plain_json(typed):
    return encode_json(plain(Value(M=typed)))


@settings(max_examples=200)
@given(
    keys=st.dictionaries(st.sampled_from(["pk", "Sk"]), _key_values, min_size=1),
    body=st.dictionaries(_names | strategies.names, _nested, max_size=5),
    block=_paths,
    hashed=_paths,
    hashed_key=st.sampled_from([[], ["pk"]]),
)
def test_values_masks_and_digest_are_those_of_the_model(keys, body, block, hashed, hashed_key):
    typed, hashed = body | keys, hashed + hashed_key
    image = msgspec.to_builtins(typed)
    change = change_of(record(1, image, image, key=keys), Masker(block, hashed, SECRET))
    members, mask = members_of(change.encoded()), Mask(block, hashed, SECRET)

    assert members["new_image"] == members["old_image"] == plain_json(mask.apply(typed))
    assert members["keys"] == plain_json(mask.apply(keys))
    assert change.key_digest == key_digest(mask.apply(keys), tuple(keys)).hex()
    binary = sorted(name for name, value in mask.apply(typed).items() if value.B is not None)
    assert json.loads(members.get("binary_names", "{}")).get("new_image", []) == binary


def test_a_record_has_the_documented_members():
    change = change_of(
        record(7, item("a", "1.50", card={"S": "4111"}, photo={"B": "AAE="})), Masker(["card"], ["x"], SECRET)
    )
    assert json.loads(change.encoded()) == {
        "format": 1,
        "event_name": "INSERT",
        "event_time": 1_700_000_000,
        "table_name": "orders",
        "stream_label": LABEL,
        "key_digest": key_digest({"pk": Value(S="a")}, ("pk",)).hex(),
        "version": "0000000000000000000100000000000000000007",
        "keys": {"pk": "a"},
        "new_image": {"pk": "a", "v": 1.5, "photo": "AAE="},
        "binary_names": {"new_image": ["photo"]},
        "masks": {"version": 2, "block": ["card"], "hash": ["x"], "secret_check": secret_check(SECRET)},
    }


def test_only_a_delete_by_ttl_is_marked_as_expired():
    ttl = {"type": "Service", "principalId": "dynamodb.amazonaws.com"}
    removals = [record(1, old=item("a"), userIdentity=identity) for identity in (ttl, None)]
    assert [json.loads(change_of(each).encoded()).get("expired") for each in removals] == [True, None]


@pytest.mark.parametrize(
    "path",
    [
        "aws-lambda-go/dynamodb-event.json",
        "aws-lambda-go/dynamodb-time-window-event.json",
        "aws-sam-cli/DynamoDBUpdate.json",
    ],
)
def test_public_lambda_events_keep_their_values(samples, path):
    # Two of the files have placeholders for their ARNs.
    text = (samples / path).read_text().replace("{{{table}}}", "orders").replace("stream-ARN", STREAM_ARN)
    records = json.loads(text)["Records"]
    assert records
    for each in records:
        members, body = members_of(change_of(each).encoded()), each["dynamodb"]
        assert json.loads(members["event_time"]) == body.get("ApproximateCreationDateTime")
        for field, name in [("keys", "Keys"), ("new_image", "NewImage"), ("old_image", "OldImage")]:
            assert members.get(field) == (plain_json(msgspec.convert(body[name], Item)) if name in body else None)


@pytest.mark.parametrize(
    ("fitting", "offending"),
    [
        ({"S": "€" * 21_845}, {"S": "€" * 21_846}),
        ({"S": "\\u0000"}, {"S": "a\0b"}),
        ({"N": "-" + "9" * 38}, {"N": "1E38"}),
        ({"N": "1E-37"}, {"N": "1E-38"}),
        ({"SS": ["1" * 50]}, {"NS": ["1", "7E60"]}),
        ({"B": "AAAA" * 16_383}, {"BS": ["AAAA" * 16_384]}),
        ({"L": [{"M": {"n" * 65_535: {"NULL": True}}}]}, {"L": [{"M": {"n" * 65_536: {"NULL": True}}}]}),
    ],
    ids=["text", "nul", "digits", "decimals", "set", "binary", "name"],
)
def test_only_what_super_cannot_hold_is_left_out(fitting, offending):
    change = change_of(record(1, item("a", x=fitting)))
    assert records.fits(change, change.encoded())

    change = change_of(record(1, item("a", x=offending, y=fitting), item("a", x=fitting)))
    assert not records.fits(change, change.encoded())
    expected = exact(change.encoded()) | {"overflow": URL, "omitted": ["x"]}
    del expected["new_image"]["x"]
    assert exact(records.overflow_pointer(URL, change)) == expected


def test_an_offending_name_is_not_repeated_as_it_is():
    change = change_of(record(1, item("a") | {"a\0b": {"B": "AAE="}, "n" * 65_536: {"N": "1"}}))
    sent = exact(records.overflow_pointer(URL, change))
    assert sent["omitted"] == ["a␀0b", "n" * 65_535]
    assert "binary_names" not in sent


def test_a_record_too_large_for_kinesis_keeps_its_new_image_first():
    image = item("a") | {f"part{number}": {"B": "AAAA" * 15_000} for number in range(9)}
    change = change_of(record(1, image, image))
    assert not records.fits(change, change.encoded())
    data = records.overflow_pointer(URL, change)
    assert len(data) <= records.RECORD_BYTES
    assert exact(data)["new_image"].keys() == image.keys()
    assert exact(data)["omitted"] == sorted(image.keys() - exact(data)["old_image"].keys())


def test_names_that_alone_are_too_large_for_kinesis_still_give_a_record():
    image = item("a") | {"\x01" * 390 + str(number): {"BOOL": True} for number in range(1000)}
    data = records.overflow_pointer(URL, change_of(record(1, image, image)))
    assert len(data) <= records.RECORD_BYTES
    assert exact(data)["keys"] == {"pk": "a"}


_IMPORT_ALONE = """
import importlib, sys
import boto3, botocore.config
before = set(sys.modules)
sys.path.insert(0, sys.argv[1])
module, _, function = sys.argv[2].rpartition(".")
getattr(importlib.import_module(module), function)
for name in set(sys.modules) - before:
    if name.partition(".")[0] not in sys.stdlib_module_names:
        print(sys.modules[name].__file__)
"""


def test_the_zip_needs_only_the_standard_library_and_boto3(tmp_path):
    path = tmp_path / "forwarder.zip"
    path.write_bytes(template.forwarder_zip())
    command = [sys.executable, "-I", "-c", _IMPORT_ALONE, str(path), template.HANDLER]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert sorted(imported) == [
        f"{path}/{name}" for name in zipfile.ZipFile(BytesIO(template.forwarder_zip())).namelist()
    ]
