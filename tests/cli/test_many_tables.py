import json

import pytest

import tailrace
from tailrace.cli.display import Bars
from tailrace.engine.progress import Phase, Progress
from tests.items import put

FILE = ("-c", "tailrace.toml")
SHOP = '[connections.shop]\nsource = "dynamodb://"\ndestination = "shop.duckdb"\ninclude = ["orders", "users"]\n'


@pytest.fixture
def config(sim, tmp_path):
    """Without streams, so that no run waits to be sure that it has caught up."""
    put(sim.create_table("orders", stream=None, partitions=1), a=1, b=2)
    put(sim.create_table("users", stream=None, partitions=1), a=1)
    path = tmp_path / "tailrace.toml"
    path.write_text(SHOP)
    return path


def by_table(result):
    return {outcome["table"]: outcome for outcome in json.loads(result.stdout)["tables"]}


def test_each_job_reports_on_every_table(config, run, sim):
    synced = run("sync", *FILE)
    assert synced.exit_code == 0
    assert [line.split()[0] for line in synced.stdout.splitlines()] == ["orders", "users"]
    assert "INFO users snapshotting: " in synced.stderr

    put(sim.table("users"), new=1)
    verified = run("verify", *FILE)
    assert verified.exit_code == 3
    assert 'users   missing    {"pk":"new"}' in verified.stdout
    assert run("verify", *FILE, "--table", "users", "--repair").exit_code == 0

    assert list(by_table(run("resync", *FILE, "--table", "orders", "--yes", "--json"))) == ["orders"]
    assert [outcome.result.generation for outcome in tailrace.Config(config).status()] == [2, 1]
    heading, _, users = run("status", *FILE).stdout.splitlines()
    assert heading.split()[:4] == ["table", "phase", "live", "rows"]
    assert users.split()[:7] == ["users", "idle,", "no", "sync", "running", "2", "0"]


def test_a_failed_table_gives_status_1_and_the_others_are_synced(config, run, sim):
    sim.delete_table("orders")
    result = run("sync", *FILE, "--json")
    outcomes = by_table(result)
    assert result.exit_code == 1
    assert "Error: orders: There is no table orders" in result.stderr
    assert outcomes["orders"]["error"].startswith("There is no table orders")
    assert outcomes["users"] == {
        "connection": "shop",
        "table": "users",
        "result": {
            "table": "users",
            "generation": 1,
            "items": 1,
            "changes": 0,
            "gaps": [],
            "unloaded": [],
            "plain_copies": [],
        },
        "error": None,
        "idle_patterns": [],
    }


def test_a_connection_is_chosen_by_name(config, run, tmp_path):
    config.write_text(SHOP + SHOP.replace("shop", "copy"))
    assert "It has shop, copy" in run("sync", *FILE, "--connection", "cpoy").stderr
    assert run("sync", *FILE, "--connection", "copy", "--table", "users").exit_code == 0
    assert [path.name for path in tmp_path.glob("*.duckdb")] == ["copy.duckdb"]
    status = run("status", *FILE, "--table", "users")
    assert "copy/users" in status.stdout
    assert status.stderr.startswith("Error: shop/users: ")


def test_check_joins_the_policies_of_all_tables(config, run, sim):
    streamed = sim.create_table("visits")
    config.write_text(SHOP + "[connections.shop.tables.visits]\nenable_stream = true")
    result = run("check", *FILE, "--json")
    statements = json.loads(result.stdout)["iam_policy"]["Statement"]
    assert result.exit_code == 0
    assert {statement["Sid"]: statement["Resource"] for statement in statements} == {
        "ReadTable": [sim.table("orders").arn, sim.table("users").arn],
        "ReadTable2": [streamed.arn],
        "ReadStream": [f"{streamed.arn}/stream/*"],
    }
    unfollowable = run("check", *FILE, "--follow")
    assert (unfollowable.exit_code, unfollowable.stdout.count("FAILED  stream")) == (1, 2)


def test_a_terminal_shows_the_busiest_tables_and_counts_the_rest(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    bars = Bars()
    for number in range(49):
        bars.show(f"table{number}", Progress(Phase.WAITING))
    bars.show("last", Progress(Phase.SNAPSHOTTING, items=5, expected_items=10))
    bars.close()
    screen = capsys.readouterr().err
    for expected in ("last snapshotting", "5 of about 10 items", "and 40 waiting"):
        assert expected in screen
