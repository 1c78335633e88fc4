"""Finding the exports at a location."""

import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tailrace.clients.aws.client import AwsError
from tailrace.errors import InputError
from tailrace.sources.export.manifests import (
    DATA_FOLDER,
    FILE_LIST,
    ROOT_FOLDER,
    STARTED,
    SUMMARY,
    Export,
    read_summary,
)
from tailrace.sources.export.places import S3_SCHEME, LocalPlace, Place, place_at

log = logging.getLogger(__name__)

MAX_DEPTH = 8
MAX_FOLDERS = 5000

_EXPORT_FILES = {SUMMARY, FILE_LIST, STARTED}
_SUMMARIES_AT_ONCE = 16  # a prefix can gain 96 incremental exports a day


class SeveralTablesError(InputError):
    """A location holds the exports of more than one."""


def is_export(location: str) -> bool:
    if location.startswith(S3_SCHEME):
        return True
    try:
        start = _starting_folder(location)
        return start.name == ROOT_FOLDER or any(_export_folders(start))
    except InputError:
        return False


def find_exports(location: str, table: str | None = None) -> list[Export]:
    """The finished exports of one table, oldest first. There is at least one.

    Where there are several tables, `table` may choose one by its name or ARN.
    """
    start = _starting_folder(location)
    folders = list(_export_folders(start))
    with ThreadPoolExecutor(_SUMMARIES_AT_ONCE) as pool:
        summaries = list(pool.map(read_summary, folders))
    exports: dict[str, Export] = {}
    for folder, export in zip(folders, summaries, strict=True):
        if export:
            exports.setdefault(export.id, export)
        else:
            log.warning("Passing over %s: it has no %s, so that export is still running or failed.", folder, SUMMARY)
    if not folders:
        raise InputError(
            f"There is no DynamoDB export in {start}. Name the folder or prefix that holds {ROOT_FOLDER}/."
        )
    if not exports:
        raise InputError(
            f"No export in {start} has finished: none has a {SUMMARY}. Wait for it, or copy that file too."
        )
    chosen = [export for export in exports.values() if table and export.is_of(table)] or list(exports.values())
    return sorted(_of_one_table(start, chosen), key=lambda export: (export.until, export.id))


def exports_in(root: Place) -> list[Export]:
    """Those that a backup to `root` would stand beside. One that cannot be read must not prevent the next."""
    folder = root / ROOT_FOLDER
    if isinstance(folder, LocalPlace) and not folder.path.is_dir():
        return []

    def read(name: str) -> Export | None:
        try:
            return read_summary(folder / name)
        except InputError as error:
            log.warning("%s", error)
        except AwsError as error:
            if error.code != "InvalidObjectState":  # a lifecycle rule has archived it
                raise
        return None

    with ThreadPoolExecutor(_SUMMARIES_AT_ONCE) as pool:
        return [export for export in pool.map(read, folder.listing().folders) if export]


def _starting_folder(location: str) -> Place:
    place = place_at(location)
    return place.parent if place.name in _EXPORT_FILES else place


def _export_folders(start: Place) -> Iterator[Place]:
    """Folders that each hold one export, finished or not. Their data folders, which can be huge, are never listed."""
    waiting = deque([(start, 0)])
    for _ in range(MAX_FOLDERS):
        folder, depth = waiting.popleft()
        listing = folder.listing()
        children = [folder / name for name in listing.folders if not name.startswith(".")]
        if _EXPORT_FILES.intersection(listing.files):
            yield folder
        elif folder.name == ROOT_FOLDER:
            yield from (child for child in children if child.name != DATA_FOLDER)
        elif depth < MAX_DEPTH:
            waiting.extend((child, depth + 1) for child in children)
        if not waiting:
            return
    raise InputError(f"{start} has over {MAX_FOLDERS:,} folders to search. Name the {ROOT_FOLDER} folder itself.")


def _of_one_table(start: Place, exports: list[Export]) -> list[Export]:
    """A table whose exports lie right at `start` keeps that location, though others have theirs below it."""
    own = {export.table_arn for export in exports if str(export.folder.parent) == str(start / ROOT_FOLDER)}
    exports = [export for export in exports if not own or export.table_arn in own]
    examples = {export.table_arn: export.folder for export in exports}
    if len(examples) > 1:
        tables = "".join(f"\n  {arn}, as in {folder}" for arn, folder in sorted(examples.items()))
        raise SeveralTablesError(
            f"{start} holds exports of {len(examples)} tables. "
            f"Name one export's folder, or a prefix with the exports of one table:{tables}"
        )
    return exports
