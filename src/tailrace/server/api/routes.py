"""The routes of connections, tables and columns.

They are coroutines, so that only the event loop touches the service's state.
"""

from functools import partial
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import AfterValidator

from tailrace.errors import UsageError
from tailrace.model.checkpoint import Mode
from tailrace.model.rules import Rules
from tailrace.project.table_filter import is_account
from tailrace.server import probes
from tailrace.server.api import replies, views
from tailrace.server.api.replies import Done, DryRun, Page, Reply
from tailrace.server.api.requests import ColumnChange, ConnectionChange, NewConnection, TablesUpdate, TableUpdate
from tailrace.server.changes import MaskRequest, SelectionChange, Treatment
from tailrace.server.config_file import Edit
from tailrace.server.errors import ConflictError, NotFoundError
from tailrace.server.events import Topic
from tailrace.server.probes import Proposal, RefusedChangeError
from tailrace.server.runner import Runner, attributes_of, take_sample
from tailrace.server.service import Edits, Service
from tailrace.server.tables import rules_of

Name = Annotated[str, AfterValidator(unquote), Path()]
IsDryRun = Annotated[bool, Query(description="Change nothing, and answer with the consequences.")]
connection_routes = APIRouter(prefix="/connections", tags=["Connections"])
Limit = Annotated[int, Query(ge=1, le=1000)]
Changed = Reply[replies.ConnectionView] | Reply[DryRun]
table_routes = APIRouter(prefix="/connections/{connection}", tags=["Tables and columns"])


async def require_no_stray_query(request: Request) -> None:
    """Or a mistyped dry run, or one that the route does not have, would be carried out."""
    if request.method != "GET":
        known = {parameter.alias for parameter in request.scope["route"].dependant.query_params}
        if not known.issuperset(request.query_params):
            allowed = f"only the query parameter {', '.join(sorted(known))}" if known else "no query parameter"
            raise UsageError(f"This request takes {allowed}.")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


async def _runner(service: TheService, connection: Name) -> Runner:
    return service.runner(connection)


TheRunner = Annotated[Runner, Depends(_runner)]


def require_known(runner: Runner, table: str) -> str:
    if table not in runner.known_tables():
        raise NotFoundError(
            f"Connection {runner.connection.name} knows no table {table}.", "If it is new, reload them."
        )
    return table


async def _table(runner: TheRunner, table: Name) -> str:
    return require_known(runner, table)


KnownTable = Annotated[str, Depends(_table)]


@connection_routes.get("")
async def list_connections(
    service: TheService, cursor: str = "", limit: Limit = 100
) -> Reply[Page[replies.ConnectionView]]:
    names = sorted(name for name in service.runners if name >= cursor)
    items = [_shown(service, name).data for name in names[:limit]]
    return Reply(data=Page(items=items, next_cursor=names[limit] if len(names) > limit else None))


@connection_routes.post("", status_code=201, responses={200: {"model": Reply[DryRun], "description": "A dry run."}})
async def create_connection(
    service: TheService, body: NewConnection, response: Response, dry_run: IsDryRun = False
) -> Changed:
    """It starts at once, unless it is paused."""

    def plan() -> list[Edit]:
        if body.id in service.runners:
            raise ConflictError(f"There is a connection {body.id} already.", "Choose another id.")
        for key in ("source", "destination"):
            if not body.keys().get(key):
                raise UsageError(f"config.{key} is missing.")
        keys = dict.fromkeys(("source", "destination")) | body.keys()
        return [Edit(("connections", body.id, key), value) for key, value in keys.items()]

    response.status_code = 200 if dry_run else 201
    return await _change(service, body.id, plan, dry_run)


@connection_routes.get("/{connection}")
async def read_connection(service: TheService, connection: Name) -> Reply[replies.ConnectionView]:
    return _shown(service, connection)


@connection_routes.patch("/{connection}")
async def change_connection(
    service: TheService, connection: Name, body: ConnectionChange, dry_run: IsDryRun = False
) -> Changed:
    """Keys that are left out stay as they are. Tables whose new rules need a snapshot are re-synced."""

    def plan() -> list[Edit]:
        service.runner(connection)
        return [Edit(("connections", connection, key), value) for key, value in body.keys().items()]

    return await _change(service, connection, plan, dry_run)


