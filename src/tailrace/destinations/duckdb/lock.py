"""A lock on a DuckDB file that the rest of the process cannot drop.

DuckDB's own belongs to the process, and goes as soon as any part of that closes the file, as a refused
`duckdb.connect` does. So it is exchanged for one that belongs to a single descriptor.
"""

import fcntl
import os
import struct
import sys
from pathlib import Path

_HEADER_BYTES = 3 * 4096
_MACOS_COMMANDS = 92, 90  # F_OFD_GETLK and F_OFD_SETLK, which Python names there only if it was built with a new SDK


class FirmLock:
    def __init__(self, path: Path, read_only: bool) -> None:
        """DuckDB must have locked the file. Raises BlockingIOError if someone else has come between."""
        self._file = path.open("rb" if read_only else "r+b", buffering=0)
        self._command = command = _firm_command(self._file.fileno())
        if command is None:
            return
        try:
            # The two kinds exclude each other, except as read locks. So a writer is kept out at every step.
            self._set(fcntl.F_SETLK, fcntl.F_RDLCK)
            self._set(command, fcntl.F_RDLCK)
            self._set(fcntl.F_SETLK, fcntl.F_UNLCK)
            if not read_only:
                self._set(command, fcntl.F_WRLCK)
        except OSError:
            self.release()
            raise

    def file_state(self) -> object:
        """Differs after any checkpoint, which the header counts. Without a firm lock it is equal to no other."""
        if self._command is None:
            return object()
        found = os.fstat(self._file.fileno())
        return found.st_ino, found.st_size, found.st_mtime_ns, os.pread(self._file.fileno(), _HEADER_BYTES, 0)

    def release(self) -> None:
        with self._file:
            if self._command is not None:  # closing is not enough while a forked child has the descriptor
                self._set(self._command, fcntl.F_UNLCK)

    def _set(self, command: int, kind: int) -> None:
        fcntl.fcntl(self._file, command, _whole_file(kind))


def _whole_file(kind: int) -> bytes:
    """A `struct flock` that is all zeros but for its kind, which macOS puts after the range and the process."""
    return struct.pack("20xh2x" if sys.platform == "darwin" else "h30x", kind)


def _firm_command(descriptor: int) -> int | None:
    """None where the system has no such locks."""
    ask, command = _MACOS_COMMANDS if sys.platform == "darwin" else (fcntl.F_OFD_GETLK, fcntl.F_OFD_SETLK)
    try:
        fcntl.fcntl(descriptor, ask, _whole_file(fcntl.F_RDLCK))
    except OSError:
        return None
    return command
