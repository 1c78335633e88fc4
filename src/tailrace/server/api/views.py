"""From the service's state to replies."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from tailrace.engine.check import CheckResult, Finding
from tailrace.engine.progress import Phase
from tailrace.errors import End
from tailrace.model.checkpoint import Mode
from tailrace.model.paths import named_by_any
from tailrace.project.active_connection import Outcome
from tailrace.server.api import replies
from tailrace.server.changes import Attribute, Attributes, Treatment
from tailrace.server.messages import MAY_PASS, OUTAGES
from tailrace.server.probes import DryRunResult, TableConsequence
from tailrace.server.runner import Runner, attributes_of
from tailrace.server.table_state import HealthStatus, TableState
from tailrace.server.tables import rules_of

_SHOWN_ELSEWHERE = ("paused", "sync_frequency", "tables")


def connection(runner: Runner, written: dict[str, Any]) -> replies.ConnectionView:
    successes = [table.succeeded_at or 0 for table in runner.tables]
    state = status(runner)
    return replies.ConnectionView(
        id=runner.connection.name,
        paused=runner.connection.paused,
        sync_frequency=runner.connection.sync_frequency,
        succeeded_at=min(successes, default=None) or None,
        failed_at=min((task.since for task in state.tasks), default=None),
        config={key: value for key, value in written.items() if key not in _SHOWN_ELSEWHERE},
        status=state,
    )


def status(runner: Runner) -> replies.StatusView:
    now, tables, pending = time.time(), runner.tables, runner.awaiting_resync()
    tasks, health = list(_tasks(runner, tables)), runner.health(now)
    statuses = [_table_status(runner, table, table.name in pending, now) for table in tables]
    has_worked = any(table.summary for table in tables)
    is_broken = any(task.code not in OUTAGES or not has_worked for task in tasks)
    return replies.StatusView(
        setup_state="broken" if is_broken else "connected" if has_worked else "incomplete",
        sync_state=_sync_state(runner, tasks),
        update_state="delayed" if health in (HealthStatus.STALE, HealthStatus.STALLED) else "on_schedule",
        health=health,
        is_historical_sync=any(table.snapshot for table in statuses),
        next_run_at=runner.next_run_at,
        tasks=tasks,
        pending_scrubs=[replies.PendingScrub(table=name, rules=due) for name, due in runner.scrubs.by_table().items()],
        idle_patterns=runner.idle_patterns,
        tables=statuses,
    )


def _sync_state(
    runner: Runner, tasks: list[replies.TaskView]
) -> Literal["syncing", "scheduled", "rescheduled", "paused", "idle"]:
    if runner.is_running or runner.is_due:  # also one that has been paused, until its last commit is done
        return "syncing"
    if runner.connection.paused:
        return "paused"
    if runner.next_run_at is None:
        return "idle"
    return "rescheduled" if any(task.code in MAY_PASS for task in tasks) else "scheduled"


def _tasks(runner: Runner, tables: list[TableState]) -> Iterator[replies.TaskView]:
    groups = [(None, runner.failures, False), *((table.name, table.failures, False) for table in tables)]
    groups += [(table.name, table.scrub_failures, True) for table in runner.scrubs.failed()]
    for name, failures, is_scrub in groups:
        for each in failures.standing.values():
            yield replies.TaskView(
                code="scrub_failed" if is_scrub else each.failure.cause,
                table=name,
                end=each.failure.end,
                message=each.failure.message,
                remedy=each.remedy,
                setting=each.failure.setting,
                since=each.since,
            )


def outages(runners: Iterable[Runner]) -> list[replies.OutageView]:
    """Of all tables together, with no name."""
    since: dict[tuple[End | None, str], float] = {}
    for runner in runners:
        for task in _tasks(runner, runner.tables):
            if task.code == "scrub_failed" or not runner.connection.paused:
                since[task.end, task.code] = min(task.since, since.get((task.end, task.code), task.since))
    return [replies.OutageView(end=end, code=code, since=moment) for (end, code), moment in since.items()]


def _table_status(runner: Runner, table: TableState, is_resync_pending: bool, now: float) -> replies.TableStatus:
    summary = table.summary
    return replies.TableStatus(
        name=table.name,
        name_in_destination=summary.name if summary else None,
        phase=_phase(runner, table),
        health=runner.health_of(table, now),
        snapshot=_snapshot(table),
        is_resync_pending=is_resync_pending,
        lag_seconds=_rounded(table.lag(now)),
        retention_seconds=summary.retention_seconds if summary else None,
        retention_left_seconds=_rounded(table.retention_left(now)),
        rows_per_second=table.series.rate,
        rows=table.rows,
        rescued_rows=table.rescued_rows,
        schema_changes=table.schema_changes,
        gaps=table.gaps,
        last_gap=replies.GapView.model_validate(summary.gap) if summary and summary.gap else None,
        committed_at=(summary.saved_at or None) if summary else None,
        unmet_rules=_unmet_rules(runner, table),
        plain_copies=table.plain_copies,
    )


def _unmet_rules(runner: Runner, table: TableState) -> list[str]:
    """A connection's rule needs to meet a value in only one of its tables."""
    if not (table.summary and table.summary.unmet):
        return []
    summaries = [each.summary for each in runner.tables if each.summary]
    met = {rule for each in summaries for rule in each.masks.masked if rule not in each.unmet}
    shared = met.intersection(rules_of(runner.connection, None).masked)
    return [rule for rule in table.summary.unmet if rule not in shared]


