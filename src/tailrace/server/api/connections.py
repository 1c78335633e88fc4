"""The routes of whole connections."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from tailrace.errors import UsageError
from tailrace.server import probes
from tailrace.server.api import replies, views
from tailrace.server.api.parameters import IsDryRun, Name, TheRunner, TheService, require_known
from tailrace.server.api.replies import Done, DryRun, Page, Reply
from tailrace.server.api.requests import ConnectionChange, NewConnection
from tailrace.server.editing import Edit
from tailrace.server.events import Topic
from tailrace.server.refusals import ConflictError
from tailrace.server.service import Edits, Service

router = APIRouter(prefix="/connections", tags=["Connections"])

Limit = Annotated[int, Query(ge=1, le=1000)]
Changed = Reply[replies.Connection] | Reply[DryRun]


@router.get("")
async def list_connections(
    service: TheService, cursor: str = "", limit: Limit = 100
) -> Reply[Page[replies.Connection]]:
    names = sorted(name for name in service.runners if name >= cursor)
    items = [_shown(service, name).data for name in names[:limit]]
    return Reply(data=Page(items=items, next_cursor=names[limit] if len(names) > limit else None))


@router.post("", status_code=201, responses={200: {"model": Reply[DryRun], "description": "A dry run."}})
async def create_connection(
    service: TheService, body: NewConnection, response: Response, dry_run: IsDryRun = False
) -> Changed:
    """It starts at once, unless it is paused."""

    def plan() -> list[Edit]:
        if body.id in service.runners:
            raise ConflictError(f"There is a connection {body.id} already. Choose another id.")
        for key in ("source", "destination"):
            if not body.keys().get(key):
                raise UsageError(f"config.{key} is missing.")
        keys = dict.fromkeys(("source", "destination")) | body.keys()
        return [Edit(("connections", body.id, key), value) for key, value in keys.items()]

    response.status_code = 200 if dry_run else 201
    return await _change(service, body.id, plan, dry_run)


@router.get("/{connection}")
async def read_connection(service: TheService, connection: Name) -> Reply[replies.Connection]:
    return _shown(service, connection)


@router.patch("/{connection}")
async def change_connection(
    service: TheService, connection: Name, body: ConnectionChange, dry_run: IsDryRun = False
) -> Changed:
    """Keys that are left out stay as they are. Tables whose new rules need a snapshot are re-synced."""

    def plan() -> list[Edit]:
        service.runner(connection)
        return [Edit(("connections", connection, key), value) for key, value in body.keys().items()]

    return await _change(service, connection, plan, dry_run)


@router.delete("/{connection}")
async def delete_connection(service: TheService, connection: Name, dry_run: IsDryRun = False) -> Done | Reply[DryRun]:
    """Its tables stay in the destination."""

    def plan() -> list[Edit]:
        runner = service.runner(connection)
        for state in map(runner.state, runner.scrubs.by_table()):
            if not (state.scrub_trouble or state.trouble or runner.trouble):
                raise ConflictError(f"Table {state.name} is being scrubbed. Delete the connection once that has ended.")
        return [Edit(("connections", connection), None)]

    if dry_run:
        return Reply(data=views.dry_run(await service.dry_run(connection, plan), service.redact))
    await service.change(connection, plan)
    return Done(message=f"Connection {connection} is deleted. Its tables stay in the destination.")


@router.post("/{connection}/pause")
async def pause(service: TheService, connection: Name, dry_run: IsDryRun = False) -> Changed:
    """After a pause longer than a stream's retention (24 hours in DynamoDB), its table is snapshotted again."""
    return await change_connection(service, connection, ConnectionChange(paused=True), dry_run)


@router.post("/{connection}/resume")
async def resume(service: TheService, connection: Name, dry_run: IsDryRun = False) -> Changed:
    return await change_connection(service, connection, ConnectionChange(paused=False), dry_run)


@router.post("/{connection}/force", status_code=202, include_in_schema=False)
@router.post("/{connection}/sync", status_code=202)
async def sync_now(runner: TheRunner) -> Done:
    """Run ahead of the schedule, or try again at once after a failure. It never takes a table back."""
    runner.sync_now()
    return Done(message="The sync has been asked for.")


@router.post("/{connection}/test")
async def test_connection(runner: TheRunner) -> Reply[replies.Tested]:
    """Try everything that a sync needs, and change nothing."""
    return Reply(data=views.tested(runner, await probes.test(runner.connection)))


@router.get("/{connection}/status")
async def read_status(runner: TheRunner) -> Reply[replies.Status]:
    return Reply(data=views.status(runner))


@router.get("/{connection}/events")
async def list_events(
    runner: TheRunner,
    table: str | None = None,
    topics: Annotated[list[Topic] | None, Query(alias="type")] = None,
    cursor: Annotated[int | None, Query(ge=0)] = None,
    limit: Limit = 100,
) -> Reply[Page[replies.Event]]:
    """Newest first, since the service started."""
    events = [
        event
        for event in runner.journal.newest_first()
        if table in (None, event.table) and event.type in (topics or Topic) and (cursor is None or event.id <= cursor)
    ]
    next_cursor = str(events[limit].id) if len(events) > limit else None
    return Reply(data=Page(items=list(map(views.event, events[:limit])), next_cursor=next_cursor))


@router.get("/{connection}/series")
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


def _shown(service: Service, name: str) -> Reply[replies.Connection]:
    return Reply(data=views.connection(service.runner(name), service.version.written[name]))
