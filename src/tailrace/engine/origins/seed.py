"""Choosing the exports that stand in for a live table's Scan."""

from tailrace.errors import InputError
from tailrace.model.checkpoint import iso_time
from tailrace.runtime import Runtime
from tailrace.sources.export import Export, find_exports, plan_exports
from tailrace.sources.export.manifests import FUZZ
from tailrace.sources.lineage import OVERLAP, SAFE_AGE
from tailrace.sources.table import TableInfo

_SAME_MOMENT = 5


def seed_exports(
    location: str, table: TableInfo, stream_created_at: float, now: float, runtime: Runtime
) -> list[Export]:
    """A full export and the incrementals that join it, provided that the stream holds every later change."""
    exports = plan_exports(runtime.persist(lambda: find_exports(location)), None).exports
    last = exports[-1]
    if last.table_arn != table.arn:
        raise InputError(f"The export in {location} is of {last.table_arn}, not of {table.arn}. Name another export.")
    if last.table_id != table.id:
        raise InputError(f"The export in {location} is of an earlier table with the same name. Make a new export.")
    taken = f"The export in {location} shows the table at {iso_time(last.until)}"
    if now - (last.until - OVERLAP) > SAFE_AGE:
        raise InputError(f"{taken}, and the stream no longer covers that time: it keeps 24 hours. Make a new export.")
    has_always_had_stream = stream_created_at - table.created_at < _SAME_MOMENT
    if not has_always_had_stream and stream_created_at > last.until - FUZZ:
        raise InputError(
            f"{taken}, but the stream covers only the time from {iso_time(stream_created_at)}. "
            "Make a new export, a minute or more after that."
        )
    return exports
