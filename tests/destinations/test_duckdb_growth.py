"""What keeps a large DuckDB file cheap: the index of keys, the log, and the moving of wide rows."""

import os
import random
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from tailrace.destinations.duckdb import key_index
from tailrace.destinations.duckdb.compression import EVERY_METHOD, methods_for
from tailrace.destinations.duckdb.key_runs import KeyRuns
from tailrace.destinations.duckdb.wide_rows import move_to_end, packed_pieces
from tailrace.engine.committer import Committer
from tailrace.errors import BusyError, RewoundError, TailraceError
from tailrace.health import Health
from tailrace.model.rules import Rules
from tailrace.runtime import Runtime
from tests import drivers
from tests.destinations.replica import Replica, put
from tests.warehouses import DuckDBWarehouse

GROUP = 2048
TABLE_BYTES = "SELECT memory_usage_bytes FROM duckdb_memory() WHERE tag = 'BASE_TABLE'"  # read since it was attached
DIGEST = "left(sha256('N' || {} || ';'), 32)::UUID"


@pytest.fixture
def warehouse(duckdb_warehouse):
    return duckdb_warehouse


@pytest.fixture
def eager_index(monkeypatch):
    sizes = {"_SMALL_TABLE_ROWS": 0, "_SHORT_TAIL_ROWS": 16, "_ROWS_PER_HINT": 1, "_LOOKUPS_PER_GROWTH": 1}
    for name, size in (sizes | {"RUN_ROWS": 4096, "_SHARE_PER_STEP": 1}).items():
        monkeypatch.setattr(key_index, name, size)


@pytest.fixture
def no_merges(monkeypatch):
    """A merge renumbers rows, after which the index is built anew."""
    monkeypatch.setattr("tailrace.destinations.duckdb.row_groups._OPENINGS_PER_MERGE", 1000)


@pytest.fixture
def wide_rows(monkeypatch):
    monkeypatch.setattr("tailrace.destinations.duckdb.row_groups.RowGroups.rows_are_too_wide", True)


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr("tailrace.destinations.duckdb.file._READERS_TURN_SECONDS", 0)


def filled(warehouse, rows, history=False, group=GROUP):
    """With the ids from 0 up, in small row groups, and `v` at 0."""
    orders = Replica(warehouse, rules=Rules(history=history))
    orders.write({"id": 0, "v": 0})
    with duckdb.connect() as connection:
        connection.execute(f"ATTACH '{warehouse.path}' AS f (ROW_GROUP_SIZE {group}); SET threads = 1")
        for table in ["orders", "orders_history"][: 1 + history]:
            connection.execute(
                f"INSERT INTO f.{table} SELECT o.* REPLACE (range AS id, {DIGEST.format('range')} AS _tailrace_key) "
                f"FROM range(1, {rows}), f.{table} AS o"
            )
    return orders


def stored(warehouse, condition="v > 0", table="orders"):
    return warehouse.query(f"SELECT id, v FROM {table} WHERE {condition} ORDER BY id, v")


def look(warehouse, sql):
    """Leaves the file and its log as they are."""
    with duckdb.connect(warehouse.path, read_only=True) as connection:
        return connection.execute(sql).fetchall()


def log_of(warehouse):
    return Path(f"{warehouse.path}.wal")