def _phase(runner: Runner, table: TableState) -> Phase | Literal["starting", "paused", "taken-over"]:
    if table.is_lost:
        return "taken-over"
    if table.phase not in (Phase.IDLE, Phase.FAILED):
        return table.phase or "starting"
    if runner.connection.paused:
        return "paused"
    if table.failures or runner.failures:
        return Phase.FAILED
    return "starting" if runner.is_starting else Phase.IDLE


def _snapshot(table: TableState) -> replies.Snapshot | None:
    summary, progress = table.summary, table.progress
    if progress and progress.phase is Phase.SNAPSHOTTING:
        return replies.Snapshot(items=progress.items, expected_items=progress.expected_items)
    if summary and summary.loaded_items is not None:
        return replies.Snapshot(items=summary.loaded_items, expected_items=summary.expected_items)
    return None


def table(runner: Runner, name: str) -> replies.TableView:
    summary = runner.state(name).summary
    return replies.TableView(
        name=name,
        name_in_destination=summary.name if summary else None,
        enabled=runner.is_enabled(name),
        sync_mode="HISTORY" if rules_of(runner.connection, name).history else "SOFT_DELETE",
        mode=runner.connection.plan(name).options.mode or (summary.mode if summary else Mode.UNPACKED),
    )


def columns(runner: Runner, table: str) -> list[replies.ColumnView]:
    """The key first, and each map before its members."""
    attributes = attributes_of(runner, table)
    found = {each.name: column(runner, table, each, attributes) for each in attributes}

    def place(each: replies.ColumnView) -> list[tuple[bool, str, str]]:
        above = [] if each.parent is None else place(found[each.parent])
        return [*above, (not each.is_primary_key, each.name.casefold(), each.name)]

    return sorted(found.values(), key=place)


def column(runner: Runner, table: str, attribute: Attribute, attributes: Attributes) -> replies.ColumnView:
    state, rules = runner.state(table), rules_of(runner.connection, table)
    stored = next((each for each in state.columns if each.attribute == attribute.name), None)
    treatment, mask, parent = attribute.treatment(rules), attribute.mask(rules), attributes.parent_of(attribute)
    return replies.ColumnView(
        name=attribute.name,
        path=attribute.loose,
        parent=parent.name if parent else None,
        name_in_destination=stored.name if stored else None,
        type=stored.type if stored else None,
        is_primary_key=state.summary is not None and attribute.name in state.summary.key,
        enabled=treatment is not Treatment.BLOCK,
        hashed=treatment is Treatment.HASH,
        rule=mask,
        is_inside_mask=attribute.outer_mask(rules) is not None,
        optional=mask is not None and named_by_any(mask, rules.optional),
    )


def dry_run(found: DryRunResult, redact: Callable[[str], str]) -> replies.DryRun:
    unchecked = [
        replies.Unchecked(table=table, message=redact(f"Not everything could be checked. {error}"))
        for table, error in found.errors.items()
    ]
    listed = consequences(found.consequences, redact)
    return replies.DryRun(accepted=found.is_accepted, consequences=listed, unchecked=unchecked)


def consequences(found: list[TableConsequence], redact: Callable[[str], str]) -> list[replies.ConsequenceView]:
    return [
        replies.ConsequenceView(
            table=table,
            kind=each.kind,
            subject=each.subject,
            text=redact(each.text),
            remedy=each.remedy and redact(each.remedy),
            stops=each.stops,
        )
        for table, each in found
    ]


def tested(runner: Runner, outcomes: list[Outcome[CheckResult]]) -> replies.Tested:
    tests = [
        replies.SetupTest(
            table=outcome.table,
            title=finding.name,
            status="PASSED" if finding.ok else "FAILED",
            message=runner.event_log.redact(finding.detail),
        )
        for outcome in outcomes
        for finding in (outcome.result.findings if outcome.result else [Finding("tables", False, str(outcome.error))])
    ] or [replies.SetupTest(table=None, title="tables", status="FAILED", message="No table is selected.")]
    policies = {str(each.table): each.result.iam_policy for each in outcomes if each.result and each.result.iam_policy}
    passed = all(test.status == "PASSED" for test in tests)
    return replies.Tested(passed=passed, setup_tests=tests, iam_policies=policies, decoder=CheckResult.decoder)


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 1)
