"""A backfill in a PostgreSQL that others pool, publish or hold up."""

import threading

import pytest

from tailrace.backfill.database import Database
from tailrace.backfill.ledger import LEDGER
from tests.warehouses import SESSION_STATE


def test_no_transaction_leaves_anything_for_a_poolers_next_client(postgres, monkeypatch):
    def transact_and_look(database, work):
        result = transact(database, work)
        left.append(database._server._pool._idle[0].execute(SESSION_STATE).fetchall())
        return result

    transact, left = Database.transact, []
    monkeypatch.setattr(Database, "transact", transact_and_look)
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
    def transact_and_stop(database, work):
        if postgres.query(f"SELECT to_regclass('{LEDGER}')") != [(None,)]:
            threading.Timer(1, stop.set).start()
        return transact(database, work)

    transact, stop = Database.transact, threading.Event()
    monkeypatch.setattr(Database, "transact", transact_and_stop)
    postgres.query(
        "CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN PERFORM pg_sleep(600); RETURN NULL; END $$; "
        "CREATE TRIGGER hang AFTER INSERT ON orders EXECUTE FUNCTION hang()"
    )
    postgres.manifest(postgres.file("a", 1))
    result = postgres.run(stop=stop)
    assert (result.stopped, result.problems, postgres.ids()) == (True, [], [])
