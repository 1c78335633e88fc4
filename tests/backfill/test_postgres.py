"""Files that Tailrace reads itself."""

import bz2
import gzip
import io
import json
import threading
import tracemalloc
from decimal import Decimal

import pytest
from botocore.exceptions import ResponseStreamingError
from botocore.response import StreamingBody

from tailrace.backfill.rows import FileFormat, PostgresColumn, RowReader
from tailrace.backfill.settings import CopyOptions
from tailrace.errors import InputError

JSON = "JSON 'auto'"
TWO = '{"id":1,"note":"é|"}{"id":2,"note":null}'
PRETTY = '\n{\r\n  "id": 1.0,\r\n  "note": "\\u00e9|"\r\n}\r\n\r\n{"id": "2"}\r\n'


def reader(options, **types):
    fields = [
        PostgresColumn(name, kind, False, False) for name, kind in (types or {"id": "integer", "note": "text"}).items()
    ]
    return RowReader(fields, FileFormat.of(CopyOptions.parse(options)), None, are_listed=False)


def rows(content, options, **types):
    data = io.BufferedReader(io.BytesIO(content.encode() if isinstance(content, str) else content))
    return [values for _, values in reader(options, **types).records(data)]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TWO, JSON),
        (
            gzip.compress(TWO[:9].encode(), mtime=0) + gzip.compress(TWO[9:].encode(), mtime=0),
            "format as json 'auto' gzip",
        ),
        (bz2.compress(TWO.encode()), "JSON 'auto' BZIP2"),
        (TWO.encode(), "JSON 'auto' GZIP"),
        (PRETTY.encode("utf-8-sig"), JSON),
        (gzip.compress(PRETTY.encode("utf-16"), mtime=0), JSON),
        (f"[{TWO.replace('}{', '},{')}]", JSON),
        (TWO.replace("id", "Id"), "JSON 'auto ignorecase'"),
        ("1|é\\|\n2|\\N", "ESCAPE"),
        ("\ufeff1\té|\r\n\r\n2\t\\N\r\n", r"DELIMITER AS '\t' COMPUPDATE OFF REGION 'eu-west-1'"),
        ('id,note\n1,"é|"\n2,\n', "CSV IGNOREHEADER 1 EMPTYASNULL"),
        ("1;'é|'\n2;none\n", "CSV QUOTE '''' DELIMITER ';' NULL AS 'none'"),
    ],
)
def test_each_form_gives_the_same_rows(content, options):
    assert rows(content, options) == [["1", "é|"], ["2", None]]


