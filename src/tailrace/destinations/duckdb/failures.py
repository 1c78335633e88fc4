"""What DuckDB's errors mean. They have no codes, so they are told by their words."""

import duckdb

from tailrace.destinations.duckdb.log import TIE
from tailrace.errors import BusyError, End, TailraceError
from tailrace.wording import say

HELD = ("Could not set lock", "being used by another process", "different configuration", "file handle conflict")
ANYONE = "another connection"
FOREIGN = ("not a valid DuckDB database",)
OUT_OF_MEMORY = ("Out of Memory", "failed to pin block", "failed to allocate", "could not allocate")
_LACK_OF_ROOM = {
    "No space left": "Free some disk space",
    "quota exceeded": "Free some disk space or raise the quota,",
    "File too large": "Raise the limit on a file's size, such as `ulimit -f`,",
}
_QUOTING_VALUES = (duckdb.DataError, duckdb.IntegrityError, duckdb.InvalidInputException)


def explained(error: Exception, name: str) -> TailraceError:
    if isinstance(error, _QUOTING_VALUES) or mentions(error, ("constraint violat",)):
        return TailraceError(
            f"{name} refused a row ({type(error).__name__}; the details would show item data). Was an index or a "
            "constraint added by hand?",
            "Remove it, or drop the table to start afresh.",
        )
    finding = str(error).partition("\n")[0]
    for cause, remedy in _LACK_OF_ROOM.items():
        if mentions(error, (cause,)):
            return TailraceError(
                f"There is no room left to write {name}: {cause.lower()}.", f"{remedy} and run again. Nothing is lost."
            )
    if mentions(error, (*FOREIGN, "Is a directory")):
        return TailraceError(f"{name} exists, but is not a DuckDB database.", "Choose another path, or move it.")
    if mentions(error, ("replaying WAL",)) and mentions(error, (TIE,)):
        return TailraceError(
            f"{name} was replaced, but the write-ahead log of the earlier file is still beside it.",
            "Remove that .wal file, or keep it with the earlier file. The next run goes on from what this one holds.",
        )
    if isinstance(error, duckdb.DependencyException) or mentions(error, ("index depends on",)):
        return TailraceError(
            f"A column must change in {name}, but an index on its table prevents that.",
            "Drop the index (duckdb_indexes() lists them), run again, and then create it anew. Nothing is lost.",
        )
    if isinstance(error, duckdb.CatalogException) and mentions(error, ("does not exist",)):
        return TailraceError(f"{name} was replaced, or one of Tailrace's tables in it dropped: {finding}", "Run again.")
    return TailraceError(f"DuckDB failed on {name}: {finding}")


def mentions(error: Exception, phrases: tuple[str, ...]) -> bool:
    return any(phrase in str(error) for phrase in phrases)


def holder_in(error: Exception) -> str:
    _, found, rest = str(error).partition("Conflicting lock is held in ")
    return rest.partition(")")[0] + ")" if found and "PID -1" not in rest else ANYONE


def gone_error(name: str) -> TailraceError:
    gone = TailraceError(
        f"{name} is gone, or no longer the file that it was.",
        "If it was moved, put it back, and nothing is lost. To read the source again into a new file, restart "
        "Tailrace.",
    )
    gone.end = End.DESTINATION
    return gone


def busy_error(name: str, holder: str, timeout: float) -> BusyError:
    if not timeout:
        return BusyError(f"{name} is held by {holder}.", "Close that connection. Nothing is lost.")
    return BusyError(
        f"{name} is still held by {holder} after {timeout:g} seconds.",
        f"Close that connection and run again, or raise {say('lock_timeout')}. Nothing is lost.",
        setting="lock_timeout",
    )
