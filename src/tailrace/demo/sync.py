"""The demo of `sync`: a shop's table is replicated into DuckDB or Iceberg. Every figure is measured as it runs."""

import json
import os
import signal
import statistics
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from tailrace.clients.aws.client import aws_errors
from tailrace.demo.emulator import loopback_only, running_ministack
from tailrace.demo.shop import TABLE, Shop
from tailrace.demo.terminal import Command, Screen, polls
from tailrace.destinations.duckdb.replacement import draft_beside
from tailrace.destinations.protocol import STATE_TABLES
from tailrace.errors import BusyError, TailraceError, UsageError

if TYPE_CHECKING:
    from tailrace.demo.lake import DemoLake

_SOURCE = f"dynamodb://{TABLE}"
_SALES = f"""\
SELECT count(*) AS orders, count_if(shipped) AS shipped, sum(total) AS revenue
FROM {TABLE} WHERE NOT _tailrace_deleted"""
_FIRST_ORDERS = 200
_FOUND_DIFFERENCES = 3
_MARK = "_tailrace_demo"
_DEMO_TABLES = {_MARK, TABLE, *STATE_TABLES}
_RETRY_SECONDS = 0.01
_PATIENCE_SECONDS = 20


def run_sync_tour(dest: Path) -> None:
    """If `tailrace verify` finds differences at the end, exits with its status."""
    file = _copy_at(dest.expanduser())
    file.require_ours()
    screen = Screen()
    screen.step("Open a shop on ministack, a local stand-in for AWS")
    with running_ministack() as endpoint, loopback_only(endpoint), aws_errors("the demo's shop"):
        file.start_afresh()
        shop = Shop()
        for _ in range(_FIRST_ORDERS):
            shop.place_order()
        screen.say(f"Table {TABLE} at {endpoint} holds {shop.writes} orders.")
        screen.say("From now on the shop keeps placing, shipping and deleting them.")
        status = _Tour(shop, file, screen).run()
    if status:
        raise SystemExit(status)


def _copy_at(path: Path) -> "DemoFile | DemoLake":
    if path.suffix != ".iceberg":
        return DemoFile(path)
    from tailrace.demo.lake import DemoLake  # PyIceberg takes a second to import

    return DemoLake(path)


class DemoFile:
    """The demo's DuckDB file, used as any other program would use it."""

    product = "DuckDB"

    def __init__(self, path: Path) -> None:
        self.path = path
        self._log = Path(f"{path}.wal")

    def require_ours(self) -> None:
        """Refuse a path at which the demo would destroy anything but its own earlier work."""
        if self.path.suffix != ".duckdb" or not self.path.parent.is_dir():
            raise UsageError(
                f"--dest is {self.path}, but must be a .duckdb file or an .iceberg folder, in a folder that exists."
            )
        present = [path for path in (self.path, self._log) if os.path.lexists(path)]
        if present and not self._is_from_a_demo():
            raise UsageError(
                f"{present[0]} exists, and holds something that no demo made. Move it, or choose another --dest."
            )

    def start_afresh(self) -> None:
        self.require_ours()
        # Marked before it gets its name, so that the next demo knows the file however this one ends.
        with draft_beside(self.path) as temporary:
            with _connect(temporary, read_only=False) as connection:
                connection.execute(f"CREATE TABLE {_MARK} AS SELECT 'The next demo replaces this file.' AS note")
            self._log.unlink(missing_ok=True)
            temporary.replace(self.path)

    def query(self, sql: str, *parameters: object) -> list[dict[str, Any]]:
        return query_file(self.path, sql, parameters, "Close it, or choose another --dest.")

    def column_types(self) -> dict[str, str]:
        """Empty until the first rows arrive."""
        columns = self.query("SELECT column_name, data_type FROM duckdb_columns() WHERE table_name = ?", TABLE)
        return {column["column_name"]: column["data_type"] for column in columns}

    def order(self, order_id: int) -> dict[str, Any] | None:
        rows = self.query(f"FROM {TABLE} WHERE order_id = ?", order_id)
        return rows[0] if rows else None

    def example(self) -> str:
        """Python that shows the table."""
        path = json.dumps(str(self.path), ensure_ascii=False)  # double quotes read better inside the shell's
        return f'import duckdb; duckdb.connect({path}).sql("FROM {TABLE}").show()'

    def _is_from_a_demo(self) -> bool:
        if self.path.is_symlink() or not self.path.is_file():
            return False
        try:
            tables = self.query("SELECT table_schema, table_name FROM information_schema.tables")
        except BusyError:
            raise
        except TailraceError:
            return False
        # A table or view that someone added while exploring makes the file theirs.
        names = {table["table_name"] for table in tables}
        return _MARK in names and names <= _DEMO_TABLES and all(table["table_schema"] == "main" for table in tables)


