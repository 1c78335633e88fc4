"""What only Redshift has: combined manifests, load logs, and its own grammar."""

import gzip
import json
import re

import pytest
from sqlfluff.core import FluffConfig, Linter

from tailrace import backfill
from tailrace.clients.sql.redshift import RedshiftAddress
from tailrace.errors import TailraceError, UsageError
from tests.backfill.scenes import COLUMNS
from tests.redshift.standin.cluster import PASSWORD, ROLE


def copy_as_firehose(scene, url, table="orders", then="COMMIT"):
    manifest = scene.url(scene.manifest(url, key="p/manifests/own"))
    scene.query(f"BEGIN; COPY {table} FROM '{manifest}' IAM_ROLE default MANIFEST JSON 'auto' GZIP; {then}")


def test_many_manifests_share_one_copy_on_one_connection(redshift, cluster):
    def look():
        [key] = redshift.keys("p/tailrace-backfill/")
        combined.extend(json.load(redshift.s3.get_object(Bucket=redshift.bucket, Key=key)["Body"])["entries"])

    combined, urls = [], [redshift.file("a", 1, 2), redshift.file("b", 3), redshift.file("c", 4)]
    keys = [redshift.manifest(urls[0], urls[0]), redshift.manifest(*urls)]
    cluster.once("before", "COPY", look)
    cluster.logins.clear()
    redshift.dest += f"&iam_role={ROLE}"
    assert (redshift.run().rows, cluster.count("COPY"), len(cluster.logins)) == (4, 1, 1)
    assert [(entry["url"], entry["mandatory"]) for entry in combined] == [(url, True) for url in urls]
    assert (redshift.history(), redshift.keys("p/t")) == ([(keys[0], "loaded", 2), (keys[1], "loaded", 2)], [])
    record = backfill.log(redshift.dest, limit=1)[0]
    expected = f"""COPY "public"."orders" FROM 's3://[^']+' IAM_ROLE '{ROLE}' MANIFEST JSON 'auto' GZIP"""
    assert re.fullmatch(expected, record.copy_command)
    assert record.trigger_time <= record.start_time <= record.end_time
    assert PASSWORD not in repr(cluster.received)


def test_only_a_commit_into_this_table_proves_a_file_delivered(redshift):
    committed, undone, elsewhere = (redshift.file(name, number) for number, name in enumerate("abc"))
    redshift.query("CREATE TABLE copies (id INTEGER)")
    copy_as_firehose(redshift, committed)
    copy_as_firehose(redshift, undone, then="ROLLBACK")
    copy_as_firehose(redshift, elsewhere, table="copies")
    redshift.manifest(committed, undone, elsewhere)
    assert (redshift.run().delivered, redshift.ids()) == ([committed], [0, 1, 2])
    redshift.query("DELETE FROM redshift.loads")  # a week later
    redshift.manifest(committed)
    assert (redshift.run().files, redshift.ids()) == (0, [0, 1, 2])


def test_the_logs_prove_nothing_of_a_name_that_two_schemas_have(redshift, caplog):
    redshift.query("CREATE SCHEMA other; CREATE TABLE other.orders (id INTEGER)")
    copy_as_firehose(redshift, url := redshift.file("a", 1), table="other.orders")
    redshift.manifest(url)
    assert (redshift.run().delivered, redshift.ids()) == ([], [1])
    assert "they name no schema" in caplog.text


@pytest.mark.parametrize(
    ("then", "answer"),
    [("COMMIT", {"assume_loaded": True}), ("COMMIT", {"dedupe_key": "id"}), ("ROLLBACK", {"reload": True})],
)
def test_a_file_that_firehose_may_have_committed_waits_for_an_answer(redshift, cluster, databases, then, answer):
    user = f"firehose_{min(answer)}"
    redshift.query(f"CREATE USER {user}; GRANT ALL ON SCHEMA public TO {user}; GRANT ALL ON orders TO {user}")
    redshift.query("INSERT INTO orders VALUES (0, 'n')")
    cluster.passwords[user] = PASSWORD
    redshift.dest = cluster.url(databases[1], user)
    with RedshiftAddress.parse(redshift.dest).connect() as connection:
        manifest = redshift.url(redshift.manifest(url := redshift.file("a", 1), key="p/manifests/own"))
        connection.execute(f"BEGIN; COPY orders FROM '{manifest}' IAM_ROLE default MANIFEST JSON 'auto' GZIP; {then}")
    redshift.manifest(url)
    redshift.manifest(redshift.file("b", 2))
    for dry_run in (True, False):
        result = redshift.run(dry_run=dry_run)
        assert ([problem.file for problem in result.problems], result.files) == ([url], 1)
    assert (redshift.run(**answer).is_complete, redshift.run().is_complete, redshift.ids()) == (True, True, [0, 1, 2])


def test_a_commit_into_a_name_that_two_schemas_have_is_not_repeated(redshift):
    redshift.query("CREATE SCHEMA other; CREATE TABLE other.orders (id INTEGER)")
    copy_as_firehose(redshift, committed := redshift.file("a", 1))
    copy_as_firehose(redshift, undone := redshift.file("b", 2), then="ROLLBACK")
    redshift.manifest(committed, undone)
    assert ([problem.file for problem in redshift.run().problems], redshift.ids()) == ([committed], [1, 2])