@pytest.mark.usefixtures("eager_index")
@pytest.mark.parametrize("history", [False, True])
def test_a_small_commit_reads_no_more_of_ten_times_the_rows(tmp_path, monkeypatch, history):
    def bytes_read(rows):
        warehouse = DuckDBWarehouse(tmp_path / f"{rows}.duckdb")
        # Bytes are read by the block, and what shares a large one differs from run to run.
        duckdb.connect(warehouse.path, config={"default_block_size": 16_384}).close()
        orders = filled(warehouse, rows, history, group=8 * GROUP)
        warehouse.execute(
            "ALTER TABLE orders ADD COLUMN mine INTEGER DEFAULT 7; ALTER TABLE orders ALTER mine DROP DEFAULT"
        )
        orders.write({"id": 1, "v": 1})
        held = []
        with monkeypatch.context() as patch:
            drivers.before(
                patch, drivers.SAVING, lambda connection: held.extend(connection.sql(TABLE_BYTES).fetchall()[0])
            )
            orders.write({"id": 5, "v": 1}, {"id": rows // 2, "v": 1}, {"id": -1, "v": 1})
        assert warehouse.query("SELECT id, mine FROM orders WHERE v = 1 ORDER BY id") == [
            (-1, None),
            (1, 7),
            (5, 7),
            (rows // 2, 7),
        ]
        return held[0]

    monkeypatch.setattr(key_index, "RUN_ROWS", 262_144)
    assert 0 < bytes_read(1_500_000) <= 1.5 * bytes_read(150_000)


@pytest.mark.usefixtures("eager_index")
@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize("form", ["v1.0.0", "v1.0.0, with a log", "latest"])
def test_each_key_keeps_one_row_while_row_groups_are_freed_and_merged(warehouse, request, form, history):
    """The oldest format renumbers all later rows, and the latest only those that are merged."""
    if "log" in form:
        request.getfixturevalue("wide_rows")
    duckdb.connect(warehouse.path, config={"storage_compatibility_version": form.partition(",")[0]}).close()
    rows, pick = 6 * GROUP, random.Random(0)
    orders, expected, versions = filled(warehouse, rows, history), dict.fromkeys(range(rows), 0), rows
    bulk = {3: range(GROUP + 1, 2 * GROUP + 1), 7: range(3 * GROUP + 100, 5 * GROUP - 100), 11: range(rows - 300, rows)}
    for step in range(1, 27):
        keys = {*bulk.get(step, ()), *pick.sample(range(rows + 500), 30)}
        orders.write(*({"id": key, "v": step} for key in keys))
        expected |= dict.fromkeys(keys, step)
        versions += len(keys)
        if step % 5 == 0:
            orders.commit(*(put({"id": key, "v": -1}, 0) for key in pick.sample(sorted(expected), 30)))  # outranked
    assert stored(warehouse, "TRUE") == sorted(expected.items())
    if history:
        assert stored(warehouse, "_tailrace_active", "orders_history") == sorted(expected.items())
        assert warehouse.query("SELECT count(*) FROM orders_history") == [(versions,)]


@pytest.mark.usefixtures("eager_index", "no_merges")
@pytest.mark.parametrize("ending", ["", "; PRAGMA disable_checkpoint_on_shutdown"], ids=["checkpoint", "log"])
def test_a_key_that_a_user_edits_between_commits_is_found(warehouse, ending):
    orders = filled(warehouse, 3 * GROUP)
    orders.write({"id": 1, "v": 1})
    warehouse.execute(f"UPDATE orders SET id = -5, _tailrace_key = {DIGEST.format(-5)} WHERE id = 5{ending}")
    orders.write({"id": -5, "v": 1})
    assert stored(warehouse, "id IN (-5, 5)") == [(-5, 1)]


@pytest.mark.usefixtures("eager_index", "no_merges")
def test_a_key_is_found_after_a_checkpoint_in_the_same_hold_has_renumbered_it(warehouse, monkeypatch):
    orders = filled(warehouse, 4 * GROUP)
    orders.write({"id": -2, "v": 0})
    with monkeypatch.context() as queued:
        queued.setattr("tailrace.runtime.Gate.has_queue", True)
        queued.setattr("tailrace.destinations.duckdb.file._LONGEST_HOLD_SECONDS", 60)
        queued.setattr(key_index, "_SMALL_TABLE_ROWS", 100 * GROUP)  # so that the index stays as it is
        orders.write(*({"id": key, "v": 0} for key in [-1, *range(1, 2 * GROUP)]))
        orders.destination.destination._file.query(lambda connection: connection.execute("CHECKPOINT"))
        orders.write({"id": -1, "v": 1})
    orders.write({"id": 1, "v": 1})
    assert stored(warehouse, "id = -1") == [(-1, 1)]


@pytest.mark.usefixtures("eager_index", "no_merges")
def test_a_failed_commit_leaves_no_row_out_of_the_index(warehouse, monkeypatch):
    orders = filled(warehouse, 3 * GROUP)
    warehouse.execute("ALTER TABLE orders ADD COLUMN mine INTEGER")
    with monkeypatch.context() as patch:
        drivers.before(patch, drivers.SAVING, lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            orders.write({"id": 6000, "v": 1})
    orders.write({"id": 6000, "v": 2})
    assert stored(warehouse, "id = 6000") == [(6000, 2)]


@pytest.mark.usefixtures("eager_index")
@pytest.mark.parametrize("owner", ["item", "user"])
def test_a_column_may_be_called_rowid(warehouse, owner):
    orders = filled(warehouse, 3 * GROUP)
    orders.write({"id": 1, "v": 1})
    if owner == "user":
        warehouse.execute('ALTER TABLE orders ADD COLUMN "RowId" BIGINT DEFAULT 9')
    for v in (1, 2):
        orders.write({"id": 2, "v": v} | ({"rowid": 9} if owner == "item" else {}))
    assert stored(warehouse, "id < 3") == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.usefixtures("eager_index")
def test_an_indexed_table_widens_and_takes_deletes(warehouse):
    orders = filled(warehouse, 3 * GROUP)
    orders.write({"id": 1, "v": 1})
    orders.write({"id": 2, "v": "x"})
    orders.remove({"id": 3}, {"id": -3})
    assert stored(warehouse, "id IN (1, 2)") == [(1, "1"), (2, '"x"')]
    assert stored(warehouse, "abs(id) = 3 AND _tailrace_deleted") == [(-3, None), (3, "0")]


@pytest.mark.usefixtures("eager_index", "wide_rows")
def test_an_erasure_leaves_neither_an_index_nor_a_log_of_the_item(warehouse, monkeypatch):
    made, make = [], KeyRuns.__init__
    monkeypatch.setattr(KeyRuns, "__init__", lambda runs, folder: (made.append(runs), make(runs, folder))[1])
    orders = filled(warehouse, 3 * GROUP)
    for _ in range(3):
        orders.write({"id": 5, "v": 1, "name": "Ada Lovelace"})
    assert b"Ada Lovelace" in log_of(warehouse).read_bytes()
    assert [runs.close.alive for runs in made] == [True]
    orders.destination.erase([orders.digest({"id": 5})])
    assert not made[0].close.alive
    assert not any(b"Ada Lovelace" in path.read_bytes() for path in warehouse.path.parent.iterdir())


@pytest.mark.usefixtures("eager_index")
def test_commits_go_on_without_room_for_an_index(warehouse, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/null", "rb"))  # noqa: PTH123, SIM115
    orders = filled(warehouse, 3 * GROUP)
    for v in (1, 2):
        orders.write({"id": 2, "v": v})
    assert stored(warehouse, "id = 2") == [(2, 2)]


@pytest.mark.usefixtures("wide_rows")
def test_commits_of_wide_rows_share_a_checkpoint_and_readers_see_them(warehouse, orders):
    warehouse.path.chmod(0o600)
    headers = set()
    for key in range(32):
        orders.write({"id": key})
        headers.add(warehouse.path.read_bytes()[: 3 * 4096])
        assert look(warehouse, "SELECT count(*) FROM orders") == [(key + 1,)]
    assert len(headers) == 1
    assert stat.S_IMODE(log_of(warehouse).stat().st_mode) == 0o600
    orders.destination.close()
    assert list(warehouse.path.parent.iterdir()) == [warehouse.path]


@pytest.mark.usefixtures("wide_rows")
def test_no_commit_stays_in_a_log_that_a_second_name_would_not_lead_to(warehouse, orders):
    warehouse.path.with_name("other.duckdb").hardlink_to(warehouse.path)
    for key in range(3):
        orders.write({"id": key})
        assert not log_of(warehouse).exists()


@pytest.mark.usefixtures("wide_rows")
def test_a_log_is_not_replayed_into_a_backup_that_is_put_back(warehouse, orders, tmp_path):
    orders.write({"id": 1})
    orders.destination.close()
    backup = shutil.copy(warehouse.path, tmp_path / "backup")
    orders.write({"id": 2})
    orders.destination.close()
    orders.write({"id": 3})
    shutil.copy(backup, warehouse.path)
    with pytest.raises(TailraceError, match="log of the earlier file"):
        orders.write({"id": 4})
    assert warehouse.path.read_bytes() == backup.read_bytes()
    log_of(warehouse).unlink()
    with pytest.raises(RewoundError):
        orders.write({"id": 4})


@pytest.mark.usefixtures("wide_rows")
def test_a_log_that_outlives_its_file_is_not_replayed_into_a_new_one(warehouse, orders):
    orders.write({"id": 1})
    assert log_of(warehouse).exists()
    warehouse.path.unlink()
    anew = Replica(warehouse)
    anew.write({"id": 2})
    assert anew.values() == [(2, False)]


@pytest.mark.usefixtures("wide_rows")
def test_a_log_is_not_replayed_into_a_backup_from_before_a_users_change(warehouse, orders, tmp_path):
    orders.write({"id": 1}, {"id": 2})
    orders.destination.close()
    backup = shutil.copy(warehouse.path, tmp_path / "backup")
    warehouse.execute("DELETE FROM orders WHERE id = 1")
    orders.write({"id": 3})
    orders.write({"id": 4})
    shutil.copy(backup, warehouse.path)
    with pytest.raises(duckdb.Error, match="replaying WAL"):
        look(warehouse, "FROM orders")


@pytest.mark.usefixtures("wide_rows")
def test_the_end_of_a_run_waits_for_a_reader_to_empty_the_log(warehouse, orders):
    orders.write({"id": 1})
    assert log_of(warehouse).exists()
    leaving = threading.Timer(0.2, duckdb.connect(warehouse.path, read_only=True).close)
    leaving.start()
    orders.destination.close()
    leaving.join()
    assert not log_of(warehouse).exists()


@pytest.mark.usefixtures("wide_rows")
def test_a_run_fails_if_a_reader_keeps_its_commits_in_the_log_and_the_next_one_empties_it(warehouse):
    orders = Replica(warehouse, lock_timeout=0.1)
    for key in range(2):
        orders.write({"id": key})
    with duckdb.connect(warehouse.path, read_only=True), pytest.raises(BusyError, match="run again"):
        orders.destination.close()
    assert log_of(warehouse).exists()
    orders.restart()
    orders.destination.close()
    assert not log_of(warehouse).exists()


def test_a_large_file_alone_holds_each_commit(warehouse, orders):
    os.truncate(warehouse.path, 2**30)
    for key in range(3):
        orders.write({"id": key})
        assert not log_of(warehouse).exists()


@pytest.mark.usefixtures("eager_index", "no_merges")
@pytest.mark.parametrize("first", [[], [-1]], ids=["at once", "after a new key"])
def test_a_renumbered_row_is_found_although_another_key_shares_its_hash(warehouse, monkeypatch, first):
    """Key 5 shares one with a row that stays, or with a new key. The latest format renumbers only what it merges."""
    five, other = (DIGEST.format(key) for key in (5, first[0] if first else 3 * GROUP))
    hashed = key_index._hashed
    monkeypatch.setattr(key_index, "_hashed", lambda key: hashed(f"if({key} = {other}, {five}, {key})"))
    duckdb.connect(warehouse.path, config={"storage_compatibility_version": "latest"}).close()
    orders = filled(warehouse, 12 * GROUP)
    orders.write(*({"id": key, "v": 0} for key in [0, 1, *range(10, GROUP + 1000)]))
    before = look(warehouse, "SELECT id, rowid FROM orders WHERE id IN (5, 6144, 24000) ORDER BY id")
    with monkeypatch.context() as merging:
        merging.setattr("tailrace.destinations.duckdb.row_groups.RowGroups.on_opening", lambda _: GROUP)
        orders.write({"id": -2, "v": 0})
    after = look(warehouse, "SELECT id, rowid FROM orders WHERE id IN (5, 6144, 24000) ORDER BY id")
    assert [old == new for old, new in zip(before, after, strict=True)] == [False, True, True]
    for key in [*first, 5]:
        orders.write({"id": key, "v": 1})
    assert stored(warehouse, "id = 5") == [(5, 1)]


def test_the_file_levels_off_although_each_commit_leaves_a_wide_row_that_stays(warehouse, orders):
    texts, sizes = {}, []
    for step in range(60):
        changed = {key: os.urandom(10_000).hex() for key in [*range(100), 100 + step]}
        orders.write(*({"id": key, "text": text} for key, text in changed.items()))
        if not step:
            warehouse.execute("ALTER TABLE orders ADD COLUMN mine BIGINT; UPDATE orders SET mine = id")
        texts |= changed
        sizes.append(warehouse.path.stat().st_size)
    assert max(sizes[30:]) <= 1.25 * max(sizes[:30])
    assert warehouse.query("SELECT id, text, mine FROM orders ORDER BY id") == [
        (key, text, key if key <= 100 else None) for key, text in sorted(texts.items())
    ]


def test_an_erasure_among_wide_rows_keeps_the_others(warehouse, orders):
    orders.write(*({"id": key, "text": "x" * 400_000} for key in range(50)))
    orders.destination.erase([orders.digest({"id": 0})])
    assert warehouse.query("SELECT count(*), min(id) FROM orders") == [(49, 1)]


def packed_by_a_user(warehouse, orders, statement):
    """Returns the text that each of the 300 rows has."""
    text = os.urandom(200_000).hex() + '"'
    for start in range(0, 300, 30):
        orders.write(*({"id": key, "text": text} for key in range(start, start + 30)))
    orders.destination.close()
    warehouse.execute(f"{statement}; CHECKPOINT")
    assert look(warehouse, "SELECT max(count) FROM pragma_storage_info('orders')") == [(300,)]
    return text


def texts_of(warehouse):
    return look(warehouse, "SELECT text ->> '$', count(*) FROM orders GROUP BY 1 ORDER BY 2")


def test_wide_rows_that_another_program_has_packed_widen_in_bounded_memory(warehouse, orders, monkeypatch):
    # No copy can be made of a file with such a table.
    tree = "CREATE TABLE tree (id INT PRIMARY KEY, up INT REFERENCES tree (id)); INSERT INTO tree VALUES (1, NULL)"
    note = "ALTER TABLE orders ADD note INT; UPDATE orders SET note = id"
    text = packed_by_a_user(warehouse, orders, f"{tree}; INSERT INTO tree VALUES (2, 1); {note}")
    rest = "SELECT * EXCLUDE (text) FROM orders WHERE id >= 0 ORDER BY id"
    before = look(warehouse, rest)
    monkeypatch.setattr("tailrace.destinations.duckdb.file._MAX_MEMORY_MB", 500)
    orders.write({"id": -1, "text": 1})
    assert look(warehouse, "SELECT max(count) < 50 FROM pragma_storage_info('orders')") == [(True,)]
    assert texts_of(warehouse) == [("1", 1), (text, 300)]
    assert (look(warehouse, rest), look(warehouse, "FROM tree")) == (before, [(1, None), (2, 1)])


@pytest.mark.parametrize("column", ["note", "rowid"])
def test_a_move_keeps_every_value_of_a_table_that_has_changed_since_it_was_planned(warehouse, orders, column):
    text = packed_by_a_user(warehouse, orders, "CREATE TABLE mine AS SELECT 7")
    with duckdb.connect(warehouse.path) as connection:
        pieces = packed_pieces(connection, warehouse.path.stem)
        connection.execute(f"ALTER TABLE orders ADD {column} INT; UPDATE orders SET {column} = id")
        move_to_end(connection, warehouse.path.stem, *pieces[0])
    kept = f"SELECT text, count(*), count(DISTINCT id) FROM orders WHERE {column} = id GROUP BY text"
    assert look(warehouse, kept) == [(text, 300, 300)]


def test_a_run_that_writes_no_wide_row_does_not_pack_the_stored_ones(warehouse, orders):
    for start in range(0, 120, 30):
        orders.write(*({"id": key, "text": os.urandom(150_000).hex()} for key in range(start, start + 30)))
    orders.destination.close()
    groups = "SELECT count(DISTINCT row_group_id) FROM pragma_storage_info('orders')"
    before, size = look(warehouse, groups), warehouse.path.stat().st_size
    orders.restart()
    for _ in range(8):
        orders.commit()
    orders.destination.close()
    assert look(warehouse, groups) == before != [(1,)]
    assert warehouse.path.stat().st_size < 1.05 * size


def test_an_index_stops_a_widening_before_any_row_is_converted(warehouse, orders, monkeypatch):
    packed_by_a_user(warehouse, orders, "CREATE TABLE mine AS SELECT 7")
    warehouse.execute("CREATE INDEX by_id ON orders (id)")
    monkeypatch.setattr("tailrace.destinations.duckdb.file._MAX_MEMORY_MB", 128)
    orders.restart()
    with pytest.raises(TailraceError, match="Drop the index"):
        orders.write({"id": -1, "text": 1})


def test_a_users_copy_of_packed_rows_keeps_its_order(warehouse, orders):
    packed_by_a_user(warehouse, orders, "CREATE TABLE mine AS FROM orders ORDER BY id DESC")
    orders.write({"id": -1, "text": 1})
    assert look(warehouse, "SELECT id FROM mine") == [(key,) for key in reversed(range(300))]


def test_two_tables_of_a_job_unpack_several_groups_at_once(warehouse, eager_index, caplog):
    with closing(Runtime()) as runtime:
        tables = {name: Replica(warehouse, name, runtime=runtime) for name in ("orders", "items")}
        for table in tables.values():
            table.write({"id": 0, "text": "", "v": 0})
        with duckdb.connect() as connection:  # each group begins with 200 wide rows
            connection.execute(f"ATTACH '{warehouse.path}' AS f (ROW_GROUP_SIZE {GROUP}); SET threads = 1")
            for name in tables:
                connection.execute(
                    f"INSERT INTO f.{name} SELECT o.* REPLACE (range AS id, {DIGEST.format('range')} AS _tailrace_key, "
                    f"repeat('\"', if(range % {GROUP} < 200, 400_000, 1)) AS text) "
                    f"FROM range(1, {2 * GROUP}), f.{name} AS o"
                )
        tables["items"].write({"id": 300, "text": "", "v": 1})  # which builds its index of keys
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda table: table.write({"id": 301, "text": 1, "v": 1}), tables.values()))
        tables["items"].write({"id": 300, "text": "", "v": 2})
    with duckdb.connect(warehouse.path, read_only=True) as connection:
        assert packed_pieces(connection, warehouse.path.stem) == []
    assert caplog.text.count("Moving wide rows") == 1
    for name, total in {"orders": 1, "items": 3}.items():
        assert look(warehouse, f"SELECT count(*), count(DISTINCT id), sum(v) FROM {name}") == [(4096, 4096, total)]


def test_packed_rows_widen_although_a_primary_key_keeps_them_from_moving(warehouse, orders, caplog):
    text = packed_by_a_user(warehouse, orders, "CREATE TABLE mine AS SELECT 7")
    warehouse.execute("ALTER TABLE orders ADD PRIMARY KEY (id)")
    orders.write({"id": -1, "text": 1})
    assert "Moving wide rows" not in caplog.text
    assert texts_of(warehouse) == [("1", 1), (text, 300)]


def test_a_copy_of_rows_of_mixed_width_is_not_taken_for_packed(warehouse, orders):
    def is_packed():
        with duckdb.connect(warehouse.path, read_only=True) as connection:
            return bool(packed_pieces(connection, warehouse.path.stem))

    orders.write({"id": 0, "text": ""})
    warehouse.execute(
        f"INSERT INTO orders SELECT o.* REPLACE (range AS id, {DIGEST.format('range')} AS _tailrace_key, "
        "repeat('x', if(range < 150, 400_000, 5000)) AS text) FROM range(1, 20_000), orders AS o"
    )
    assert is_packed()
    orders.destination.erase([orders.digest({"id": 0})])
    assert not is_packed()


def test_text_is_spelled_alike_whether_it_is_widened_or_arrives_later(warehouse, orders):
    texts = ["", "\\u001f\\\n", *(f'a{chr(code)}"\\\né' for code in range(33))]
    orders.write(*({"id": key, "piece": text} for key, text in enumerate(texts)))
    orders.write({"id": -1, "piece": 1}, *({"id": 100 + key, "piece": text} for key, text in enumerate(texts)))
    spelled = [text for (text,) in warehouse.query("SELECT piece FROM orders WHERE id >= 0 ORDER BY id")]
    assert spelled[: len(texts)] == spelled[len(texts) :]


def test_a_dictionary_is_tried_only_where_much_of_the_text_repeats():
    unique = [os.urandom(20).hex() for _ in range(5000)]
    assert "dictionary" in methods_for(pa.table({"id": unique, "status": ["open"] * 5000}))
    assert methods_for(pa.table({"id": unique, "terms": ["x" * 100] * 5000})) == EVERY_METHOD


def test_a_commit_of_sparse_items_is_full_by_its_cells_and_not_by_its_values(orders):
    def is_full(attributes):
        items = [{"id": key} | {f"a{(4 * key + n) % attributes}": n for n in range(4)} for key in range(2500)]
        with closing(Runtime()) as runtime:
            committer = Committer(orders.destination, runtime, Health(runtime.now), lambda: orders.checkpoint)
            committer.add(batch := orders.batch(*(put(item, 1) for item in items)))
            assert batch.bytes < orders.destination.destination.capabilities.commit_bytes / 4
            return committer.full

    assert is_full(900)
    assert not is_full(4)
