"""Files that cannot be a whole table, or any table."""

import json

import duckdb
import pytest

import tailrace
from tests.items import item

COMMAND = ("sync", "scan.json", "shop.duckdb", "--key", "pk", "--dest-table", "orders")


@pytest.mark.parametrize("counts", [{"Count": 3, "ScannedCount": 10}, {"Count": 10, "ScannedCount": 10}])
def test_a_filtered_scan_flags_no_row_as_deleted(run, tmp_path, counts):
    items = [item(str(number)) for number in range(10)]
    (tmp_path / "scan.json").write_text(json.dumps({"Items": items, "Count": 10, "ScannedCount": 10}))
    assert run(*COMMAND).exit_code == 0
    (tmp_path / "scan.json").write_text(json.dumps({**counts, "Items": items[:3]}))
    result = run(*COMMAND)
    assert (result.exit_code, "only part of its table" in result.stdout) == (3, True)
    with duckdb.connect("shop.duckdb") as connection:
        assert connection.execute("SELECT count(*) FROM orders WHERE NOT _tailrace_deleted").fetchall() == [(10,)]


@pytest.mark.parametrize(
    ("line", "finding"),
    [
        (b'{"pk": {"N": "7"}}', "(line 5001): the key attribute 'pk' is of type N, but S in the first item"),
        (b'{"pk": {"S": "caf\xe9"}}', "line 5001: this is not UTF-8"),
        (rb'{"pk": {"S": "\ud83d"}}', "(line 5001): a string has half of a surrogate pair"),
    ],
    ids=["key type", "latin-1", "surrogate"],
)
def test_a_bad_line_is_named(run, tmp_path, line, finding):
    good = [json.dumps(item(f"{number} 🙂 \\ud83d")).encode() for number in range(5000)]
    (tmp_path / "scan.json").write_bytes(b"\n".join([*good, line, *good[:3]]))
    result = run(*COMMAND)
    assert (result.exit_code, finding in result.stderr) == (1, True), result.stderr


def test_a_file_with_another_key_type_replaces_nothing(tmp_path, duckdb_warehouse):
    (file := tmp_path / "items.json").write_text('{"id": {"S": "a"}}')
    settings = {"key": "id", "dest_table": "orders"}
    tailrace.sync(file, duckdb_warehouse.location, **settings)
    file.write_text('{"id": {"N": "1"}}')
    with pytest.raises(tailrace.UsageError, match="its key id is text and here number"):
        tailrace.sync(file, duckdb_warehouse.location, **settings)
    assert duckdb_warehouse.query("SELECT id, _tailrace_deleted FROM orders") == [("a", False)]
