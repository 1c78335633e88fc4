"""The file of recorded figures. A run replaces the result of its own name and keeps the others."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from benchmarks.measuring import BenchmarkError

_VERSION = 1


class Figure(Struct, frozen=True, omit_defaults=True):
    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""
    total: float | None = None
    """Of all processes, where `value` is the largest one's."""

    @property
    def is_missed(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        return too_low or (self.at_most is not None and self.value > self.at_most)

    @property
    def amount(self) -> str:
        decimals = 0 if self.value >= 100 else 1 if self.value >= 10 else 2
        return f"{self.value:,.{decimals}f} {self.unit}"

    @property
    def target(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return " and ".join(f"{words} {bound:,g}" for words, bound in bounds.items() if bound is not None)


def median(figures: Sequence[Figure]) -> Figure:
    """Of one figure in several runs. Its detail is that of the middle run."""
    middle = sorted(figures, key=lambda figure: figure.value)[(len(figures) - 1) // 2]
    values = [figure.value for figure in figures]
    totals = [figure.total or figure.value for figure in figures]
    return replace(middle, value=statistics.median(values), total=middle.total and statistics.median(totals))


class Result(Struct, frozen=True):
    title: str
    setting: str
    """Versions, machine and date."""
    figures: list[Figure]
    runs: int = 1
    """Each figure is the median of so many."""


class _Versioned(Struct):
    version: int


class _File(_Versioned):
    results: dict[str, Result]


def load(path: Path) -> dict[str, Result]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if (version := msgspec.json.decode(text, type=_Versioned).version) > _VERSION:
            raise BenchmarkError(f"{path} has version {version}, and these benchmarks read only up to {_VERSION}.")
        return msgspec.json.decode(text, type=_File).results
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise BenchmarkError(f"{path} is not a file that --record wrote: {error}. Name another.") from None


def prepare(path: Path) -> None:
    """So that a file which cannot be used fails before a long run, and not after it."""
    _save(path, load(path) if path.exists() else {})


def record(path: Path, name: str, result: Result) -> None:
    _save(path, load(path) | {name: result})


def _save(path: Path, results: dict[str, Result]) -> None:
    text = msgspec.json.format(msgspec.json.encode(_File(_VERSION, dict(sorted(results.items())))), indent=1)
    draft = path.with_name(f"{path.name}.new")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(text + b"\n")
        draft.replace(path)
    except OSError as error:
        raise BenchmarkError(f"{path} cannot be written: {error}. Name another.") from None
