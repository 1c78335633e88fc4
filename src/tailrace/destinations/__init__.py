"""The stores that hold rows and checkpoints. They carry out writes, and know no rule of replication."""

from importlib.util import find_spec
from pathlib import Path

from tailrace.destinations.protocol import Destination, Target
from tailrace.errors import TailraceError, UsageError
from tailrace.runtime import Runtime
from tailrace.settings import DESTINATIONS
from tailrace.wording import say

_DUCKDB_ENDINGS = (".duckdb", ".ddb", ".db")


def destination_at(location: str, target: Target, runtime: Runtime, lock_timeout: float | None) -> Destination:
    """Nothing is touched until a method is called."""
    scheme, is_url, rest = location.partition("://")
    scheme = scheme.lower() if is_url else ""
    if target.staging and scheme != "redshift":
        raise UsageError(f"{say('staging')} is for Redshift only.", "Leave it out.", setting="staging")
    if is_iceberg(location):
        _require_extra("iceberg", "pyiceberg", "sqlalchemy")
        from tailrace.destinations.iceberg import Iceberg

        return Iceberg(location, target, runtime)
    if target.partition_by:
        raise UsageError(f"{say('partition_by')} is for Iceberg only.", "Leave it out.", setting="partition_by")
    if scheme in ("postgresql", "postgres"):
        _require_extra("postgres", "psycopg")
        from tailrace.destinations.postgres import Postgres

        return Postgres(f"postgresql://{rest}", target, runtime)
    if scheme == "redshift":
        _require_extra("redshift", "psycopg")
        from tailrace.destinations.redshift import Redshift

        return Redshift(location, target, runtime)
    if is_url or not location.lower().endswith(_DUCKDB_ENDINGS):
        # Not quoted, since it may hold a password.
        raise UsageError("DEST is not a destination.", f"Name {DESTINATIONS}.", setting="destination")
    from tailrace.destinations.duckdb import DuckDB

    return DuckDB.at(Path(location).expanduser(), target, runtime, lock_timeout)


def is_iceberg(location: str) -> bool:
    text = location.lower()
    return (
        text.rstrip("/").endswith(".iceberg") if is_path(text) else text.startswith(("glue://", "iceberg://", "arn:"))
    )


def is_path(location: str) -> bool:
    return "://" not in location and not location.lower().startswith("arn:")


def _require_extra(extra: str, *packages: str) -> None:
    for package in packages:
        if find_spec(package) is None:
            raise TailraceError(f"This destination needs {package}.", f"Install Tailrace with its `{extra}` extra.")
