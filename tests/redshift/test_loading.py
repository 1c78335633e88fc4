"""Staged files, COPY, and transactions that fail."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tailrace.errors import OvertakenError, TailraceError, UsageError
from tailrace.model.checkpoint import Gap, Shard, ShardState, StreamPosition
from tests.destinations.replica import Replica, put
from tests.redshift.standin.backend import conflict
from tests.redshift.standin.cluster import ROLE, cut
from tests.redshift.warehouse import RedshiftWarehouse


def raise_conflict():
    raise conflict()


def test_files_are_staged_for_the_length_of_a_commit(warehouse, cluster, orders, monkeypatch):
    monkeypatch.setattr("tailrace.destinations.redshift.bucket._FILE_BYTES", 1)
    monkeypatch.setattr("tailrace.clients.aws.s3.KEYS_PER_DELETE", 3)
    staged = []
    cluster.once("before", "COMMIT", lambda: staged.extend(warehouse.objects()))
    orders.write({"id": 1}, {"id": 2}, {"id": 3})
    assert [url.rpartition("/")[2] for url in staged] == ["0.parquet", "1.parquet", "2.parquet", "manifest.json"]
    assert (orders.values(), warehouse.objects()) == ([(1, False), (2, False), (3, False)], [])


@pytest.mark.usefixtures("small_parcels")
def test_parcels_take_one_copy_and_outlast_a_conflict_and_a_lost_reply(warehouse, cluster, orders):
    orders.write({"id": 1, "v": "a"})
    cluster.received.clear()
    parcels = [orders.parcel(put({"id": 2}, 5)), orders.parcel(put({"id": 3, "v": "longer"}, 5))]
    assert not cluster.received
    cluster.once("before", "COMMIT", raise_conflict)
    cluster.once("after", "COMMIT", cut)
    orders.deliver(*parcels)
    assert (cluster.count("BEGIN"), cluster.count("COPY")) == (3, 2)
    assert (orders.values(), warehouse.objects()) == ([(1, "a", False), (2, None, False), (3, "longer", False)], [])


def test_opening_removes_what_a_crash_left_of_its_own_table_only(warehouse, cluster, orders):
    def write_and_leave_the_files(replica, row):
        staged = {}
        cluster.once(
            "before", "COMMIT", lambda: staged.update({url: warehouse.read(url) for url in warehouse.staged()})
        )
        replica.write(row)
        for url, content in staged.items():
            cluster.s3.put_object(Bucket="staging", Key=url.removeprefix("s3://staging/"), Body=content)

    for replica in [Replica(warehouse, schema="other"), Replica(warehouse, "orders_2")]:
        write_and_leave_the_files(replica, {"id": 1})
    foreign = warehouse.objects()
    write_and_leave_the_files(orders, {"id": 1, "large": "x" * 70_000})
    assert len(warehouse.objects("staged")) == 6
    orders.restart()
    assert (warehouse.objects("staged"), len(warehouse.objects("kept"))) == (foreign, 1)


def test_a_load_error_is_explained_and_leaves_nothing(warehouse, cluster, orders):
    for reason in ("An earlier reason", "String length exceeds DDL length"):
        cluster.load_errors.append((7, "note", 1204, reason))
        with pytest.raises(TailraceError) as failure:
            orders.write({"id": 1, "note": "a"})
        assert str(failure.value) == (
            f"Redshift could not load the staged rows: column note, row 7: {reason} (code 1204). Nothing is lost."
        )
    assert (warehouse.objects(), orders.destination.peek()) == ([], None)
    orders.write({"id": 1, "note": "a"})
    assert orders.values() == [(1, "a", False)]


def test_check_tries_the_role_and_changes_nothing(warehouse, cluster):
    def check(role):
        with closing(RedshiftWarehouse(f"{warehouse.location}&iam_role={role}", warehouse.staging)) as named:
            named.destination().check()

    cluster.default_role = None
    check(ROLE)
    with pytest.raises(TailraceError, match=r"Cannot find default IAM role.*must be attached"):
        check("default")
    with pytest.raises(TailraceError, match=r"not authorized to assume.*role/loader2.*must be attached"):
        check(f"{ROLE}2")
    assert (warehouse.objects(), warehouse.types("_tailrace_checkpoints")) == ([], {})


@pytest.mark.parametrize(
    ("staging", "error", "message"),
    [
        (None, UsageError, "Add --staging"),
        ("s3://staging/it's", UsageError, "is not s3://BUCKET/PREFIX"),
        ("s3://no-such-bucket", TailraceError, "NoSuchBucket"),
    ],
)
def test_a_run_that_cannot_stage_does_not_overtake_one_that_can(warehouse, orders, staging, error, message):
    with pytest.raises(error, match=message):
        warehouse.destination(staging=staging).open()
    orders.write({"id": 1})


@pytest.mark.parametrize(
    ("moment", "statement", "fault"),
    [
        ("before", "LOCK", cut),
        ("before", "COPY", raise_conflict),
        ("after", "COPY", cut),
        ("before", "ALTER TABLE .* RENAME", raise_conflict),
        ("before", "COMMIT", raise_conflict),
        ("before", "COMMIT", cut),
        ("after", "COMMIT", cut),
    ],
)
def test_conflicts_and_cut_connections_are_outlasted(warehouse, cluster, orders, moment, statement, fault):
    orders.write({"id": 1, "v": 1})
    orders.advance(gap=Gap("records were trimmed", 1, 2))
    cluster.received.clear()
    cluster.once(moment, statement, fault)
    orders.write({"id": 2, "v": {"Kept": "Case"}, "large": "x" * 70_000})
    assert cluster.count("BEGIN") == 2
    assert orders.values() == [(1, "1", None, False), (2, '{"Kept":"Case"}', "x" * 70_000, False)]
    assert (len(orders.destination.summary().gaps), warehouse.objects("staged")) == (1, [])


def test_of_processes_that_start_at_once_exactly_one_owns_the_table(warehouse):
    with ThreadPoolExecutor(4) as threads:
        replicas = list(threads.map(lambda _: Replica(warehouse, schema="fresh"), range(4)))
        outcomes = [threads.submit(replica.write, {"id": 1}) for replica in replicas]
    assert sorted(type(done.exception()).__name__ for done in outcomes) == ["NoneType", *[OvertakenError.__name__] * 3]


def test_a_checkpoint_of_thousands_of_shards(warehouse, orders):
    name = "shardId-{:020}-0123abcd".format
    shards = {name(n): Shard(name(n + 1), n, ShardState.UNFINISHED, 1.5, sequence="9" * 40) for n in range(8000)}
    orders.advance(stream=StreamPosition("arn", 1, 2, shards), source_id="€ " * 30_000)
    orders.write({"id": 1})
    assert warehouse.query("SELECT count(*) FROM _tailrace_checkpoints")[0][0] > 50
    assert orders.restart().checkpoint == orders.checkpoint
    orders.advance(stream=None, source_id="1")
    orders.commit()
    assert orders.restart().checkpoint == orders.checkpoint
