import pytest
from typer.testing import CliRunner

import tailrace
from tailrace.cli.commands import app
from tailrace.errors import InputError, TailraceError
from tailrace.transfer import restore as restoring
from tests.exports import T0, ExportTree
from tests.transfer.tables import AWKWARD, item

TARGET = "dynamodb://target"


@pytest.mark.parametrize("ion", [False, True])
def test_incremental_exports_are_applied_in_order_up_to_a_hole(sim, tmp_path, ion):
    tree = ExportTree(tmp_path, key=("pk",), ion=ion)
    tree.full([AWKWARD, item("a"), item("b")], files=2)
    tree.incremental(T0, T0 + 900, puts=[item("a", v="1"), item("c")], deletes=[item("b")])
    tree.incremental(T0 + 900, T0 + 1800, puts=[item("a", v="2")], deletes=[item("c")], old_images=False)
    tree.incremental(T0 + 2700, T0 + 3600, puts=[item("beyond")])
    result = CliRunner().invoke(app, ["restore", str(tmp_path), TARGET])
    assert result.exit_code == 3
    assert "Restored 3 items and 5 changes into the new table target" in result.stdout
    assert "later ones were not loaded" in result.stdout
    assert sorted(sim.table("target").items(), key=lambda each: each["pk"]["S"]) == [item("a", v="2"), AWKWARD]


def test_an_incremental_export_that_overlaps_is_reported(sim, tmp_path):
    tree = ExportTree(tmp_path, key=("pk",))
    tree.full([item("a")])
    tree.incremental(T0 - 60, T0 + 900, puts=[item("later")])
    result = CliRunner().invoke(app, ["restore", str(tmp_path), TARGET, "--key", "pk"])
    assert (result.exit_code, sim.table("target").items()) == (3, [item("a")])
    assert "none starts at 2023-11-14T22:13:20.125Z" in result.stdout


def test_an_unanswered_write_holds_back_the_next_export(sim, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(restoring, "SETTLING_SECONDS", 0)
    caplog.set_level("INFO", "tailrace")
    tree = ExportTree(tmp_path, key=("pk",))
    tree.full([item("a")])
    tree.incremental(T0, T0 + 900, puts=[item("a", v="1")])
    sim.fail_next("BatchWriteItem", "InternalServerError")
    tailrace.restore(tmp_path, TARGET)
    assert "A write went unanswered" in caplog.text
    assert sim.table("target").items() == [item("a", v="1")]


def test_a_filled_table_needs_overwrite_and_keeps_its_other_items(sim, tmp_path):
    ExportTree(tmp_path, key=("pk",)).full([item("a", v="exported")])
    target = sim.create_table("target")
    target.put(item("a", v="newer"))
    target.put(item("b"))
    with pytest.raises(TailraceError, match="not empty"):
        tailrace.restore(tmp_path, TARGET)
    assert not tailrace.restore(tmp_path, TARGET, overwrite=True, from_table="orders").created
    assert sorted(target.items(), key=lambda each: each["pk"]["S"]) == [item("a", v="exported"), item("b")]


def test_a_key_without_its_sort_key_is_refused(sim, tmp_path):
    ExportTree(tmp_path).full([item("a") | {"at": {"N": str(number)}} for number in range(2)], files=2)
    with pytest.raises(InputError, match="not their whole key"):
        tailrace.restore(tmp_path, TARGET, key="pk")
    assert sim.calls["CreateTable"] == 0
    assert tailrace.restore(tmp_path, TARGET, key="pk,at").created
    assert (sim.table("target").key_types, sim.table("target").count) == ({"pk": "S", "at": "N"}, 2)


def test_a_real_export(sim, samples):
    assert tailrace.restore(samples / "scylla-full-export", TARGET, key="id").items == 3
    items = {each["id"]["S"]: each for each in sim.table("target").items()}
    assert sorted(items["K3TXQk84Si"]["k"]["BS"]) == ["aXMgZmFzdA==", "c2N5bGxhZGI="]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["restore", ".", TARGET], 2, "Add --key"),
        (["restore", ".", TARGET, "--key", "id"], 1, "the key attribute 'id' is missing"),
        (["restore", ".", TARGET, "--max-wcu", "-1"], 2, "--max-wcu is -1"),
        (["restore", ".", TARGET, "--max-rcu", "-1"], 2, "--max-rcu is -1"),
        (["restore", ".", TARGET, "--key", "pk", "--from-table", "users"], 2, "table/orders, not of users"),
        (["backup", "dynamodb://source", "new/AWSDynamoDB"], 2, "Name the folder that holds"),
        (["restore", TARGET, "."], 2, "The order is"),
        (["restore", ".", "arn:aws:dynamodb:us-east-1:1:table/target", "--key", "pk"], 1, "its own account"),
        (["backup", TARGET, "new"], 1, "There is no table target"),
        (["backup", "dynamodb://source", "new", "--max-rcu", "1", "--read-percent", "1"], 2, "Give one of them"),
        (["backup", "dynamodb://denied", "new"], 1, "docs/backup.md lists the permissions"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(sim, tmp_path, monkeypatch, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    ExportTree(tmp_path).full([item("a")])
    sim.create_table("source")
    sim.deny("DescribeTable", "denied")
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert (sim.calls["CreateTable"], (tmp_path / "new").exists()) == (0, False)


def test_a_key_that_a_later_item_lacks_is_refused_before_the_table_is_made(sim, tmp_path):
    ExportTree(tmp_path).full([{"id": {"S": "a"}, "email": {"S": "a@a"}}, {"id": {"S": "b"}}], files=1)
    with pytest.raises(InputError, match="line 2: the key attribute 'email' is missing"):
        tailrace.restore(tmp_path, TARGET, key="email")
    assert sim.calls["CreateTable"] == 0
    result = tailrace.check(str(tmp_path), str(tmp_path / "shop.duckdb"), key="email")
    assert ["line 2" in each.detail for each in result.findings if each.name == "snapshot" and not each.ok] == [True]
