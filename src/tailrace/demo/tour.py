"""The story that the demo tells. Every figure in it is measured as it runs."""

import json
import signal
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tailrace.clients.aws.client import aws_errors
from tailrace.demo.commands import Command, running_tailrace
from tailrace.demo.emulator import loopback_only, running_ministack
from tailrace.demo.replica import Replica
from tailrace.demo.screen import Screen
from tailrace.demo.shop import TABLE, Shop

_SOURCE = f"dynamodb://{TABLE}"
_SALES = f"""\
SELECT count(*) AS orders, count_if(shipped) AS shipped, sum(total) AS revenue
FROM {TABLE} WHERE NOT _tailrace_deleted"""

_FIRST_ORDERS = 200
_FOUND_DIFFERENCES = 3


def run_tour(dest: Path) -> None:
    """If `tailrace verify` finds differences at the end, exits with its status."""
    replica = Replica(dest.expanduser())
    replica.require_ours()
    screen = Screen()
    screen.step("Open a shop on ministack, a local stand-in for AWS")
    with running_ministack() as endpoint, loopback_only(endpoint), aws_errors("the demo's shop"):
        replica.start_afresh()
        shop = Shop()
        for _ in range(_FIRST_ORDERS):
            shop.place_order()
        screen.say(f"Table {TABLE} at {endpoint} holds {shop.writes} orders.")
        screen.say("From now on the shop keeps placing, shipping and deleting them.")
        status = _Tour(shop, replica, screen).run()
    if status:
        raise SystemExit(status)


class _Tour:
    def __init__(self, shop: Shop, replica: Replica, screen: Screen) -> None:
        self._shop = shop
        self._replica = replica
        self._screen = screen

    def run(self) -> int:
        with self._shop.trading():
            self._screen.step("Replicate it, and query the copy meanwhile")
            with self._tailrace("sync", "--follow") as sync:
                self._watch_sales(sync)
                self._show_status()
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
        sync.await_delivery(self._replica.column_types)
        self._measure_lag(sync)  # not shown: this order waits for the snapshot too
        self._screen.sql(_SALES)
        self._show_sales_heading()
        lags = [self._show_sales_and_lag(sync) for _ in range(6)]
        self._screen.say(f"From placing an order to reading it in DuckDB: {statistics.median(lags):.2f} s (median).")

    def _show_status(self) -> None:
        with self._tailrace("status") as status:
            self._screen.say(status.finish())

    def _add_an_attribute(self, sync: Command) -> None:
        self._screen.step("Start offering gift notes. The new attribute gets a column")
        columns_before = self._replica.column_types()
        self._shop.offers_gift_notes = True
        order_id = self._shop.place_order()
        order = sync.await_delivery(lambda: self._replica.order(order_id))
        self._screen.sql(f"FROM {TABLE} WHERE order_id = {order_id}")
        for name, column_type in self._replica.column_types().items():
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
        self._screen.step(f"Explore {self._replica.path}, with any DuckDB client or like this")
        python = Path(sys.executable)
        if python.is_relative_to(Path.cwd()) and python.parent != Path.cwd():
            python = python.relative_to(Path.cwd())
        path = json.dumps(str(self._replica.path), ensure_ascii=False)  # double quotes read better inside the shell's
        self._screen.command(str(python), "-c", f'import duckdb; duckdb.connect({path}).sql("FROM {TABLE}").show()')

    def _show_sales_heading(self) -> None:
        self._screen.heading(("shop writes", "orders", "shipped", "revenue", "lag"))

    def _show_sales_and_lag(self, sync: Command, remark: str = "") -> float:
        lag = self._measure_lag(sync)
        self._show_sales(f"{lag:.2f} s{remark}", "green")
        self._screen.pause()
        return lag

    def _show_sales(self, remark: str, style: str) -> None:
        (sales,) = self._replica.query(_SALES)
        self._screen.row((self._shop.writes, *sales.values()), remark, style)

    def _measure_lag(self, sync: Command) -> float:
        """Seconds from just before an order is written until it has been read from the file."""
        started = time.monotonic()
        order_id = self._shop.place_order()
        sync.await_delivery(lambda: self._replica.order(order_id))
        return time.monotonic() - started

    def _signal(self, command: Command, number: signal.Signals) -> None:
        self._screen.command("kill", f"-{number.name.removeprefix('SIG')}", str(command.process.pid))
        command.process.send_signal(number)

    @contextmanager
    def _tailrace(self, name: str, *options: str) -> Iterator[Command]:
        arguments = (name, _SOURCE, str(self._replica.path), *options)
        self._screen.command("tailrace", *arguments)
        with running_tailrace(*arguments) as command:
            yield command