@connection_routes.delete("/{connection}")
async def delete_connection(service: TheService, connection: Name, dry_run: IsDryRun = False) -> Done | Reply[DryRun]:
    """Its tables stay in the destination."""

    def plan() -> list[Edit]:
        runner = service.runner(connection)
        for state in map(runner.state, runner.scrubs.by_table()):
            if not (state.scrub_failures or state.failures or runner.failures):
                raise ConflictError(
                    f"Table {state.name} is being scrubbed.", "Delete the connection once that has ended."
                )
        return [Edit(("connections", connection), None)]

    if dry_run:
        return Reply(data=views.dry_run(await service.dry_run(connection, plan), service.redact))
    await service.change(connection, plan)
    return Done(message=f"Connection {connection} is deleted. Its tables stay in the destination.")


@connection_routes.post("/{connection}/pause")
async def pause(service: TheService, connection: Name, dry_run: IsDryRun = False) -> Changed:
    """After a pause longer than a stream's retention (24 hours in DynamoDB), its table is snapshotted again."""
    return await change_connection(service, connection, ConnectionChange.model_validate({"paused": True}), dry_run)


@connection_routes.post("/{connection}/resume")
async def resume(service: TheService, connection: Name, dry_run: IsDryRun = False) -> Changed:
    return await change_connection(service, connection, ConnectionChange.model_validate({"paused": False}), dry_run)


@connection_routes.post("/{connection}/force", status_code=202, include_in_schema=False)
@connection_routes.post("/{connection}/sync", status_code=202)
async def sync_now(runner: TheRunner) -> Done:
    """Run ahead of the schedule, or try again at once after a failure. It never takes a table back."""
    runner.sync_now()
    return Done(message="The sync has been asked for.")


@connection_routes.post("/{connection}/test")
async def test_connection(runner: TheRunner) -> Reply[replies.Tested]:
    """Try everything that a sync needs, and change nothing."""
    return Reply(data=views.tested(runner, await probes.test(runner.connection)))


@connection_routes.get("/{connection}/status")
async def read_status(runner: TheRunner) -> Reply[replies.StatusView]:
    return Reply(data=views.status(runner))


@connection_routes.get("/{connection}/events")
async def list_events(
    runner: TheRunner,
    table: str | None = None,
    topics: Annotated[list[Topic] | None, Query(alias="type")] = None,
    cursor: Annotated[int | None, Query(ge=0)] = None,
    limit: Limit = 100,
) -> Reply[Page[replies.EventView]]:
    """Newest first, since the service started."""
    events = [
        event
        for event in runner.event_log.newest_first()
        if table in (None, event.table) and event.type in (topics or Topic) and (cursor is None or event.id <= cursor)
    ]
    next_cursor = str(events[limit].id) if len(events) > limit else None
    return Reply(data=Page(items=list(map(replies.EventView.model_validate, events[:limit])), next_cursor=next_cursor))


@connection_routes.get("/{connection}/series")
async def read_series(runner: TheRunner, table: str | None = None) -> Reply[replies.Series]:
    """Half an hour of lag and throughput: of one table, or the highest lag and the sum of all."""
    samples = (runner if table is None else runner.state(require_known(runner, table))).series.samples
    series = replies.Series(
        times=[sample.time for sample in samples],
        lag_seconds=[sample.lag_seconds for sample in samples],
        rows_per_second=[sample.rows_per_second for sample in samples],
    )
    return Reply(data=series)


async def _change(service: Service, name: str, edits: Edits, dry_run: bool) -> Changed:
    if dry_run:
        return Reply(data=views.dry_run(await service.dry_run(name, edits), service.redact))
    await service.change(name, edits)
    return _shown(service, name)


def _shown(service: Service, name: str) -> Reply[replies.ConnectionView]:
    return Reply(data=views.connection(service.runner(name), service.version.written[name]))


@table_routes.get("/tables")
async def list_tables(runner: TheRunner) -> Reply[Page[replies.TableView]]:
    """Those that are selected or named, and after a reload the account's others."""
    return Reply(data=Page(items=[views.table(runner, name) for name in runner.known_tables()]))