def test_a_user_who_sees_no_logs_is_warned_and_halving_finds_the_bad_file(redshift, cluster, databases, caplog):
    redshift.query(
        "CREATE USER backfiller; GRANT ALL ON SCHEMA public TO backfiller; GRANT ALL ON orders TO backfiller"
    )
    cluster.passwords["backfiller"] = PASSWORD
    redshift.dest = cluster.url(databases[1], "backfiller")
    urls = [redshift.file(f"f{number}", "x" if number == 2 else number) for number in range(5)]
    redshift.manifest(*urls)
    logs = "SELECT ON redshift.sys_load_error_detail, redshift.sys_load_detail"
    redshift.query(f"REVOKE {logs} FROM PUBLIC")
    try:
        result = redshift.run()
    finally:
        redshift.query(f"GRANT {logs} TO PUBLIC")
    assert ([problem.file for problem in result.problems], result.rows, redshift.ids()) == ([urls[2]], 4, [0, 1, 3, 4])
    assert "only a superuser" in caplog.text
    assert "Its rows are among the 4 that its COPY loaded" in backfill.log(redshift.dest)[0].detail


def test_a_failure_that_is_no_files_fault_ends_the_run_at_once(redshift, cluster):
    key = redshift.manifest(redshift.file("a", 1), redshift.file("b", 2))
    cluster.default_role = None
    with pytest.raises(TailraceError, match=r"Cannot find default IAM role.*attached"):
        redshift.run(done_prefix="done/")
    assert (cluster.count("COPY"), redshift.keys("p/errors/"), redshift.keys("p/t")) == (1, [key], [])
    with pytest.raises(UsageError, match="outside errors/"):
        redshift.run(staging=redshift.url("p/errors/staging"))


def test_options_that_fit_no_file_end_the_run_early_but_bad_files_never_do(redshift, cluster, monkeypatch):
    monkeypatch.setattr("tailrace.backfill.samples._REFUSALS", 1)
    monkeypatch.setattr("tailrace.backfill.samples._SAMPLES", 2)
    bad = [redshift.put(f"p/bad{number}", b"not in gzip") for number in range(4)]
    first = redshift.manifest(bad[0], bad[1], redshift.file("hidden", 1), bad[2], bad[3])
    with pytest.raises(TailraceError, match=r"seem not to fit orders.* all 2 samples.*p/bad0.*inflate.*--trust-opt"):
        redshift.run()
    assert (cluster.count("COPY"), redshift.ids(), redshift.keys("p/t")) == (3, [], [])
    redshift.query("CREATE TABLE copies (id INTEGER)")
    assert redshift.run(dest_table="copies", trust_options=True).rows == 1
    assert len(redshift.run(dest_table="copies").problems) == 4  # since those options have loaded rows

    last = redshift.manifest(redshift.file("last", 2))  # a sample that loads, and is undone
    result = redshift.run(done_prefix="done/")
    assert (len(result.problems), redshift.ids(), redshift.keys("p/errors/")) == (4, [1, 2], [first])
    assert (last, "loaded", 1) in redshift.history()


def test_rows_of_nothing_but_nulls_do_not_count_as_loaded(redshift):
    redshift.manifest(redshift.put("p/a", gzip.compress(b'{"key":1}{"key":2}')))
    for dry_run in (True, False):
        with pytest.raises(TailraceError, match=r"'key'.*only NULLs.*--trust-options"):
            redshift.run(dry_run=dry_run)
    assert (redshift.run(trust_options=True).rows, redshift.ids()) == (2, [None, None])


def test_a_syntax_error_is_no_files_fault_even_if_it_speaks_of_gzip(redshift, cluster):
    redshift.manifest(redshift.file("a", 1), redshift.file("b", 2))
    with pytest.raises(TailraceError, match=r"GZIP.*Check the COPY options"):
        redshift.run(copy_options="JSON GZIP")
    assert cluster.count("COPY") == 1


def test_every_statement_parses_as_redshifts_and_each_write_begins_with_the_lock(redshift, cluster):
    redshift.earlier_script(("orders", redshift.url(redshift.manifest(redshift.file("old", 0)))))
    redshift.manifest(redshift.file("a", 1), redshift.file("b", "x"), redshift.file("c", 2))
    cluster.received.clear()
    redshift.run(dedupe_key="id,note", columns="id,note")
    redshift.manifest(redshift.file("d", 3))
    redshift.run(history_table="history")
    redshift.run(reload=True, dedupe_key="id")
    backfill.log(redshift.dest, dest_table="orders")
    sent = [sql for sql, _ in cluster.received]

    transactions = [text.strip() for text in "\n".join(sent).split("BEGIN")]
    writing = [text for text in transactions if re.search("^(INSERT|COPY|ALTER|UPDATE)", text, re.MULTILINE)]
    assert len(writing) > 5
    assert [text for text in writing if not text.startswith('LOCK "public"."_tailrace_backfill_ledger"')] == []

    # One row of each INSERT is enough, and one of each statement that differs only in its values.
    shapes = {re.sub(r"(VALUES \(.*?\)), \(.*|( IN \(\$\d+)[^)]*|(FROM 's3://)[^']*", r"\1\2\3", sql) for sql in sent}
    linter = Linter(config=FluffConfig(overrides={"dialect": "redshift", "templater": "raw"}))
    shapes = {re.sub(r"\$\d+", "'1'", sql).replace("'s3://'", "'s3://b/k'") for sql in shapes}
    assert len(shapes) > 20
    assert linter.parse_string("".join(f"{sql};\n" for sql in shapes)).violations == []


def test_what_firehose_delivered_before_the_table_was_empty_is_not_in_it(redshift):
    for number in (1, 2):
        copy_as_firehose(redshift, url := redshift.file(f"f{number}", number))
        redshift.manifest(url)
    redshift.table(COLUMNS)
    assert redshift.run(until="2024-01-02T03:01", done_prefix="done/").files == 1
    copy_as_firehose(redshift, since := redshift.file("since", 3))
    redshift.manifest(since)
    assert (redshift.run(done_prefix="done/").delivered, redshift.ids()) == ([since], [1, 2, 3])
