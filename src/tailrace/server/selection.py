"""What a connection's settings say of its tables, the disabled ones too."""

from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase

from tailrace.connections.definition import Connection
from tailrace.connections.link import Link
from tailrace.connections.selection import Selection, is_account
from tailrace.errors import TailraceError
from tailrace.model.paths import named_by_any, within_any
from tailrace.model.revision import added_masks
from tailrace.model.rules import Rules
from tailrace.replica.replica import Replica
from tailrace.replica.view import Stored


def rules_of(connection: Connection, table: str | None) -> Rules:
    rules = (connection.plan(table) if table else connection.defaults).options.rules
    assert isinstance(rules, Rules)
    return rules


def content_of(connection: Connection, table: str) -> object:
    """The settings that may call for a new snapshot."""
    return connection.plan(table).options.mode, rules_of(connection, table)


def ends_of(connection: Connection) -> tuple[str, str, str | None]:
    return connection.source, connection.destination, connection.schema


def unscrubbed(connection: Connection, table: str, stored: Rules) -> list[str]:
    return list(added_masks(stored, rules_of(connection, table)).masked)


def lost_masks(stored: Rules, asked: Rules) -> list[str]:
    """Those that are merely missing from the file, and so still hold."""
    return [rule for rule in stored.masked if not (within_any(rule, asked.masked) or named_by_any(rule, asked.reveal))]


def masks_of(connection: Connection) -> dict[str | None, tuple[str, ...]]:
    """By table, and under None the connection's own."""
    return {table: masked for table in (None, *connection.tables) if (masked := rules_of(connection, table).masked)}


def selects(connection: Connection, table: str) -> bool:
    return not is_account(connection.source) or Selection(connection).matches(table)


def with_table(connection: Connection, *tables: str) -> Connection:
    """For a job on tables that may be disabled, or that the account no longer lists."""
    if not is_account(connection.source):
        return connection
    exclude = tuple(entry for entry in connection.exclude if not any(fnmatchcase(table, entry) for table in tables))
    return replace(connection, include=(*connection.include, *tables), exclude=exclude)


def tables_of(link: Link) -> set[str]:
    """Those that the connection may have filled, enabled or not. It asks nothing of DynamoDB."""
    tables = {*link.connection.tables, *link.selection.excluded_names}
    with suppress(TailraceError):  # it has never run, or the destination is down, which each table then reports
        tables |= link.named_tables()
        tables |= (link.remembered_tables() | link.dropped_tables()) if link.has_patterns else set()
    return tables


def stored_by(link: Link, table: str, replica: Replica) -> Stored | None:
    """A disabled table's name may since have gone to a table of another account or Region."""
    stored = replica.peek()
    is_ours = stored and (selects(link.connection, table) or link.may_name(table, stored.checkpoint.source))
    return stored if is_ours else None
