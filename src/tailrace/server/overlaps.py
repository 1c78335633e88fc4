"""Two connections that would fill one table.

A sync of the whole file finds that out by itself. Workers cannot, being apart: one would take the table from the other,
and lay its own rules over it.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from os.path import realpath

from tailrace.clients.aws.session import Access
from tailrace.connections.definition import Connection
from tailrace.connections.selection import Selection, access_of, is_account
from tailrace.model.names import snake_case
from tailrace.sources.table import TableAddress


def overlap(connection: Connection, table: str, others: Iterable[Connection]) -> str | None:
    """What is wrong, if one of `others` writes where `table` would go."""
    ours = connection.plan(table).dest_table
    for other in others:
        if other.name == connection.name or _place_of(other) != _place_of(connection):
            continue
        for rival in sorted(_named_by(other) | _matched_by(other, connection, table)):
            theirs = other.plan(rival).dest_table
            # Names that nobody chose, such as Orders and orders, are told apart by a suffix.
            if snake_case(theirs or rival) == snake_case(ours or table) and (ours or theirs or rival == table):
                return (
                    f"{connection.name}/{table} would be written to table {snake_case(ours or table)}, like "
                    f"{other.name}/{rival}. Leave one of them out, or give it another dest_table or schema."
                )
    return None


def overlaps(connections: Mapping[str, Connection], found: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """`found` has, by connection, tables that are known to exist besides those that it names."""
    for name, connection in connections.items():
        for table in sorted(_named_by(connection).union(filter(Selection(connection).matches, found.get(name, ())))):
            if problem := overlap(connection, table, connections.values()):
                yield problem


def _place_of(connection: Connection) -> tuple[str, str | None]:
    destination = connection.destination
    return destination if "://" in destination else realpath(destination), connection.schema


def _named_by(connection: Connection) -> frozenset[str]:
    source, chosen = connection.source, connection.defaults.dest_table
    if TableAddress.matches(source) and not is_account(source):
        return frozenset({TableAddress.parse(source).name})
    return Selection(connection).named or frozenset({chosen} if chosen else ())


def _matched_by(other: Connection, connection: Connection, table: str) -> set[str]:
    """A pattern for another account or Region may well find no such table there."""
    is_near = is_account(other.source) and _access_of(other.source) == _access_of(connection.source)
    return {table} if is_near and Selection(other).matches(table) else set()


def _access_of(source: str) -> Access | None:
    if not TableAddress.matches(source):
        return None
    access = access_of(source) if is_account(source) else TableAddress.parse(source).access
    return replace(access, region=access.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"))
