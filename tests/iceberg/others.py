"""What other programs do to a table, all through PyIceberg."""

import warnings
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pyiceberg.avro.file import AvroFile
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import DataFileContent


def files_of(table, content=DataFileContent.DATA):
    entries = (
        entry for each in table.current_snapshot().manifests(table.io) for entry in each.fetch_manifest_entry(table.io)
    )
    return [entry.data_file for entry in entries if entry.data_file.content == content]


def compact(table):
    """Every row moves, to another file and another position."""
    rows = table.scan().to_arrow()
    with warnings.catch_warnings(action="ignore"), table.transaction() as transaction:
        transaction.overwrite(rows.take(list(reversed(range(len(rows))))))


def expire(table):
    """All snapshots but the current one, with the files that only they had."""

    def paths():
        manifests = {each for snapshot in table.snapshots() for each in snapshot.manifests(table.io)}
        return {entry.data_file.file_path for each in manifests for entry in each.fetch_manifest_entry(table.io)}

    before = paths()
    table.maintenance.expire_snapshots().older_than(datetime.now(UTC) + timedelta(days=1)).commit()
    for path in before - paths():
        Path(path).unlink(missing_ok=True)


def unpacked(path):
    """What an Avro file holds."""
    with AvroFile(PyArrowFileIO().new_input(str(path))) as records:
        return repr(list(records)).encode()


def once(monkeypatch, owner, name, action, *, after=False, when=""):
    """Does `action` around the next call of a method that has `when` in its first argument."""
    original = getattr(owner, name)

    def hooked(*arguments, **keywords):
        if when and when not in arguments[1]:
            return original(*arguments, **keywords)
        monkeypatch.setattr(owner, name, original)
        if not after:
            action()
        result = original(*arguments, **keywords)
        if after:
            action()
        return result

    monkeypatch.setattr(owner, name, hooked)
