"""Whether a COPY failed for some of its files, and for which. Codes vary, so errors are told by their words."""

import re
from collections.abc import Sequence

import psycopg

from tailrace.backfill.database import Sql
from tailrace.backfill.names import TableName
from tailrace.clients.sql.server import may_pass
from tailrace.errors import TailraceError

_OF_DATA = re.compile(r"load_error|inflate|gzip|decompress|mandatory url|spectrum scan|null value", re.IGNORECASE)
_DATA_STATES = ("22", "23")
_STATEMENT_STATES = ("42", "0A")  # whatever their words, as in: syntax error at or near "GZIP"
_QUOTED = re.compile(r"""'.*'|".*"|\[.*\]|\{.*""")  # where Redshift shows a piece of the row
_REMEDY = "Correct the file, the table or --copy-options."


def is_interruption(sql: Sql, error: psycopg.Error) -> bool:
    """It says nothing of the statement."""
    return sql.connection.broken or may_pass(error) or isinstance(error, psycopg.errors.QueryCanceled)


def culprits(sql: Sql, error: psycopg.Error, urls: Sequence[str], table: TableName) -> dict[str, str]:
    """Each file that is to blame, with its reason. It is empty if one of several is, but Redshift does not say which.

    Raises if no file is to blame, since the next COPY would fail alike.
    """
    finding = " ".join((error.diag.message_primary or "").split()).rstrip(".")
    words = f"{finding} {error.diag.message_detail or ''}"
    named = [url for url in urls if re.search(rf"{re.escape(url)}(?=[\s'\",]|$)", words)]
    state = error.sqlstate or ""
    if state.startswith(_STATEMENT_STATES) or not (named or _OF_DATA.search(words) or state.startswith(_DATA_STATES)):
        raise TailraceError(
            f"Redshift could not COPY into {table}: {' '.join(words.split()).rstrip('.')}. Check the COPY options, the "
            "user's right to INSERT, and that the role (iam_role, or else the default one) is attached to the "
            "warehouse and may read the data files and the combined manifest."
        )
    if "load_error" in words and (logged := _logged(sql, urls)):
        return logged
    reason = f"Redshift refused it: {_QUOTED.sub('…', finding)}. {_REMEDY}"
    return dict.fromkeys(urls if len(urls) == 1 else named, reason)


def _logged(sql: Sql, urls: Sequence[str]) -> dict[str, str]:
    """Only of this session, since a file that failed in an earlier run may have been corrected."""
    try:
        [(session,)] = sql.query("SELECT pg_backend_pid()")
        rows = sql.query(
            "SELECT TRIM(file_name), line_number, TRIM(column_name), error_code, TRIM(error_message) "
            "FROM sys_load_error_detail WHERE query_id = "
            "(SELECT MAX(query_id) FROM sys_load_error_detail WHERE session_id = $1) ORDER BY line_number DESC",
            session,
        )
    except psycopg.Error as error:
        if is_interruption(sql, error):
            raise
        sql.start_afresh()
        return {}
    return {
        url: f"Line {line}{f', column {column}' if column else ''}: {_QUOTED.sub('…', text)} (code {code}). {_REMEDY}"
        for url, line, column, code, text in rows
        if url in urls
    }