@pytest.mark.parametrize(
    ("content", "options", "kind", "message"),
    [
        ('{"v":1}\n{"v":', JSON, "text", "Line 2, record 2: the file ends in the middle"),
        ('{"v":1},{"v":2}', JSON, "text", "not valid JSON"),
        ('{"v":NaN}', JSON, "text", "malformed"),
        ('{"v":"\\ud800"}', JSON, "text", "Line 1"),
        ("7", JSON, "text", "not a JSON object"),
        ('{"V":1}', JSON, "text", "auto ignorecase"),
        ('{"v":"a\\u0000"}', JSON, "text", r"column v holds U\+0000"),
        ('{"v":1.005}', JSON, "numeric(10,2)", "more than 2 decimal places"),
        ('{"v":1e-9}', JSON, "numeric(10,2)", "more than 2 decimal places"),
        ('{"v":"01/02/2024"}', JSON, "date", "YYYY-MM-DD"),
        ('{"v":1700000000}', JSON, "timestamp with time zone", "TIMEFORMAT"),
        ('{"v":"2024-01-02 03:04:05 PST"}', JSON, "timestamp without time zone", "ISO 8601"),
        ('{"v":"2024-01-02 03:04:05 UTC+2"}', JSON, "timestamp with time zone", "ISO 8601"),
        ('{"v":"2024-01-02T030405+0200"}', JSON, "timestamp without time zone", "ISO 8601"),
        ('{"v":"2024-01-02 03:04.5"}', JSON, "timestamp without time zone", "ISO 8601"),
        ('{"v":"2024-01-02 23:59:59.7"}', JSON, "timestamp(0) with time zone", "only with ROUNDEC"),
        ('{"v":1.0000001}', "JSON TIMEFORMAT 'epochsecs'", "timestamp with time zone", "only with ROUNDEC"),
        ('{"v":"2024-01-02T23:30-05:00"}', JSON, "date", "only with DATEFORMAT 'auto'"),
        ('{"v":"a"}{"v":"b"}{"v":"c  "}', JSON, "character varying(2)", "Line 1, record 3: .* longer than 2"),
        ('{"v":"é"}'.encode("latin-1"), JSON, "text", "not UTF-8"),
        ('{"v":' + "[" * 100_000, JSON, "jsonb", "nested too deeply"),
        ("a\nb|c", "", "text", r"Line 2: '\|' divides it into 2"),
        ('"a', "CSV", "text", "Line 1: unexpected end"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_would_change_or_is_ambiguous_is_refused(content, options, kind, message):
    with pytest.raises(InputError, match=message):
        rows(content, options, v=kind)


@pytest.mark.parametrize(
    ("text", "options", "kind", "expected"),
    [
        ("2024-01-02", "", "timestamp with time zone", "2024-01-02T00:00Z"),
        ("2024-01-02 00:04:05.120000000 +0530", "", "timestamp(3) without time zone", "2024-01-01T18:34:05.12Z"),
        ("2024-01-02T03:04:05.9999999-02", "ROUNDEC", "timestamp with time zone", "2024-01-02T05:04:05.9999999Z"),
        ("2024-01-02 03:04 UTC", "", "timestamp without time zone", "2024-01-02T03:04Z"),
        ("-1", "TIMEFORMAT 'epochmillisecs'", "timestamp with time zone", "1969-12-31T23:59:59.999Z"),
        ("2024-01-02T00:00:00.000Z", "", "date", "2024-01-02"),
        ("2024-01-02T23:30-05:00", "DATEFORMAT 'auto'", "date", "2024-01-02"),
    ],
)
def test_a_time_keeps_its_instant(text, options, kind, expected):
    assert rows(text, options, v=kind) == [[expected]]


def test_a_refused_record_is_counted_from_the_start_of_its_file(postgres):
    postgres.table("id integer UNIQUE, note text DEFAULT ''")
    postgres.manifest(postgres.put("p/a", b'{"id":1}{"id":2,"note":"n"}{"id":3}{"id":1}'))
    [problem] = postgres.run().problems
    assert ("record 4 " in problem.reason, "--dedupe-key" in problem.reason) == (True, True)


def test_a_stop_keeps_the_files_that_are_whole_and_no_part_of_the_next(postgres, monkeypatch):
    def stop_midway(body, amt=None):
        if body.tell() > 500_000:
            stop.set()
        return read(body, amt)

    stop, read = threading.Event(), StreamingBody.read
    large = "".join(f"{number}|{'x' * 999}\n" for number in range(2, 1100))
    postgres.table("id integer, note text")
    postgres.manifest(postgres.put("p/a", b"1|x\n"), postgres.put("p/b", large.encode()))
    with monkeypatch.context() as patch:
        patch.setattr(StreamingBody, "read", stop_midway)
        assert (postgres.run(copy_options="", stop=stop).stopped, postgres.ids()) == (True, [1])
    assert (postgres.run(copy_options="").is_complete, postgres.ids()) == (True, list(range(1, 1100)))


def test_values_arrive_exactly(postgres):
    postgres.table(
        "n serial, big numeric, id bigint, price numeric(10,2), doc jsonb, note text, seen timestamp, paid boolean, "
        "origin text DEFAULT 'unknown', twice bigint GENERATED ALWAYS AS (id * 2) STORED"
    )
    big = "9" * 38 + ".000000000000000000001"
    text = (
        f'{{"big":{big},"id":9007199254740993,"price":1.100,"doc":{{"a":[{big},"x"]}},"note":"a\\\\N\\t\\n\\ud83d\\ude00",'
        '"seen":"2024-01-02T03:04:05.123456+02:00","paid":true}{"n":70,"id":1E+3,"note":0.10,"doc":"7","origin":null}'
    )
    postgres.manifest(postgres.put("p/a", text.encode()))
    assert postgres.run().problems == []
    assert postgres.query("SELECT n, big, id, price, doc::text, note, seen::text, paid, origin FROM orders") == [
        (
            *(1, Decimal(big), 9007199254740993, Decimal("1.10"), f'{{"a": [{big}, "x"]}}', "a\\N\t\n😀"),
            *("2024-01-02 01:04:05.123456", True, "unknown"),
        ),
        (70, None, 1000, None, '"7"', "0.10", None, None, None),
    ]


def test_jsonpaths_epoch_times_and_a_deferred_constraint(postgres):
    postgres.table("id integer UNIQUE DEFERRABLE INITIALLY DEFERRED, seen timestamp, tag text")
    paths = postgres.put("paths", json.dumps({"jsonpaths": ["$.Order.id", "$['at ms']", "$.tags[1]"]}).encode())
    record = b'{"Order":{"id":1},"at ms":1700000000123,"tags":["a","b"]}'
    postgres.manifest(postgres.put("p/a", record + b'{"Order":7}'), again := postgres.put("p/b", record))
    [problem] = postgres.run(copy_options=f"JSON '{paths}' TIMEFORMAT 'epochmillisecs'").problems
    assert (problem.file, "orders_id_key: unique violation" in problem.reason) == (again, True)
    assert postgres.query("SELECT id, seen::text, tag FROM orders") == [
        (1, "2023-11-14 22:13:20.123", "b"),
        (None,) * 3,
    ]


def test_a_download_that_breaks_is_repeated_and_not_taken_for_a_flaw(postgres, monkeypatch):
    def break_once(body, amt=None):
        if body.tell() > 100_000 and not broken:
            broken.append(body.tell())
            raise ResponseStreamingError(error="reset")
        return read(body, amt)

    read, broken, lines = StreamingBody.read, [], [f"{number}|{'x' * 999}\n" for number in range(1100)]
    postgres.table("id integer, note text")
    postgres.manifest(postgres.put("p/large", "".join(lines).encode()))
    monkeypatch.setattr(StreamingBody, "read", break_once)
    assert (postgres.run(copy_options="").problems, postgres.ids(), len(broken)) == ([], list(range(1100)), 1)


def test_a_file_is_never_held_whole():
    content = gzip.compress(b'{"id":1,"note":"%s"}' % (b"x" * 10_000) * 2000, 1)
    tracemalloc.start()
    count = sum(1 for _ in reader(JSON).records(io.BufferedReader(io.BytesIO(content))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 2_000_000) == (2000, True)
