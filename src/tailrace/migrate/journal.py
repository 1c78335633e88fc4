"""The journal's files, in S3 or a folder. One counts only once the state names it."""

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import msgspec

from tailrace.errors import InputError, TailraceError
from tailrace.migrate.lines import Finding, Line
from tailrace.migrate.state import FORMAT, Phase, Series, State
from tailrace.model.checkpoint import iso_time
from tailrace.model.consequences import Consequence, Effect, RefusedError
from tailrace.runtime import Runtime
from tailrace.sources.export.places import Listing, Place, Stored, place_at

T = TypeVar("T")

_FILES_PER_FOLDER = 1000  # so that no listing grows with the journal


class NoMigrationError(TailraceError):
    def __init__(self, journal: "Journal") -> None:
        super().__init__(f"There is no migration in {journal}. Check --journal, or run `tailrace migrate start`.")


class FinishedError(RefusedError):
    def __init__(self, journal: "Journal", state: State) -> None:
        text = f"This move is finished: {journal} was cleaned up at {iso_time(state.saved_at)}."
        remedy = "Stop whatever runs this command. Another move needs a --journal of its own."
        super().__init__([Consequence(Effect.FINISHED, str(journal), text, remedy, stops=True)])


class Saved(NamedTuple):
    state: State
    stored: Stored


class _Format(msgspec.Struct):
    format: int


class Files(Generic[T]):
    def __init__(self, folder: Place, decoder: msgspec.json.Decoder[T], runtime: Runtime) -> None:
        self._folder = folder
        self._decoder = decoder
        self._runtime = runtime

    def append(self, series: Series, term: int, lines: list[bytes]) -> Series:
        series = series.extended(term)
        data = gzip.compress(b"\n".join([*lines, b""]), compresslevel=1, mtime=0)
        self._runtime.persist(partial(self._place(series, series.end - 1).put, data))
        return series

    def read(self, series: Series, number: int) -> list[T]:
        return self.read_with_size(series, number)[0]

    def read_with_size(self, series: Series, number: int) -> tuple[list[T], int]:
        place = self._place(series, number)
        remedy = "Put it back, or end this move with `tailrace migrate cleanup`."
        if not (stored := self._runtime.persist(place.read)):
            raise InputError(f"The journal's file {place} is missing. {remedy}")
        try:
            text = gzip.decompress(stored.data)
            return self._decoder.decode_lines(text), len(text)
        except (OSError, EOFError, zlib.error, msgspec.DecodeError):
            raise InputError(f"The journal's file {place} is damaged. {remedy}") from None

    def listed(self) -> Iterator[Place]:
        """Those that were never committed too."""
        listing = self._runtime.persist(self._folder.listing) if self._exists() else Listing([], [])
        yield from (self._folder / file for file in listing.files)
        for name in listing.folders:
            folder = self._folder / name
            yield from (folder / file for file in self._runtime.persist(folder.listing).files)

    def remove_folders(self) -> None:
        if self._exists():
            for name in self._runtime.persist(self._folder.listing).folders:
                self._runtime.persist((self._folder / name).remove)
            self._runtime.persist(self._folder.remove)

    def _exists(self) -> bool:
        return self._folder.name in self._runtime.persist(self._folder.parent.listing).folders

    def _place(self, series: Series, number: int) -> Place:
        return self._folder / f"{number // _FILES_PER_FOLDER:07}" / f"{number:010}-{series.term_of(number)}.jsonl.gz"


class Journal:
    def __init__(self, location: str, runtime: Runtime) -> None:
        self.place = place_at(location)
        self.pages: Files[Line] = Files(self.place / "pages", msgspec.json.Decoder(Line), runtime)
        self.findings = Files(self.place / "findings", msgspec.json.Decoder(Finding), runtime)
        self._state = self.place / "state.json"
        self._request = self.place / "request.json"
        self._runtime = runtime

    def __str__(self) -> str:
        return str(self.place)

    def find(self, patience: float | None = None) -> Saved | None:
        if not (stored := self._runtime.persist(self._state.read, patience)):
            return None
        try:
            if (found := msgspec.json.decode(stored.data, type=_Format).format) > FORMAT:
                raise InputError(f"The journal in {self} has format {found}, which needs a newer Tailrace. Upgrade.")
            return Saved(msgspec.json.decode(stored.data, type=State), stored)
        except msgspec.DecodeError:
            raise InputError(f"{self._state} is not the state of a migration. Name another --journal.") from None

    def read(self, patience: float | None = None, *, even_finished: bool = False) -> Saved:
        if not (saved := self.find(patience)):
            raise NoMigrationError(self)
        if saved.state.phase is Phase.FINISHED and not even_finished:
            raise FinishedError(self, saved.state)
        return saved

    def swap(self, before: Saved | None, state: State) -> Saved | None:
        """None if someone else has changed the state."""
        swap = partial(self._state.swap, before.stored if before else None, msgspec.json.encode(state))
        stored = self._runtime.persist(swap)
        return Saved(state, stored) if stored else None

    def is_vacant(self) -> bool:
        """`cleanup` must not be able to remove anything that was here before."""
        try:
            listing = self._runtime.persist(self.place.listing)
        except InputError:  # a folder that is yet to be made
            return True
        # S3's console marks a folder with an object that has no name, and desktops leave hidden files.
        return not (listing.folders or any(name and not name.startswith(".") for name in listing.files))

    def ask_for_lease(self, term: int) -> None:
        self._runtime.persist(partial(self._request.put, b"%d" % term))

    def is_lease_asked_for(self, term: int) -> bool:
        stored = self._runtime.persist(self._request.read)
        return stored is not None and stored.data == b"%d" % term

    def tidy(self) -> None:
        """Once its pages and findings are gone."""
        self.pages.remove_folders()
        self.findings.remove_folders()
        self._runtime.persist(self._request.remove)
