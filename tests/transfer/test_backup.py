import gzip
import json
import threading
from pathlib import Path

import duckdb
import pytest
from msgspec import Raw
from msgspec.structs import replace
from typer.testing import CliRunner

import tailrace
from tailrace.cli.commands import app
from tailrace.errors import InputError, StoppedError, TailraceError
from tailrace.sources.export.discovery import find_exports, plan_exports
from tailrace.sources.export.writer import Draft
from tailrace.transfer import backup as backing_up
from tailrace.transfer.definition import Definition, Index, create_like, enable_ttl, read_definition
from tests.exports import ExportTree
from tests.sim import Faults
from tests.transfer.tables import AWKWARD, item, key_schema, table_named

SHOP = Definition(
    key=("pk",),
    types={"pk": "S", "state": "S"},
    indexes=[Index("by_state", ["state"], [], "ALL")],
    tags={"team": "shop"},
    point_in_time_recovery=True,
    recovery_days=7,
    ttl_attribute="expires",
)


@pytest.fixture
def source(sim):
    table = sim.create_table("source")
    for each in (AWKWARD, *map(item, range(50))):
        table.put(each)
    return table


def test_items_and_definition_survive_a_round_trip_under_faults(sim, runtime, tmp_path, monkeypatch):
    monkeypatch.setattr(backing_up, "FILE_BYTES", 1)
    create_like(table_named("source"), SHOP, runtime)
    enable_ttl(table_named("source"), SHOP, runtime)
    for each in (AWKWARD, item("largest", 409_000), *(item(number, state="new") for number in range(100))):
        sim.table("source").put(each)
    sim.faults = Faults(throttle=0.05, dropped_connection=0.05, unprocessed_items=0.2, scan_page_items=3)
    saved = tailrace.backup("dynamodb://source", tmp_path, max_rcu=0)
    restored = tailrace.restore(tmp_path, "dynamodb://target")
    assert (saved.items, restored.items, restored.created) == (102, 102, True)
    assert saved.files > 32
    assert sim.table("target").items() == sim.table("source").items()
    origin = {"tailrace:restored-from": sim.table("source").arn}
    assert read_definition(table_named("target", runtime), runtime) == replace(SHOP, tags=SHOP.tags | origin)


def test_the_commands_work_through_s3_on_ministack(ministack):
    dynamodb = ministack.client("dynamodb")
    ministack.client("s3").create_bucket(Bucket="backups")
    dynamodb.create_table(
        TableName="backed-up",
        KeySchema=key_schema("pk", "at"),
        AttributeDefinitions=[
            {"AttributeName": "pk", "AttributeType": "B"},
            {"AttributeName": "at", "AttributeType": "N"},
        ],
        BillingMode="PAY_PER_REQUEST",
    )
    items = [{"pk": {"B": b"\0\xff"}, "at": {"N": str(number)}, "no": {"NULL": True}} for number in range(3)]
    for each in items:
        dynamodb.put_item(TableName="backed-up", Item=each)
    saved = CliRunner().invoke(app, ["backup", "dynamodb://backed-up", "s3://backups/nightly", "--read-percent", "90"])
    assert "Backed up 3 items" in saved.stdout
    assert "not a point in time" in saved.stdout
    restored = CliRunner().invoke(app, ["restore", "s3://backups/nightly", "dynamodb://restored", "--json"])
    assert (restored.exit_code, json.loads(restored.stdout)["items"]) == (0, 3)
    assert sorted(dynamodb.scan(TableName="restored")["Items"], key=lambda each: each["at"]["N"]) == items


def test_a_capped_restore_keeps_large_items_and_drops_replication_attributes(sim, tmp_path):
    source = sim.create_table("source")
    source.put(item("large", 3000))
    source.put(item("replicated") | {"aws:rep:deleting": {"BOOL": False}})
    tailrace.backup("dynamodb://source", tmp_path, max_rcu=0)
    tailrace.restore(tmp_path, "dynamodb://target", max_wcu=1000)
    restored = sorted(sim.table("target").items(), key=lambda each: each["pk"]["S"])
    assert restored == [item("large", 3000), item("replicated")]


def test_an_item_takes_one_line_however_the_service_spaces_it():
    draft = Draft()
    draft.add([Raw(json.dumps(item("a\nb"), indent=2))])
    assert list(map(json.loads, gzip.decompress(draft.finish()).splitlines())) == [{"Item": item("a\nb")}]