class _Tour:
    def __init__(self, shop: Shop, file: "DemoFile | DemoLake", screen: Screen) -> None:
        self._shop = shop
        self._file = file
        self._screen = screen

    def run(self) -> int:
        with self._shop.trading():
            self._screen.step("Replicate it, and query the copy meanwhile")
            with self._tailrace("sync", "--follow") as sync:
                self._watch_sales(sync)
                self._screen.run("status", _SOURCE, str(self._file.path))
                self._add_an_attribute(sync)
                self._crash(sync)
            self._screen.step("Run the same command again. It goes on from its last commit")
            with self._tailrace("sync", "--follow") as sync:
                self._watch_recovery(sync)
                self._screen.step("Close the shop, and compare every key and value")
                self._shop.close()
                self._stop(sync)
        status = self._verify()
        self._say_goodbye()
        return status

    def _watch_sales(self, sync: Command) -> None:
        sync.await_delivery(self._file.column_types)
        self._measure_lag(sync)  # not shown: this order waits for the snapshot too
        self._screen.sql(_SALES)
        self._show_sales_heading()
        lags = [self._show_sales_and_lag(sync) for _ in range(6)]
        self._screen.say(
            f"From placing an order to reading it in {self._file.product}: {statistics.median(lags):.2f} s (median)."
        )

    def _add_an_attribute(self, sync: Command) -> None:
        self._screen.step("Start offering gift notes. The new attribute gets a column")
        columns_before = self._file.column_types()
        self._shop.offers_gift_notes = True
        order_id = self._shop.place_order()
        order = sync.await_delivery(lambda: self._file.order(order_id))
        self._screen.sql(f"FROM {TABLE} WHERE order_id = {order_id}")
        for name, column_type in self._file.column_types().items():
            if not name.startswith("_tailrace"):
                self._screen.field(name, column_type, f"{order[name]}{'' if name in columns_before else '  (new)'}")
        self._screen.pause(lines=3)

    def _crash(self, sync: Command) -> None:
        self._screen.step("Kill the sync. The shop goes on, and the copy stands still")
        sync.require_running()
        self._signal(sync, signal.SIGKILL)
        sync.process.wait()
        self._show_sales_heading()
        for _ in range(3):
            self._show_sales("no sync", "red")
            self._screen.pause()

    def _watch_recovery(self, sync: Command) -> None:
        self._show_sales_heading()
        self._show_sales_and_lag(sync, " (with start-up)")
        for _ in range(2):
            self._show_sales_and_lag(sync)

    def _stop(self, sync: Command) -> None:
        # ministack's stream has one shard, so once the last write has arrived, all have.
        self._measure_lag(sync)
        self._signal(sync, signal.SIGTERM)
        self._screen.say(sync.finish())

    def _verify(self) -> int:
        with self._tailrace("verify") as verify:
            report = verify.finish(may_exit_with=(0, _FOUND_DIFFERENCES))
        self._screen.say(report, "bold red" if verify.process.returncode else "bold green")
        return verify.process.returncode

    def _say_goodbye(self) -> None:
        self._screen.step(f"Explore {self._file.path}, with any {self._file.product} client or like this")
        python = Path(sys.executable)
        if python.is_relative_to(Path.cwd()) and python.parent != Path.cwd():
            python = python.relative_to(Path.cwd())
        self._screen.command(str(python), "-c", self._file.example())

    def _show_sales_heading(self) -> None:
        self._screen.heading(("shop writes", "orders", "shipped", "revenue", "lag"))

    def _show_sales_and_lag(self, sync: Command, remark: str = "") -> float:
        lag = self._measure_lag(sync)
        self._show_sales(f"{lag:.2f} s{remark}", "green")
        self._screen.pause()
        return lag

    def _show_sales(self, remark: str, style: str) -> None:
        (sales,) = self._file.query(_SALES)
        self._screen.row((self._shop.writes, *sales.values()), remark, style)

    def _measure_lag(self, sync: Command) -> float:
        """Seconds from just before an order is written until it has been read from the file."""
        started = time.monotonic()
        order_id = self._shop.place_order()
        sync.await_delivery(lambda: self._file.order(order_id))
        return time.monotonic() - started

    def _signal(self, command: Command, number: signal.Signals) -> None:
        self._screen.command("kill", f"-{number.name.removeprefix('SIG')}", str(command.process.pid))
        command.process.send_signal(number)

    def _tailrace(self, name: str, *options: str) -> AbstractContextManager[Command]:
        return self._screen.tailrace(name, _SOURCE, str(self._file.path), *options)


def query_file(
    path: Path, sql: str, parameters: Sequence[object], if_held: str, *, read_only: bool = True
) -> list[dict[str, Any]]:
    """The sync holds the file during each commit, so others connect briefly and try again when refused."""
    for _ in polls(_PATIENCE_SECONDS, _RETRY_SECONDS):
        try:
            with _connect(path, read_only) as connection:
                result = connection.execute(sql, parameters)
                names = [column[0] for column in result.description]
                return [dict(zip(names, row, strict=True)) for row in result.fetchall()]
        except duckdb.Error as error:
            if "Could not set lock" not in str(error):
                raise TailraceError(f"Cannot {'read' if read_only else 'write'} {path}: {error}") from None
    raise BusyError(f"Another program holds {path}. {if_held}")


def _connect(path: Path, read_only: bool) -> duckdb.DuckDBPyConnection:
    # The prefix and the setting keep DuckDB from fetching an extension for a file that is something else.
    return duckdb.connect(
        f"duckdb:{path.absolute()}", read_only=read_only, config={"autoinstall_known_extensions": False}
    )
