"""The settings and SQL of docs/fivetran.md, as they stand there, on tables shaped like Fivetran's."""

import json
import re
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import psycopg
import pytest

from tailrace.engine.erase import erase
from tailrace.engine.scrub import scrub
from tailrace.model.checkpoint import Mode, timestamp
from tailrace.project.config import read_config
from tailrace.replica.history import FOREVER, INSTANT
from tests.engine.virtual import VirtualRuntime, run_sync, run_verify, source_of
from tests.model.oracle import item_of

PAGE = (Path(__file__).parents[2] / "docs/fivetran.md").read_text(encoding="utf-8")
SQL = dict(re.findall(r"```sql\n-- (.*?)\n(.*?)```", PAGE, re.DOTALL))
SETTINGS, HISTORY_SETTINGS = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)

KINDS = {"duckdb": "DuckDB", "postgres": "PostgreSQL", "redshift": "Redshift"}
JSON_SPELLINGS = {"duckdb": "CAST({} AS JSON)", "postgres": "CAST({} AS JSONB)", "redshift": "json_parse({})"}
# What the stand-in lacks, since Tailrace itself does not use it.
REDSHIFT_FUNCTIONS = """
    CREATE FUNCTION redshift.sha2(value text, bits integer) RETURNS varchar
    RETURN encode(sha256(textsend(value)), 'hex');
    CREATE FUNCTION redshift.len(value text) RETURNS integer
    RETURN length(textsend(value), 'UTF8')
"""
BACK = "zoë 🙂"  # comes back; its length differs in characters, bytes and UTF-16
SYNCED = datetime.fromisoformat("2020-02-01")
MILLISECOND = timedelta(milliseconds=1)


def day(number):
    return datetime.fromisoformat(f"2020-01-{number:02}")


class Switch:
    def __init__(self, sim, kind, warehouse, folder):
        self.sim, self.kind, self.warehouse, self.folder = sim, kind, warehouse, folder
        self.table = sim.create_table("orders", {"customer": "S", "orderNo": "N"})
        self.settings, self.is_packed = SETTINGS, True

    def put(self, customer, v):
        self.table.put(msgspec.to_builtins(item_of({"customer": customer, "orderNo": 70, "v": v, "mail": "PLAIN"})))

    def sync(self, resync=False):
        options = self._plan().options
        mode = options.mode if self.is_packed else Mode.UNPACKED
        run_sync(*self._ends(), rules=options.rules, mode=mode, resync=resync)
        assert run_verify(*self._ends()).differences == 0

    def erase(self, customer):
        runtime, destination = self._ends()
        with closing(destination):
            return erase(lambda: source_of(runtime), destination, None, [f"{customer},70"]).rows

    def scrub(self):
        with closing(self._ends()[1]) as destination:
            return scrub(destination, lambda source: True, self._plan().options)

    def fivetran_wrote(self, columns, rows):
        """Each row is a customer, v, and the values of these system columns."""
        selects = []
        for customer, v, *system in rows:
            data = json.dumps({"v": v, "mail": "PLAIN", "orderNo": 70, "customer": customer}, ensure_ascii=False)
            cells = {"customer": f"CAST('{customer}' AS VARCHAR)", "orderno": 70, "v": v, "mail": "'PLAIN'"}
            cells["data"] = JSON_SPELLINGS[self.kind].format(f"'{data}'")
            for name, value in zip(["synced", *columns], [SYNCED, *system], strict=True):
                cells[f"_fivetran_{name}"] = value if isinstance(value, bool) else f"TIMESTAMPTZ '{value}+00'"
            selects.append("SELECT " + ", ".join(f"{value} AS {name}" for name, value in cells.items()))
        self.warehouse.execute(f"CREATE SCHEMA fivetran; CREATE TABLE fivetran.orders AS {' UNION ALL '.join(selects)}")

    def carry_over(self, title):
        self.warehouse.execute(SQL[KINDS[self.kind]])
        [(shared, matching)] = self.warehouse.query(SQL["Check"])
        assert shared == matching > 0
        self.warehouse.execute(SQL[title] if self.is_packed else SQL[title].replace(" data,", " v, mail,"))
        self.scrub()

    def rows(self, *system):
        """Customer, v and these system columns."""
        names = ", ".join(f"_fivetran_{name}" for name in system)
        rows = self.warehouse.query(f"SELECT customer, {'data' if self.is_packed else 'v'}, {names} FROM orders")
        return {(name, json.loads(v)["v"] if self.is_packed else v): tuple(rest) for name, v, *rest in rows if name}

    def count(self):
        return self.warehouse.query("SELECT count(customer) FROM orders")[0][0]

    def _plan(self):
        (self.folder / "tailrace.toml").write_text(self.settings)
        return read_config(self.folder / "tailrace.toml")[0].plan("orders")

    def _ends(self):
        runtime = VirtualRuntime(self.sim)
        return runtime, self.warehouse.destination(self._plan().dest_table or "orders", runtime=runtime)


