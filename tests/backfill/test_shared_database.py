"""A backfill in a PostgreSQL that others pool, publish or hold up."""

import threading

import pytest

from tailrace.backfill.ledger import LEDGER
from tests import drivers
from tests.warehouses import SESSION_STATE


def test_no_transaction_leaves_anything_for_a_poolers_next_client(postgres, monkeypatch):
    left = []
    drivers.after(
        monkeypatch, "COMMIT", lambda cursor: left.append(cursor.connection.execute(SESSION_STATE).fetchall())
    )
    postgres.manifest(postgres.file("a", 1))
    assert postgres.run(time_limit=60, dedupe_key="id").rows == 1
    assert len(left) > 3
    assert not any(left)


@pytest.mark.parametrize("is_of_the_release", [False, True])
def test_a_published_ledger_is_kept(postgres, is_of_the_release):
    postgres.query("CREATE PUBLICATION everything FOR ALL TABLES")
    try:
        postgres.manifest(postgres.file("a", 1))
        postgres.run()
        if is_of_the_release:
            postgres.query(f"ALTER TABLE {LEDGER} REPLICA IDENTITY DEFAULT")
        postgres.manifest(postgres.file("b", 2))
        assert (postgres.run().problems, postgres.ids()) == ([], [1, 2])
    finally:
        postgres.query("DROP PUBLICATION everything")


@pytest.mark.usefixtures("short_database_deadlines")
def test_a_request_to_stop_ends_a_copy_that_hangs(postgres, monkeypatch):
    stop = threading.Event()
    drivers.before(monkeypatch, "COPY", lambda _: threading.Timer(1, stop.set).start())
    postgres.query(
        "CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN PERFORM pg_sleep(600); RETURN NULL; END $$; "
        "CREATE TRIGGER hang AFTER INSERT ON orders EXECUTE FUNCTION hang()"
    )
    postgres.manifest(postgres.file("a", 1))
    result = postgres.run(stop=stop)
    assert (result.stopped, result.problems, postgres.ids()) == (True, [], [])
