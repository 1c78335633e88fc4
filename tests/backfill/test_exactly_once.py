"""Each data file loads once, whatever happens."""

import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from tailrace.backfill import loader
from tailrace.backfill.ledger import LEDGER, LoadLedger
from tailrace.clients.aws.client import AwsClient
from tailrace.errors import TailraceError, TransientError
from tests import drivers
from tests.redshift.standin.backend import conflict

_S3_WRITES = ("put_object", "copy_object", "delete_objects")


class Crash(BaseException):
    pass


class Outage:
    """With a file in two manifests, a malformed file, and a manifest that an earlier script loaded."""

    def __init__(self, scene):
        self.scene = scene
        old, shared = scene.file("old", 1), scene.file("shared", 2, 3)
        self.adopted = scene.manifest(old)
        self.first = scene.manifest(shared, old)
        self.flawed = scene.manifest(shared, scene.file("bad", 4, "five"), scene.file("last", 6))
        scene.query("INSERT INTO orders VALUES (1, 'n')")
        scene.earlier_script(("orders", scene.url(self.adopted)))

    def run(self):
        return self.scene.run(done_prefix="p/errors/done/", trust_options=True)

    def check(self):
        scene = self.scene
        assert scene.ids() == [1, 2, 3, 6]
        moved = [f"p/errors/done/{key}.done" for key in (self.adopted, self.first)]
        assert [key for key in scene.keys("p/") if not key.startswith("p/2024/")] == [*moved, self.flawed]
        history = scene.history()
        assert history[:3] == [(self.adopted, None, None), (self.adopted, "skipped", 0), (self.first, "loaded", 2)]
        assert set(history[3:]) == {(self.flawed, "incomplete", 1)}  # one for each run that got so far


@contextmanager
def crashing(after):
    """After so many writes nothing more reaches S3 or the database, not even from a `finally`.

    A crash before a read leaves what one after the write before it does. Yields the writes that were made.
    """
    writes = []

    def mortal(method, is_write):
        def call(self, what, *arguments, **options):
            name = what.decode() if isinstance(what, bytes) else what
            with counting:
                if len(writes) >= after:
                    raise Crash
                if is_write(name):
                    writes.append(name)
            return method(self, what, *arguments, **options)

        return call

    def changes(sql):
        nonlocal is_dirty
        # The history table gains its columns in one transaction, so the last of them stands for all.
        is_change = bool(re.match("CREATE|ALTER.* detail |COPY|INSERT|DROP|ROLLBACK", sql))
        was_dirty, is_dirty = is_dirty, (is_dirty or is_change) and sql != "COMMIT"
        return is_change or (sql == "COMMIT" and was_dirty)

    counting, is_dirty = threading.Lock(), False
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AwsClient, "attempt", mortal(AwsClient.attempt, _S3_WRITES.__contains__))
        patch.setattr(psycopg.RawCursor, "execute", mortal(psycopg.RawCursor.execute, changes))
        patch.setattr(psycopg.RawCursor, "copy", mortal(psycopg.RawCursor.copy, changes))
        yield writes


def test_a_crash_at_every_step(scene):
    for step in itertools.count(1):
        outage = Outage(scene)
        try:
            with crashing(after=step) as writes:
                outage.run()
            break
        except Crash:
            assert len(set(scene.ids())) == len(scene.ids())
        assert [problem.file for problem in outage.run().problems] == [scene.url("p/2024/01/02/03/bad")]
        outage.check()
        scene.start_over()
    outage.check()
    kinds = {write.split()[0] for write in writes}
    assert kinds >= {"CREATE", "ALTER", "COPY", "INSERT", "COMMIT", "copy_object", "delete_objects"}


def test_the_reply_to_every_commit_and_every_write_to_s3_is_lost_once(scene, monkeypatch):
    outage, execute, call = Outage(scene), psycopg.Connection.execute, AwsClient.attempt
    commits, answered = itertools.count(), set()

    def commit_and_hang_up(connection, sql, *parameters):
        result = execute(connection, sql, *parameters)
        if sql == "COMMIT" and next(commits) % 2 == 0:
            execute(connection, "SELECT pg_terminate_backend(pg_backend_pid())")
        return result

    def write_and_hang_up(client, operation, **arguments):
        reply = call(client, operation, **arguments)
        if operation in _S3_WRITES and repr(arguments) not in answered:
            answered.add(repr(arguments))
            raise TransientError("The connection was reset.")
        return reply

    monkeypatch.setattr(psycopg.Connection, "execute", commit_and_hang_up)
    monkeypatch.setattr(AwsClient, "attempt", write_and_hang_up)
    monkeypatch.setattr("tailrace.runtime._FIRST_DELAY", 0.001)
    result = outage.run()
    outage.check()
    assert (result.files, result.rows, result.moved, len(scene.history())) == (2, 3, 2, 4)