def test_an_unfinished_backup_is_never_read(sim, source, tmp_path):
    stop = threading.Event()
    sim.before_request = lambda operation, request: sim.calls["Scan"] == 20 and stop.set()
    with pytest.raises(StoppedError):
        tailrace.backup("dynamodb://source", tmp_path, max_rcu=0, workers=1, stop=stop)
    assert list(tmp_path.rglob("*.json.gz"))
    with pytest.raises(InputError, match="has finished"):
        tailrace.restore(tmp_path, "dynamodb://target")


def test_a_table_that_is_replaced_meanwhile_fails_the_backup(sim, source, tmp_path):
    def replace_table(operation, request):
        if (operation, sim.calls["Scan"]) == ("Scan", 5):
            sim.delete_table("source")
            sim.create_table("source")

    sim.before_request = replace_table
    with pytest.raises(TailraceError, match="deleted and created again"):
        tailrace.backup("dynamodb://source", tmp_path, max_rcu=0)


def test_sync_reads_a_backup_and_follows_on_from_the_start_of_its_scan(sim, source, tmp_path):
    started_at = sim.now

    def delete_behind_the_scan(operation, request):
        if (operation, request.get("Segment")) == ("Scan", 31):
            source.delete(source.items()[0])
            source.rollover()
            sim.advance(3600)

    sim.before_request = delete_behind_the_scan
    saved = tailrace.backup("dynamodb://source", tmp_path / "backups", max_rcu=0, workers=1)
    sim.before_request = None
    assert saved.started_at - started_at < 60 < saved.ended_at - started_at
    assert tailrace.sync(tmp_path / "backups", tmp_path / "old.duckdb").items == 51
    tailrace.sync("dynamodb://source", tmp_path / "live.duckdb", from_export=saved.location)
    with duckdb.connect(tmp_path / "live.duckdb") as connection:
        assert connection.sql("SELECT count(*) FROM source WHERE NOT _tailrace_deleted").fetchall() == [(50,)]


def test_no_incremental_export_carries_a_backup_on(source, tmp_path):
    saved = tailrace.backup("dynamodb://source", tmp_path, max_rcu=0)
    tree = ExportTree(tmp_path, key=("pk",), table_arn=source.arn, table_id=source.table_id)
    tree.incremental(saved.started_at, saved.started_at + 900, puts=[item("later")])
    restored = tailrace.restore(tmp_path, "dynamodb://target")
    assert (restored.exports, restored.changes) == ([Path(saved.location).name], 0)
    assert "cannot carry a backup on" in restored.unloaded[0]
    with pytest.raises(InputError, match="not a point in time"):
        plan_exports(find_exports(str(tmp_path)), saved.started_at)


@pytest.mark.parametrize(
    ("edit", "message"),
    [({"format": 2}, "made by a newer Tailrace"), ({"indexes": 1}, "is damaged")],
)
def test_a_definition_that_cannot_be_read_is_refused(sim, tmp_path, edit, message):
    ExportTree(tmp_path, key=("pk",)).full([item("a")])
    (path,) = tmp_path.rglob("manifest-summary.json")
    definition = {"format": 1, "key": ["pk"], "types": {"pk": "S"}} | edit
    summary = json.loads(path.read_text())
    path.write_text(json.dumps(summary | {"tailraceDefinition": definition, "endTime": summary["exportTime"]}))
    with pytest.raises(InputError, match=message):
        tailrace.restore(tmp_path, "dynamodb://target")
    assert sim.calls["CreateTable"] == 0


def test_an_existing_table_must_have_the_key_and_keeps_its_settings(sim, source, tmp_path):
    source.ttl_attribute = "expires"
    tailrace.backup("dynamodb://source", tmp_path, max_rcu=0)
    sim.create_table("numbered", {"pk": "N"})
    with pytest.raises(TailraceError, match=r"its key is pk \(N\), not pk \(S\)"):
        tailrace.restore(tmp_path, "dynamodb://numbered")
    target = sim.create_table("target")
    assert "TTL by expires" in tailrace.restore(tmp_path, "dynamodb://target").left_behind
    assert (target.ttl_attribute, target.items()) == (None, source.items())
