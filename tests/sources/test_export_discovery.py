import shutil
import uuid

import pytest

from tailrace.clients.aws.client import AwsClient, AwsError
from tailrace.errors import InputError, TransientError, UsageError
from tailrace.sources.export.discovery import find_exports, is_export
from tailrace.sources.export.reader import ExportReader, key_from_incrementals
from tailrace.sources.snapshot import START
from tests.exports import T0, ExportTree, data_files

ITEM = {"id": {"S": "a"}}


@pytest.fixture
def tree(tmp_path):
    return ExportTree(tmp_path / "backups" / "2023")


@pytest.fixture
def bucket(ministack):
    name = f"exports-{uuid.uuid4().hex}"
    ministack.client("s3").create_bucket(Bucket=name)
    return name


def test_summaries_are_read(tree):
    first, second = tree.full([ITEM]), tree.incremental(T0, T0 + 900)
    found = find_exports(str(tree.root))
    assert [(e.id, e.full, e.since, e.until, e.item_count) for e in found] == [
        (first.name, True, None, T0, 1),
        (second.name, False, T0, T0 + 900, 0),
    ]
    assert (found[0].table_arn, found[0].table_id) == (tree.table_arn, "table-1")


def test_any_level_of_the_tree_can_be_named(tree, tmp_path, monkeypatch):
    tree.full([ITEM])
    folder = tree.incremental(T0, T0 + 900, puts=[ITEM])
    monkeypatch.chdir(folder)
    counts = {tmp_path: 2, tree.root: 2, folder.parent: 2, folder: 1, folder / "manifest-summary.json": 1, ".": 1}
    for location, count in counts.items():
        assert is_export(str(location))
        exports = find_exports(str(location))
        assert (len(exports), key_from_incrementals(exports)) == (count, ("id",))


def test_an_exports_folder_can_be_renamed(tree, tmp_path):
    renamed = str(shutil.move(tree.full([ITEM]), tmp_path / "friday"))
    assert is_export(renamed)
    reader = ExportReader(*find_exports(renamed), ("id",))
    assert reader.read(*reader.parts(), START, 1).changes[0].item["id"].S == "a"


def test_what_is_no_export(tree, tmp_path):
    assert not is_export(str(tmp_path))
    assert not is_export(str(tmp_path / "missing"))
    with pytest.raises(InputError, match="no DynamoDB export in"):
        find_exports(str(tmp_path))
    with pytest.raises(InputError, match="No such file"):
        find_exports(str(tmp_path / "missing"))
    assert not is_export(str(data_files(tree.full([ITEM]))[0]))


def test_unfinished_exports_are_passed_over(tree, caplog):
    running = tree.unfinished()
    with pytest.raises(InputError, match=r"No export .* has finished"):
        find_exports(str(tree.root))
    done = tree.full([ITEM])
    assert [export.id for export in find_exports(str(tree.root))] == [done.name]
    assert f"Passing over {running}" in caplog.text


def test_several_tables_are_listed(tree):
    tree.full([ITEM])
    users = ExportTree(tree.root, "users").full([ITEM])
    with pytest.raises(InputError, match=r"(?s)2 tables.*table/orders.*table/users"):
        find_exports(str(tree.root))
    assert find_exports(str(users))[0].table_arn.endswith("users")


def test_a_filtered_export_is_refused(tree):
    assert find_exports(str(tree.full([ITEM], filterSpecification=None)))
    with pytest.raises(InputError, match="only part of the table"):
        find_exports(str(tree.full([ITEM], filterSpecification={"filterExpression": "a > :b"})))


@pytest.mark.parametrize("content", [b"", b'{"exportArn": "a', b"[]", b"{}", b"\xc3\x28 garbage"])
def test_a_corrupt_summary_is_named(tree, content):
    (tree.full([ITEM]) / "manifest-summary.json").write_bytes(content)
    with pytest.raises(InputError, match=r"manifest-summary\.json is not"):
        find_exports(str(tree.root))


@pytest.mark.parametrize("prefix", ["", "my exports/orders"])
def test_s3(tree, ministack, bucket, prefix, monkeypatch):
    full = tree.full([{"id": {"S": f"{number}"}, "pad": {"S": "x" * 100_000}} for number in range(25)])
    tree.incremental(T0, T0 + 900, deletes=[ITEM])
    tree.unfinished()
    url = tree.upload(ministack.client("s3"), bucket, prefix)
    requests = []
    call = AwsClient.attempt
    monkeypatch.setattr(AwsClient, "attempt", lambda *args, **kwargs: requests.append(kwargs) or call(*args, **kwargs))

    exports = find_exports(f"{url}?region=us-east-1")
    assert key_from_incrementals(exports) == ("id",)
    reader = ExportReader(exports[0], ("id",))
    [part], cursor, ids = reader.parts(), START, []
    while cursor is not None:
        page = reader.read(part, cursor, 1)
        ids += [int(change.item["id"].S) for change in page.changes]
        cursor = page.cursor

    assert ids == list(range(25))
    assert sum(request.get("Key", "").endswith(part) for request in requests) == 1
    assert not any("data" in request.get("Prefix", "") for request in requests)
    assert len(find_exports(f"s3://{bucket}")) == 2
    one = f"{url.rstrip('/')}/AWSDynamoDB/{full.name}/"
    assert [export.id for export in find_exports(one) + find_exports(f"{one}manifest-summary.json")] == [full.name] * 2


def test_s3_failures(tree, ministack, bucket):
    with pytest.raises(InputError, match=f"no DynamoDB export in s3://{bucket}/nothing"):
        find_exports(f"s3://{bucket}/nothing")
    with pytest.raises(AwsError, match="NoSuchBucket"):
        find_exports(f"s3://{bucket}-missing/x")
    with pytest.raises(UsageError, match="names no bucket"):
        find_exports("s3://")
    data_files(tree.full([ITEM]))[0].unlink()
    reader = ExportReader(*find_exports(tree.upload(ministack.client("s3"), bucket)), ("id",))
    with pytest.raises(InputError, match=r"data file s3://.* is missing"):
        reader.read(*reader.parts(), START, 1)


def test_unreachable_s3_can_be_tried_again():
    with pytest.raises(TransientError):
        find_exports("s3://bucket/prefix")
