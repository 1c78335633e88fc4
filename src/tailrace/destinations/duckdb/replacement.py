"""Putting a copy in a file's place, so that the same users reach it by the same names, and a crash loses nothing."""

import fcntl
import os
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

# In place of DuckDB's header while the file is overwritten: a mark, and the offset and size of the copy.
_JOURNAL = struct.Struct("<24sQQ")
_MARK = b"Tailrace rewrite, form 1"
_SECTOR_BYTES = 512  # what a disk writes whole or not at all
_CHUNK_BYTES = 2**20
_FOLDER_PREFIX, _DRAFT, _IN_USE = ".tailrace-", "new.duckdb", "lock"


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """The place for a new file, which is cleared when the block ends."""
    with (
        tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, dir=path.parent) as folder,
        Path(folder, _IN_USE).open("a") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield Path(folder, _DRAFT)


def remove_abandoned_drafts(folder: Path) -> None:
    """Those of killed runs, with values that may be erased by now. Of any file, since it may have been renamed."""
    for draft in folder.glob(f"{_FOLDER_PREFIX}*/{_DRAFT}"):
        with suppress(FileNotFoundError, BlockingIOError), draft.with_name(_IN_USE).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(draft.parent)


@contextmanager
def replaced(path: Path, copy: Path) -> Iterator[None]:
    """The caller holds the file's lock, and lets go inside the block: closing any handle of a file unlocks it."""
    if _rename(copy, path):
        yield
        return
    with FileIO(path, "r+") as file, FileIO(copy) as source:
        end, size = path.stat().st_size, copy.stat().st_size
        offset = max(end, size)
        try:
            # Inside the file, since that may be all that outlives a container.
            _transfer(source, 0, file, offset, size)
        except OSError:
            file.truncate(end)
            raise
        _write(file, 0, _JOURNAL.pack(_MARK, offset, size))
        os.fsync(file.fileno())
        _move_to_start(file, offset, size)
        yield


def finish_interrupted(path: Path) -> bool:
    """For a file that DuckDB does not recognize. Returns whether it is worth another try."""
    with FileIO(path) as file:
        if file.read(len(_MARK)) != _MARK:
            return False
    with FileIO(path, "r+") as file, suppress(BlockingIOError):  # another process has come first
        os.lockf(file.fileno(), os.F_TLOCK, 0)
        mark, offset, size = _JOURNAL.unpack(file.read(_JOURNAL.size))
        if mark == _MARK:
            _move_to_start(file, offset, size)
    return True


def made_alike(other: Path, path: Path) -> bool:
    """Give `other` the file's owner and permissions. False if that fails, or if the file has a second name."""
    try:
        found = path.stat()
        os.chown(other, found.st_uid, found.st_gid)
        shutil.copystat(path, other)
        other.touch()  # or a backup would take it for unchanged
        return found.st_nlink == 1 and _access(other) == _access(path)
    except (OSError, AttributeError):  # it is another user's, or the system does not show its ACL
        return False


def _rename(copy: Path, path: Path) -> bool:
    if not made_alike(copy, path):  # a second name would go on leading to the old values
        return False
    try:
        copy.replace(path)
    except OSError:  # it is a mount point
        return False
    return True


def _access(path: Path) -> object:
    found = path.stat()
    return found.st_uid, found.st_gid, found.st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}


def _move_to_start(file: FileIO, offset: int, size: int) -> None:
    """The header comes last, so until then this can be repeated."""
    _transfer(file, offset + _SECTOR_BYTES, file, _SECTOR_BYTES, size - _SECTOR_BYTES)
    _transfer(file, offset, file, 0, _SECTOR_BYTES)
    file.truncate(size)
    os.fsync(file.fileno())


def _transfer(source: FileIO, start: int, target: FileIO, offset: int, size: int) -> None:
    done = 0
    while done < size:
        source.seek(start + done)
        if not (chunk := source.read(min(_CHUNK_BYTES, size - done))):
            raise OSError(f"{source.name} is cut short")
        _write(target, offset + done, chunk)
        done += len(chunk)
    os.fsync(target.fileno())


def _write(file: FileIO, offset: int, content: bytes) -> None:
    file.seek(offset)
    while content:
        content = content[file.write(content) :]
