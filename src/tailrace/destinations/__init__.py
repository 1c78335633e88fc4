"""The stores that hold rows and checkpoints. They carry out writes, and know no rule of replication."""

from importlib.util import find_spec
from pathlib import Path

from tailrace.destinations.protocol import Destination, Target
from tailrace.errors import TailraceError, UsageError
from tailrace.runtime import Runtime
from tailrace.wording import say

_DUCKDB_ENDINGS = (".duckdb", ".ddb", ".db")


def destination_at(location: str, target: Target, runtime: Runtime, lock_timeout: float | None) -> Destination:
    """Nothing is touched until a method is called."""
    scheme, is_url, rest = location.partition("://")
    scheme = scheme.lower() if is_url else ""
    if target.staging and scheme != "redshift":
        raise UsageError(f"{say('staging')} is for Redshift only.", "Leave it out.", setting="staging")
    if scheme in ("postgresql", "postgres"):
        _require_extra("postgres")
        from tailrace.destinations.postgres import Postgres

        return Postgres(f"postgresql://{rest}", target, runtime)
    if scheme == "redshift":
        _require_extra("redshift")
        from tailrace.destinations.redshift import Redshift

        return Redshift(location, target, runtime)
    if is_url or not location.lower().endswith(_DUCKDB_ENDINGS):
        # Not quoted, since it may hold a password.
        raise UsageError(
            "DEST is not a destination.", "Name FILE.duckdb, postgresql://… or redshift://….", setting="destination"
        )
    from tailrace.destinations.duckdb import DuckDB

    return DuckDB.at(Path(location).expanduser(), target, runtime, lock_timeout)


def _require_extra(extra: str) -> None:
    if find_spec("psycopg") is None:
        raise TailraceError("This destination needs psycopg.", f"Install Tailrace with its `{extra}` extra.")
