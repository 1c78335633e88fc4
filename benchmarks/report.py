"""Figures on stdout as they come, each beside its target. They are also kept, to be recorded."""

from typing import Any, NamedTuple

from benchmarks.figures import Figure, median
from benchmarks.measuring import BenchmarkError, Usage


class Rate(NamedTuple):
    count: int
    cpu_seconds: float

    @property
    def per_cpu_second(self) -> float:
        return self.count / self.cpu_seconds


class Report:
    def __init__(self) -> None:
        self._sections: list[str] = []
        self.figures: list[Figure] = []

    @property
    def title(self) -> str:
        return ". ".join(dict.fromkeys(self._sections))

    @property
    def missed(self) -> int:
        return sum(figure.is_missed for figure in self.figures)

    def section(self, title: str) -> None:
        self._sections.append(title)
        print(f"\n{title}", flush=True)

    def note(self, text: str) -> None:
        print(f"  {text}", flush=True)

    def figure(self, name: str, value: float, unit: str, **more: Any) -> None:
        figure = Figure(name, value, unit, **more)
        self.figures.append(figure)
        self._show(figure)

    def keep_medians(self, runs: int) -> None:
        """The figures so far are those of so many runs, one run after another."""
        count = len(self.figures) // runs
        units = [figure.unit for figure in self.figures]  # a name may hold a count, which differs between runs
        if units != units[:count] * runs:
            raise BenchmarkError(f"The {runs} runs did not report the same figures, so they have no median.")
        if runs > 1:
            self.figures = [median(self.figures[place::count]) for place in range(count)]
            print(f"\nMedian of {runs} runs", flush=True)
            for figure in self.figures:
                self._show(figure)

    def _show(self, figure: Figure) -> None:
        verdict = f", target {figure.target}: {'MISSED' if figure.is_missed else 'met'}" if figure.target else ""
        detail = f" ({figure.detail})" if figure.detail else ""
        self.note(f"{figure.name:<44} {figure.amount}{verdict}{detail}")

    def rate(self, name: str, rate: Rate, unit: str, usage: Usage) -> None:
        self.figure(name, rate.per_cpu_second, f"{unit} per CPU-second", detail=f"{rate.count:,} in {usage}")

    def wall_time(self, name: str, usage: Usage) -> None:
        self.figure(name, usage.wall_seconds, "s", detail=str(usage))

    def cpu_time(self, name: str, usage: Usage) -> None:
        self.figure(name, usage.cpu_seconds, "CPU-s", detail=str(usage))

    def memory(self, name: str, usage: Usage, target_mb: float | None = None) -> None:
        total = sum(usage.peaks_mb) if len(usage.peaks_mb) > 1 else None
        self.figure(name, usage.peak_mb, "MB", at_most=target_mb, detail=str(usage), total=total)

    def ratio(self, name: str, ratio: float, at_least: float | None = None, at_most: float | None = None) -> None:
        self.figure(name, ratio, "times", at_least=at_least, at_most=at_most)

    def limit(self, name: str, figure: float, unit: str, at_most: float) -> None:
        self.figure(name, figure, unit, at_most=at_most)
