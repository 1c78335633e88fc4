"""The routes of tables and their columns."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from tailrace.connections.selection import is_account
from tailrace.errors import UsageError
from tailrace.model.checkpoint import Mode
from tailrace.model.rules import Rules
from tailrace.server import probes
from tailrace.server.api import replies, views
from tailrace.server.api.parameters import IsDryRun, KnownTable, Name, TheRunner, TheService, require_known
from tailrace.server.api.replies import Done, DryRun, Page, Reply
from tailrace.server.api.requests import ColumnChange, Selection, TableUpdate
from tailrace.server.attributes import Treatment
from tailrace.server.changes import SelectionChange
from tailrace.server.dry_run import Proposal, RefusedChangeError
from tailrace.server.editing import Edit
from tailrace.server.masks import Wish
from tailrace.server.refusals import ConflictError
from tailrace.server.runner import Runner
from tailrace.server.samples import attributes_of, take_sample
from tailrace.server.selection import rules_of
from tailrace.server.service import Service

router = APIRouter(prefix="/connections/{connection}", tags=["Tables and columns"])


@router.get("/tables")
async def list_tables(runner: TheRunner) -> Reply[Page[replies.Table]]:
    """Those that are selected or named, and after a reload the account's others."""
    return Reply(data=Page(items=[views.table(runner, name) for name in runner.known_tables()]))


@router.patch("/tables")
async def change_tables(
    service: TheService, runner: TheRunner, body: Selection, dry_run: IsDryRun = False
) -> Reply[Page[replies.Table]] | Reply[DryRun]:
    """Several at once, all or none."""
    return await _change(service, runner, body.tables, dry_run) or await list_tables(runner)


@router.post("/reload")
async def reload_tables(runner: TheRunner) -> Reply[Page[replies.Table]]:
    """List the account's tables, which needs `dynamodb:ListTables`."""
    runner.listing = await probes.account_tables(runner.connection)
    return await list_tables(runner)


@router.get("/tables/{table}")
async def read_table(runner: TheRunner, table: KnownTable) -> Reply[replies.Table]:
    return Reply(data=views.table(runner, table))


@router.patch("/tables/{table}")
async def change_table(
    service: TheService, runner: TheRunner, table: Name, body: TableUpdate, dry_run: IsDryRun = False
) -> Reply[replies.Table] | Reply[DryRun]:
    """It is re-synced if it needs to be: for another mode, to begin history, or to reveal a column."""
    return await _change(service, runner, {table: body}, dry_run) or Reply(data=views.table(runner, table))


@router.get("/tables/{table}/columns")
async def list_columns(
    runner: TheRunner,
    table: KnownTable,
    sample: Annotated[bool | None, Query(description="By default, only if it is packed or not stored yet.")] = None,
) -> Reply[replies.Columns]:
    """Those that are stored, that a sample of the source has, or that a rule names."""
    state = runner.state(table)
    if sample is None:
        sample = not (state.holding and state.columns) or state.holding.mode is Mode.PACKED
    error = await take_sample(runner, table) if sample else None
    return Reply(data=replies.Columns(items=views.columns(runner, table), sample_error=error))


@router.patch("/tables/{table}/columns/{column}")
async def change_column(
    service: TheService,
    runner: TheRunner,
    table: KnownTable,
    column: Name,
    body: ColumnChange,
    dry_run: IsDryRun = False,
) -> Reply[replies.Column] | Reply[DryRun]:
    if len(column) > 255 or any(sign < " " or sign == "\x7f" for sign in column):
        raise UsageError("An attribute's name has at most 255 characters here, and no control character.")
    if found := await _change(service, runner, {table: TableUpdate(columns={column: body})}, dry_run):
        return found
    attributes = attributes_of(runner, table)
    return Reply(data=views.column(runner, table, attributes.find(column), attributes))


@router.post(
    "/tables/{table}/resync", status_code=202, responses={200: {"model": Reply[DryRun], "description": "A dry run."}}
)
async def resync_table(
    service: TheService, runner: TheRunner, table: KnownTable, response: Response, dry_run: IsDryRun = False
) -> Done | Reply[DryRun]:
    """Take a new snapshot. The table stays readable. In a paused connection, it begins on resuming."""
    if not runner.is_enabled(table):
        raise ConflictError(f"Table {table} is not enabled. Enable it first.")
    runner.require_held(runner.state(table))
    found = await probes.dry_run(Proposal(runner.connection, runner.connection, [table], resync=True))
    if dry_run:
        response.status_code = 200
        return Reply(data=views.dry_run(found, service.redact))
    if not found.is_accepted:
        raise RefusedChangeError(found)
    runner.resync(runner.state(table))
    return Done(message=f"Table {table} will be snapshotted again.")


@router.post("/tables/{table}/reclaim", status_code=202)
async def reclaim_table(runner: TheRunner, table: KnownTable) -> Done:
    """Take the table back from a process that took it over, which then stops."""
    runner.reclaim(runner.state(table))
    return Done(message=f"Table {table} is being taken back.")


async def _change(
    service: Service, runner: Runner, updates: dict[str, TableUpdate], dry_run: bool
) -> Reply[DryRun] | None:
    name, edits = runner.connection.name, partial(_edits, service, runner, updates, keeps_plain=False)
    for table, update in updates.items():
        if not (update.enabled and is_account(runner.connection.source)):  # naming a table needs no listing
            require_known(runner, table)
        if update.columns:  # a rule must not cover an attribute that is not stored, or not as a column
            await take_sample(runner, table)
    # A reveal that nothing calls for would only lie in wait for a later rule of the connection.
    if _names_plain_column(runner, updates) and (await service.dry_run(name, edits, updates)).stops:
        edits = partial(edits, keeps_plain=True)
    if dry_run:
        return Reply(data=views.dry_run(await service.dry_run(name, edits, updates), service.redact))
    await service.change(name, edits, updates)
    return None


def _names_plain_column(runner: Runner, updates: dict[str, TableUpdate]) -> bool:
    for table, update in updates.items():
        attributes, rules = attributes_of(runner, table), rules_of(runner.connection, table)
        for name, column in update.columns.items():
            is_plain = attributes.find(name).treatment(rules) is Treatment.PLAIN
            if is_plain and (column.enabled, column.hashed) in ((True, None), (True, False), (None, False)):
                return True
    return False


def _edits(service: Service, runner: Runner, updates: dict[str, TableUpdate], *, keeps_plain: bool) -> list[Edit]:
    connection = service.runner(runner.connection.name).connection
    selection = SelectionChange(connection, service.version.written[connection.name])
    for name, update in updates.items():
        table = selection.table(name)
        for key, value in update.given("enabled", "sync_mode", "columns").items():
            table.set(key, value)
        holding = runner.state(name).holding
        if update.sync_mode:
            table.set_history(update.sync_mode == "HISTORY", is_stored=bool(holding and holding.has_history))
        if wishes := {each: Wish(**column.given()) for each, column in update.columns.items()}:
            table.treat(
                wishes, attributes_of(runner, name), holding.masks if holding else Rules(), keeps_plain=keeps_plain
            )
        if update.enabled:
            selection.enable(name)
        elif update.enabled is False or (table.edits() and not runner.is_enabled(name)):
            selection.disable(name)  # a section would select it
    return selection.edits()
