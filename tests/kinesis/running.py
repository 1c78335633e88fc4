from contextlib import closing

from tailrace.engine.sync import Sync
from tailrace.settings import Options
from tailrace.sources.kinesis.source import KinesisSource, KinesisTableSource
from tailrace.sources.kinesis.stream import KinesisAddress
from tailrace.sources.table import TableAddress
from tests.engine.virtual import shared_access


def run_kinesis_sync(runtime, destination, table="orders", **options):
    access = shared_access()
    address = KinesisAddress("changes", table and TableAddress(table, table, access), access)
    kind = KinesisTableSource if table else KinesisSource
    with closing(destination):
        origin = kind(address, Options(**{"max_rcu": 0, "workers": 2, **options}), runtime)
        return Sync(origin, destination, lambda progress: None).run()
