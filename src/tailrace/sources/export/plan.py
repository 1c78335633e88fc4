"""Which exports to load, and in what order. No I/O."""

from dataclasses import dataclass

from tailrace.errors import InputError
from tailrace.sources.export.manifests import Export, exact_time


@dataclass(frozen=True)
class ExportPlan:
    exports: list[Export]
    """In order: at most one full export, then incremental ones that join exactly."""
    hole: tuple[float, float] | None
    """A window that no export covers, with later ones waiting behind it."""


def plan_exports(exports: list[Export], loaded_until: float | None) -> ExportPlan:
    exports = of_newest_table(exports)
    full = max(
        (export for export in exports if export.full), key=lambda export: (export.until, export.id), default=None
    )
    if full and (loaded_until is None or full.until > loaded_until):
        chosen, start = [full], full.until
    elif loaded_until is not None:
        chosen, start = [], loaded_until
    else:
        raise InputError(
            "There are only incremental exports of the table, and they need a full export to start from. "
            "Name a folder or prefix that holds both."
        )

    windows = sorted((_Window(export.since, export) for export in exports if export.since is not None), key=_order)
    if any(export.backup and export.until == start for export in exports):
        # Its Scan may have caught an item that came and went within the next window, which then has no record of it.
        if not chosen and any(window.export.until > start for window in windows):
            raise InputError(
                f"The table is loaded from the backup of {exact_time(start)}, which is not a point in time, "
                "so no incremental export can carry it on. Make a new backup or a full export."
            )
        return ExportPlan(chosen, hole=None)
    chosen += _furthest_chain(windows, start)
    reached = chosen[-1].until if chosen else start
    waiting = next((window for window in windows if window.export.until > reached), None)
    if waiting is None:
        return ExportPlan(chosen, hole=None)
    if waiting.since > reached:
        return ExportPlan(chosen, hole=(reached, waiting.since))
    if chosen:
        return ExportPlan(chosen, hole=None)
    # An export holds only the net change: an item inserted before this point and deleted after it has no record.
    raise InputError(
        f"The incremental export {waiting.export.id} covers {exact_time(waiting.since)} to "
        f"{exact_time(waiting.export.until)}, but the table is loaded up to {exact_time(reached)}, "
        f"and windows must join exactly. Make an incremental export from {exact_time(reached)}, or a new full export."
    )


def of_newest_table(exports: list[Export]) -> list[Export]:
    """A table that was deleted and created again keeps its ARN, but not its id or its items."""
    newest = max(exports, key=lambda export: (export.until, export.id), default=None)
    return [export for export in exports if newest and export.table_id == newest.table_id]


@dataclass(frozen=True)
class _Window:
    since: float
    export: Export


def _order(window: _Window) -> tuple[float, str]:
    return window.since, window.export.id


def _furthest_chain(windows: list[_Window], start: float) -> list[Export]:
    arriving_at: dict[float, _Window] = {}
    for window in windows:
        if (window.since == start or window.since in arriving_at) and window.export.until > window.since:
            arriving_at.setdefault(window.export.until, window)
    chain = []
    time = max(arriving_at, default=start)
    while time != start:
        chain.append(arriving_at[time].export)
        time = arriving_at[time].since
    return chain[::-1]