@pytest.mark.parametrize("has_lock", [True, False])
def test_two_runs_at_once_need_the_lock(scene, monkeypatch, has_lock):
    scene.manifest(scene.file("a", 1), scene.file("b", 2))
    both_begin, both_have_asked, attempt = threading.Barrier(2), threading.Barrier(2), loader._Transaction.run

    def together(transaction, sql):
        both_begin.wait(60)
        result = attempt(transaction, sql)
        if not has_lock:
            both_have_asked.wait(60)
        return result

    monkeypatch.setattr(loader._Transaction, "run", together)
    if not has_lock:
        scene.run(until="2000-01-01")
        monkeypatch.setattr(LoadLedger, "lock", lambda *_: None)
        monkeypatch.setattr("tailrace.backfill.redshift_loader.RedshiftLoader.tidy", lambda *_: None)
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda name: scene.run(dest_table=name, done_prefix="d/"), ["orders", "Public.ORDERS"]))
    if has_lock:
        assert (scene.ids(), len(scene.history()), scene.keys("p/errors/")) == ([1, 2], 1, [])
        assert sorted((each.rows, each.files_loaded_before, each.problems) for each in results) == [
            (0, 2, []),
            (2, 0, []),
        ]
    else:
        assert scene.ids() == [1, 1, 2, 2]


def test_a_serialization_failure_repeats_the_load(redshift, cluster):
    def fail():
        raise conflict()

    redshift.manifest(redshift.file("a", 1))
    cluster.once("after", "COPY", fail)
    assert (redshift.run().problems, redshift.ids(), cluster.count("COPY")) == ([], [1], 2)


def test_a_stopped_run_has_got_somewhere_and_the_next_goes_on(scene, monkeypatch):
    monkeypatch.setattr(loader, "_MOST_FILES", 1)
    key = scene.manifest(scene.file("a", 1), scene.file("b", 2))
    stop = threading.Event()
    with monkeypatch.context() as patch:
        drivers.after(patch, "COPY", lambda _: drivers.after(patch, f"INSERT INTO .*{LEDGER}", lambda _: stop.set()))
        result = scene.run(stop=stop)
    assert (result.stopped, result.remaining, result.rows, scene.ids()) == (True, 1, 1, [1])
    assert (scene.run().is_complete, scene.ids(), scene.history()) == (True, [1, 2], [(key, "loaded", 2)])


def test_bad_files_that_use_up_a_runs_time_come_last_in_the_next(redshift, cluster):
    def run_one_copy():
        stop = threading.Event()
        cluster.once("before", "COPY", stop.set)
        return redshift.run(stop=stop, done_prefix="done/")

    bad = redshift.manifest(redshift.file("bad", "x"))
    redshift.manifest(redshift.file("good", 1))
    result = run_one_copy()
    assert (result.stopped, result.remaining, len(result.problems)) == (True, 1, 1)
    assert redshift.history() == [(bad, "incomplete", 0)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loader, "_MOST_FILES", 1)
        assert (run_one_copy().moved, redshift.ids(), redshift.keys("p/errors/")) == (1, [1], [bad])


def test_a_name_that_the_database_cuts_is_the_same_table(postgres):
    postgres.query(f"ALTER TABLE orders RENAME TO {'t' * 70}")
    postgres.manifest(postgres.file("a", 1))
    assert [postgres.run(dest_table="t" * length).rows for length in (70, 63)] == [1, 0]


def test_the_time_limit_ends_a_copy_that_hangs(redshift, cluster, monkeypatch):
    monkeypatch.setattr("tailrace.backfill.database._LAST_SECONDS", 0.5)
    redshift.manifest(redshift.file("a", 1))
    cluster.once("before", "COPY", lambda: redshift.query("BEGIN; LOCK orders"))
    result = redshift.run(time_limit=2)
    redshift.query("COMMIT")
    assert (result.stopped, result.problems, redshift.ids()) == (True, [], [])
    assert redshift.run().rows == 1


def test_the_ledger_is_kept_for_each_table_and_outlasts_the_file(scene):
    scene.manifest(url := scene.file("a", 1))
    scene.query("CREATE TABLE copies (id INTEGER)")
    assert (scene.run().rows, scene.run(dest_table="copies").rows, scene.run().done_before) == (1, 1, 1)
    scene.s3.delete_object(Bucket=scene.bucket, Key="p/2024/01/02/03/a")
    scene.manifest(url)
    result = scene.run()
    assert (result.problems, result.files_loaded_before, scene.ids()) == ([], 1, [1])


def test_the_stored_format_and_a_newer_one(postgres):
    key = postgres.manifest(url := postgres.file("a", 1))
    postgres.run()
    stored = postgres.query(f"SELECT format, table_name, kind, url, way, row_count FROM {LEDGER} ORDER BY kind")
    assert stored.pop()[:3] == (2, "orders", "storage")
    assert stored == [
        (2, "orders", "empty", "", None, None),
        (2, "orders", "file", url, "loaded", 1),
        (2, "orders", "manifest", postgres.url(key), None, None),
        (2, "orders", "name", "orders", None, None),
    ]
    [oids] = postgres.query(f"SELECT '{LEDGER}'::regclass::oid, 'orders'::regclass::oid")
    assert postgres.query(f"SELECT DISTINCT table_id FROM {LEDGER}") == [("{}.{}".format(*oids),)]
    postgres.query(f"UPDATE {LEDGER} SET format = 3")
    with pytest.raises(TailraceError, match=r"has format 3.*Upgrade"):
        postgres.run()
