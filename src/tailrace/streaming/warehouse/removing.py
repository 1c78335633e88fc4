"""Drop what `apply` made. Nothing cascades, so what users have built on it stops the removal."""

from functools import partial

from tailrace.clients.sql import quoted
from tailrace.destinations.redshift.bucket import Folder, Staging
from tailrace.destinations.sql.state import CHECKPOINTS
from tailrace.errors import TailraceError
from tailrace.runtime import Runtime
from tailrace.streaming.warehouse import catalog, ledger
from tailrace.streaming.warehouse.definition import Views
from tailrace.streaming.warehouse.session import RefusedError, Session, connected


def remove(views: Views, dest: str, runtime: Runtime) -> list[str]:
    """Returns what it did, which is nothing if there are no views. It needs neither the table nor the stream."""
    with connected(views, dest, runtime) as session:
        entry = ledger.entry(session)
        if entry is None or not entry.is_of(views):
            return []
        lines = _drop_relations(session)
        if views.staging and not catalog.columns_of(session, views.names.snapshot):
            runtime.persist(partial(_remove_oversized_values, session, Staging.parse(views.staging)))
        if catalog.has_external_schema(session):
            _drop_external_schema(session)
            lines.append(f"Dropped schema {views.external_schema}.")
        with session.transaction():  # last, so that a removal that failed can be repeated
            ledger.forget(session)
    return lines or [f"The views in schema {views.schema_name} were gone already."]


def _drop_relations(session: Session) -> list[str]:
    """All of them or none."""
    views, found = session.views, catalog.relations(session)
    kinds = {views.names.stream: "MATERIALIZED VIEW", views.names.snapshot: "TABLE"}
    ours = [name for name in reversed(found) if found[name]]
    has_checkpoints = catalog.columns_of(session, CHECKPOINTS)
    try:
        with session.transaction():
            if has_checkpoints and found.get(views.names.snapshot, True):
                session.query(f"LOCK {views.qualified(CHECKPOINTS)}")
                session.query(f"DELETE FROM {views.qualified(CHECKPOINTS)} WHERE table_name = $1", views.names.snapshot)
            for name in ours:
                session.query(f"DROP {kinds.get(name, 'VIEW')} {views.qualified(name)}")
    except RefusedError as error:
        if not error.has_dependents:
            raise
        raise TailraceError(
            f"Nothing was dropped in Redshift, since {catalog.dependents(session, ours)} is built on the views of "
            f"table {views.table}. Drop that, and run again."
        ) from None
    lines = [f"Dropped {', '.join(map(views.shown, ours))}."] if ours else []
    return lines + [f"Left {views.shown(name)}, which Tailrace did not make." for name in found if name not in ours]


def _remove_oversized_values(session: Session, staging: Staging) -> None:
    """The snapshot's. With no row to point to them, no later mask or erasure would find them."""
    address, table = session.address, session.views.names.snapshot
    place = staging.of_table(table, "/".join((address.host, address.database, session.views.schema_name, table)))
    Folder(address.access.client("s3", "the staging bucket"), place).remove_kept_files(but=())


def _drop_external_schema(session: Session) -> None:
    name = session.views.external_schema
    try:
        session.query(f"DROP SCHEMA {quoted(name)}")
    except RefusedError as error:
        if not error.has_dependents:
            raise
        raise TailraceError(
            f"The views are dropped, but schema {name} stays, since a materialized view of yours reads the stream "
            "through it. Drop that, and run again."
        ) from None