@pytest.fixture(params=[*((kind, True) for kind in KINDS), ("duckdb", False)], ids=[*KINDS, "unpacked"])
def switch(request, sim, warehouse_of, tmp_path):
    kind, is_packed = request.param
    switch = Switch(sim, kind, warehouse_of(kind), tmp_path)
    switch.is_packed = is_packed
    if kind == "redshift":
        database = urlsplit(switch.warehouse.location).path.lstrip("/")
        with psycopg.connect(request.getfixturevalue("postgres_server").url(database), autocommit=True) as connection:
            connection.execute(REDSHIFT_FUNCTIONS)
    return switch


def assert_scrub_and_erase_reach_old_rows(switch, rows_of_gone):
    before = switch.rows("deleted")
    switch.settings += 'block = ["mail"]\n'
    switch.sync()
    assert "PLAIN" not in repr(switch.warehouse.query("SELECT * FROM orders"))
    assert switch.rows("deleted") == before
    assert switch.erase("gone") == [rows_of_gone]
    assert switch.rows("deleted") == {row: flags for row, flags in before.items() if row[0] != "gone"}


def test_deleted_rows_are_carried_over(switch):
    switch.put("live", 2)
    switch.sync()
    switch.erase("forgotten")
    deleted = [(name, 1, True) for name in ("gone", "forgotten", BACK, "rescanned")]
    switch.fivetran_wrote(["deleted"], [("live", 1, False), ("missed", 1, False), *deleted])
    for _ in range(2):
        switch.carry_over("Deleted rows")
    still_gone = {("gone", 1): (True,), ("missed", 1): (True,)}
    assert switch.rows("deleted") == {("live", 2): (False,), (BACK, 1): (True,), ("rescanned", 1): (True,)} | still_gone

    switch.put(BACK, 2)
    switch.sync()
    switch.put("rescanned", 2)
    switch.sim.advance(3600)
    switch.sync(resync=True)
    assert switch.rows("deleted") == {(name, 2): (False,) for name in ("live", BACK, "rescanned")} | still_gone
    assert switch.count() == 5
    assert_scrub_and_erase_reach_old_rows(switch, rows_of_gone=1)


def test_history_is_carried_over(switch):
    switch.settings += HISTORY_SETTINGS
    switch.put("live", 2)
    switch.sim.advance(3600)
    switch.sync()
    switch.erase("forgotten")
    switch.sim.advance(10)
    switch.put("live", 3)  # both see this one
    switch.sync()
    switch.put("unread", 1)  # and only Fivetran this one, so far
    shared, unread = (timestamp(int(record.time)) for record in switch.table.log[-2:])
    [(first_start,)] = switch.warehouse.query("SELECT min(_fivetran_start) FROM orders")
    switch.fivetran_wrote(
        ["start", "end", "active"],
        [
            ("live", 0, day(1), day(2) - MILLISECOND, False),
            ("live", 1, day(2), shared - MILLISECOND, False),
            ("live", 3, shared, FOREVER, True),
            ("gone", 1, day(1), day(2), False),
            ("gone", 2, day(3), day(3), False),
            ("missed", 1, day(1), FOREVER, True),
            ("unread", 1, unread, FOREVER, True),
            ("forgotten", 1, day(1), day(2), False),
            (BACK, 1, day(1), day(2), False),
        ],
    )
    for _ in range(2):
        switch.carry_over("History")
    switch.sim.advance(10)
    switch.put(BACK, 2)
    back = timestamp(int(switch.table.log[-1].time))
    expected = {
        ("live", 0): (day(1), day(2) - INSTANT, False, False),
        ("live", 1): (day(2), first_start - INSTANT, False, False),
        ("live", 2): (first_start, shared - INSTANT, False, False),
        ("live", 3): (shared, FOREVER, True, False),
        ("gone", 1): (day(1), day(2) - INSTANT, False, True),
        ("gone", 2): (day(3), day(3), False, True),
        ("missed", 1): (day(1), SYNCED - INSTANT, False, True),
        ("unread", 1): (unread, FOREVER, True, False),
        (BACK, 1): (day(1), day(2) - INSTANT, False, True),
        (BACK, 2): (back, FOREVER, True, False),
    }
    for resync in (False, True):
        switch.sync(resync)
        assert switch.rows("start", "end", "active", "deleted") == expected
        assert switch.count() == len(expected)
    assert_scrub_and_erase_reach_old_rows(switch, rows_of_gone=2)