@table_routes.patch("/tables")
async def change_tables(
    service: TheService, runner: TheRunner, body: TablesUpdate, dry_run: IsDryRun = False
) -> Reply[Page[replies.TableView]] | Reply[DryRun]:
    """Several at once, all or none."""
    return await _change_tables(service, runner, body.tables, dry_run) or await list_tables(runner)


@table_routes.post("/reload")
async def reload_tables(runner: TheRunner) -> Reply[Page[replies.TableView]]:
    """List the account's tables, which needs `dynamodb:ListTables`."""
    runner.listing = await probes.account_tables(runner.connection)
    return await list_tables(runner)


@table_routes.get("/tables/{table}")
async def read_table(runner: TheRunner, table: KnownTable) -> Reply[replies.TableView]:
    return Reply(data=views.table(runner, table))


@table_routes.patch("/tables/{table}")
async def change_table(
    service: TheService, runner: TheRunner, table: Name, body: TableUpdate, dry_run: IsDryRun = False
) -> Reply[replies.TableView] | Reply[DryRun]:
    """It is re-synced if it needs to be: for another mode, to begin history, or to reveal a column."""
    return await _change_tables(service, runner, {table: body}, dry_run) or Reply(data=views.table(runner, table))


@table_routes.get("/tables/{table}/columns")
async def list_columns(
    runner: TheRunner,
    table: KnownTable,
    sample: Annotated[bool | None, Query(description="By default, only if it is packed or not stored yet.")] = None,
) -> Reply[replies.Columns]:
    """Those that are stored, that a sample of the source has, or that a rule names."""
    state = runner.state(table)
    if sample is None:
        sample = not (state.summary and state.columns) or state.summary.mode is Mode.PACKED
    error = await take_sample(runner, table) if sample else None
    return Reply(data=replies.Columns(items=views.columns(runner, table), sample_error=error))


@table_routes.patch("/tables/{table}/columns/{column}")
async def change_column(
    service: TheService,
    runner: TheRunner,
    table: KnownTable,
    column: Name,
    body: ColumnChange,
    dry_run: IsDryRun = False,
) -> Reply[replies.ColumnView] | Reply[DryRun]:
    if len(column) > 255 or any(sign < " " or sign == "\x7f" for sign in column):
        raise UsageError("An attribute's name has at most 255 characters here, and no control character.")
    if found := await _change_tables(service, runner, {table: TableUpdate(columns={column: body})}, dry_run):
        return found
    attributes = attributes_of(runner, table)
    return Reply(data=views.column(runner, table, attributes.find(column), attributes))


@table_routes.post(
    "/tables/{table}/resync", status_code=202, responses={200: {"model": Reply[DryRun], "description": "A dry run."}}
)
async def resync_table(
    service: TheService, runner: TheRunner, table: KnownTable, response: Response, dry_run: IsDryRun = False
) -> Done | Reply[DryRun]:
    """Take a new snapshot. The table stays readable. In a paused connection, it begins on resuming."""
    if not runner.is_enabled(table):
        raise ConflictError(f"Table {table} is not enabled.", "Enable it first.")
    runner.require_held(runner.state(table))
    found = await probes.dry_run(Proposal(runner.connection, runner.connection, [table], resync=True))
    if dry_run:
        response.status_code = 200
        return Reply(data=views.dry_run(found, service.redact))
    if not found.is_accepted:
        raise RefusedChangeError(found)
    runner.resync(runner.state(table))
    return Done(message=f"Table {table} will be snapshotted again.")


@table_routes.post("/tables/{table}/reclaim", status_code=202)
async def reclaim_table(runner: TheRunner, table: KnownTable) -> Done:
    """Take the table back from a process that took it over, which then stops."""
    runner.reclaim(runner.state(table))
    return Done(message=f"Table {table} is being taken back.")


async def _change_tables(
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
        summary = runner.state(name).summary
        if update.sync_mode:
            table.set_history(update.sync_mode == "HISTORY", is_stored=bool(summary and summary.has_history))
        if requests := {each: MaskRequest(**column.given()) for each, column in update.columns.items()}:
            table.treat(
                requests, attributes_of(runner, name), summary.masks if summary else Rules(), keeps_plain=keeps_plain
            )
        if update.enabled:
            selection.enable(name)
        elif update.enabled is False or (table.edits() and not runner.is_enabled(name)):
            selection.disable(name)  # a section would select it
    return selection.edits()
