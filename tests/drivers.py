"""A hold on the statements that Tailrace gives to a database's driver, whichever of its classes makes them."""

import re

import duckdb
import psycopg

SAVING = r"INSERT INTO \S*_tailrace_checkpoints"
"""The last statement of a commit."""


def intercept(patch, pattern, action):
    """`action(proceed, cursor)` takes the place of each statement that matches, and `proceed()` runs it.

    Of psycopg's cursors only Tailrace's kind is watched.
    """

    def watched(method):
        def call(cursor, statement, *arguments, **options):
            def proceed():
                return method(cursor, statement, *arguments, **options)

            sql = statement.decode() if isinstance(statement, bytes) else getattr(statement, "query", statement)
            return action(proceed, cursor) if re.match(pattern, sql) else proceed()

        return call

    for owner, name in [
        (psycopg.RawCursor, "execute"),
        (psycopg.RawCursor, "copy"),
        (duckdb.DuckDBPyConnection, "execute"),
    ]:
        patch.setattr(owner, name, watched(getattr(owner, name)))


def before(patch, pattern, action):
    """Calls `action(cursor)` before each statement that matches."""
    intercept(patch, pattern, lambda proceed, cursor: (action(cursor), proceed())[1])


def after(patch, pattern, action):
    intercept(patch, pattern, lambda proceed, cursor: (proceed(), action(cursor))[0])
