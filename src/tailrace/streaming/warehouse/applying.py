"""Make what is missing and bring the rest up to date. The materialized view is never replaced."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing

from tailrace.clients.sql import quoted
from tailrace.errors import TailraceError
from tailrace.model.checkpoint import iso_time
from tailrace.model.types import ColumnType
from tailrace.runtime import Runtime
from tailrace.streaming.warehouse import catalog, ledger, role, scrubbing, statements, survey
from tailrace.streaming.warehouse.casts import sql_type
from tailrace.streaming.warehouse.columns import Columns, evolved
from tailrace.streaming.warehouse.definition import Views
from tailrace.streaming.warehouse.ledger import Entry, Start
from tailrace.streaming.warehouse.session import RefusedError, Session, connected
from tailrace.streaming.warehouse.snapshot import Snapshot, require_staging, start_of


def apply(views: Views, dest: str, runtime: Runtime, on_ingest: Callable[[], None] = lambda: None) -> list[str]:
    """To be called once the trigger exists, or changes after the snapshot could be missed. Returns what it did."""
    names = views.names
    with connected(views, dest, runtime) as session:
        entry = ledger.entry(session)
        _require_own_names(session, entry)
        has_records = bool(catalog.columns_of(session, names.stream))
    with closing(Snapshot(views, dest, runtime, entry, has_records)) as snapshot:
        if snapshot.shortcoming:
            require_staging(views)
        with connected(views, dest, runtime) as session:
            _claim(session)
            if snapshot.checkpoint and not has_records:  # noted first, as a new view would hide the loss
                ledger.outdate_snapshot(session, snapshot.checkpoint.generation)
            _ingest(session)  # before the snapshot, which may take hours, shows whether the role works
            on_ingest()
            last_plain = scrubbing.tally(session, scrubbing.plain(session)).last_arrival
        if last_plain:
            snapshot.must_hold(last_plain)
        if snapshot.checkpoint and not snapshot.shortcoming:
            checkpoint = snapshot.checkpoint
            lines = [f"Kept the snapshot {views.shown(names.snapshot)} of {iso_time(checkpoint.started_at)}."]
        else:
            checkpoint = snapshot.take()
            lines = [f"Took the snapshot {views.shown(names.snapshot)}, since {snapshot.shortcoming}."]
    with connected(views, dest, runtime) as session:
        ledger.save_snapshot(session, start_of(checkpoint))
        for statement in statements.untyped_views(views).values():
            session.query(statement)
        if views.rules.masked:
            lines += _scrub(session, start_of(checkpoint))
        lines += _type(session, snapshot.key_types)
    if views.has_capitals:
        lines.append(
            f"The name of stream {views.stream_name} has capitals, so Redshift refreshes by itself only if "
            "enable_case_sensitive_identifier is on for the database or the warehouse."
        )
    return [
        *lines,
        f"Query {views.shown(names.current)} for the table, and {views.shown(names.changes)} for its changes.",
    ]


def _require_own_names(session: Session, entry: Entry | None) -> None:
    views = session.views
    if entry and not (entry.is_of(views) and entry.role_arn == views.role_arn):
        raise TailraceError(
            f"The views {views.shown(views.base)}_… are those of {entry}. "
            "Choose another --schema, or run `tailrace streaming destroy` for that pipeline first."
        )
    foreign = [views.shown(name) for name, is_marked in catalog.relations(session).items() if not (entry and is_marked)]
    if catalog.has_schema(session, views.external_schema) and not (entry and catalog.has_external_schema(session)):
        foreign.append(f"schema {views.external_schema}")
    if foreign:
        raise TailraceError(
            f"Tailrace did not make {', '.join(foreign)} for this pipeline, and will not touch it. "
            "Rename that, or choose another --schema."
        )


def _claim(session: Session) -> None:
    """Before anything is made, so that a run that fails halfway leaves nothing that is nobody's."""
    views = session.views
    if not catalog.has_schema(session, views.schema_name):  # IF NOT EXISTS alone would need the right to create one
        session.query(f"CREATE SCHEMA {quoted(views.schema_name)}")
    for statement in ledger.creation(views):
        session.query(statement)
    with session.transaction():
        session.query(f"LOCK {views.qualified(statements.LEDGER)}")  # Redshift enforces no key
        session.query(ledger.claim(views))


def _ingest(session: Session) -> None:
    views = session.views
    try:
        if not catalog.has_external_schema(session):
            session.query(statements.external_schema(views))
        if not catalog.columns_of(session, views.names.stream):
            session.query(statements.materialized_view(views))
        session.query(statements.refresh(views))
    except RefusedError as error:
        raise TailraceError(
            f"{session.address} cannot read stream {views.stream_name}: {error.finding}. "
            f"{role.advice(session)} The warehouse also needs a route to Kinesis, and Tailrace's user the right to "
            "create schemas. Then deploy again."
        ) from None


def _scrub(session: Session, start: Start) -> Iterator[str]:
    """Only what the snapshot is sure to hold is deleted, so the current rows stay as they are."""
    stream = session.views.shown(session.views.names.stream)
    scrubbing.catch_up(session, start.time)
    plain, held = scrubbing.plain(session), start.holds_arrivals_before
    if count := scrubbing.delete(session, [selection.before(held) for selection in plain]):
        yield f"Deleted {count:,} earlier change(s) from {stream}, which held what is masked now."
        yield "Kinesis keeps its own copies of them until they expire."
    if count := scrubbing.delete(session, [scrubbing.unreadable(session).before(held)]):
        yield f"Deleted {count:,} rejected record(s) from before the snapshot, which may have held what is masked."
    if count := scrubbing.tally(session, plain).records:
        raise TailraceError(
            f"{count:,} record(s) with earlier masks reached {stream} too late for the snapshot, and still hold what "
            "is masked now. Deploy again."
        )


def _type(session: Session, key: Mapping[str, ColumnType]) -> list[str]:
    views, old = session.views, ledger.columns(session)
    new = evolved(old, key, survey.of_warehouse(session), views.rules)
    typed = statements.typed_views(views, new)
    # Replacing a view keeps its grants and what is built on it, but needs the very same columns.
    outdated = [] if _declared(old) == _declared(new) else [name for name in typed if catalog.columns_of(session, name)]
    grants = [grant for name in outdated for grant in catalog.grants(session, name)]
    drops = [f"DROP VIEW {views.qualified(name)}" for name in outdated]
    changes = ", ".join(
        [f"+{column}" for column in _declared(new) if column not in _declared(old)]
        + [f"-{column}" for column in _declared(old) if column not in _declared(new)]
    )
    session.query(statements.case_sensitive_identifiers(True))
    try:
        with session.transaction():
            for statement in (*drops, *typed.values(), *grants):
                session.query(statement)
            ledger.save_columns(session, new)
    except RefusedError as error:
        if not error.has_dependents:
            raise
        raise TailraceError(
            f"The typed views need other columns ({changes}), but {catalog.dependents(session, outdated)} is built on "
            "them. Drop that, deploy again, and then create it anew. A view WITH NO SCHEMA BINDING never blocks. "
            "The views go on working with their old columns."
        ) from None
    if not outdated:
        return [f"The typed views have {len(new):,} column(s) for attributes."]
    return [f"Made the typed views anew ({changes}), with the grants that Tailrace's user can see."]


def _declared(columns: Columns) -> list[str]:
    return [f"{column.name} {sql_type(column.type)}" for column in columns.values()]
