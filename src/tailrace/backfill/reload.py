"""--reload: the manifests that have left SOURCE since they were loaded."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tailrace.backfill.closing import Manifest
from tailrace.backfill.finding import DONE_SUFFIX, Listing, remembered
from tailrace.backfill.ledger import Entry
from tailrace.backfill.manifests import read_manifest
from tailrace.backfill.settings import Settings
from tailrace.backfill.storage import Place, Storage, UnreadableError


def departed(files: Iterable[Entry], listing: Listing, settings: Settings, storage: Storage) -> dict[str, Manifest]:
    """By their first URL. The ledger's `files` tell of those that were deleted, and --done-prefix of any table's."""
    source, prefix = settings.source, settings.done_prefix
    named: dict[str, list[Place]] = defaultdict(list)
    for file in files:
        named[file.manifest or ""] += filter(None, [Place.parse(file.url)])
    moved = {
        Place(source.bucket, key[len(prefix) : -len(DONE_SUFFIX)]).url: Place(source.bucket, key)
        for entry in (storage.listing(Place(source.bucket, prefix + source.key)) if prefix else ())
        if prefix and (key := entry["Key"]).endswith(DONE_SUFFIX)
    }

    def read(manifest: Manifest) -> Manifest:
        place = moved.get(manifest.found.url)
        try:
            return replace(manifest, files=read_manifest(storage, place)) if place else manifest
        except UnreadableError as error:
            return replace(manifest, flaw=str(error))

    urls = {*named, *moved} - {found.url for found in listing.manifests}
    wanted = [Manifest(found, tuple(dict.fromkeys(named[url]))) for url in urls if (found := remembered(url, settings))]
    return {manifest.found.url: manifest for manifest in storage.each(read, wanted)}
