"""What Linux says about running processes. One that has just ended counts as nothing."""

import os
from pathlib import Path

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")


class Descendants:
    """A process's children, their children and so on. Looking again costs little, since a pid is judged only once."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._is_inside = {0: False, root: True}

    def now(self) -> list[int]:
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208 (Path is much slower)
        self._is_inside = {pid: self._judge(pid) for pid in pids} | {0: False}
        return [pid for pid in pids if self._is_inside[pid] and pid != self._root]

    def _judge(self, pid: int) -> bool:
        if pid not in self._is_inside:
            fields = _stat(pid)
            self._is_inside[pid] = bool(fields) and self._judge(int(fields[1]))
        return self._is_inside[pid]


def cpu_seconds(pid: int, *, with_children: bool) -> float:
    """User and system. Children count once it has waited for them."""
    return sum(map(int, _stat(pid)[11 : 15 if with_children else 13])) / _TICKS_A_SECOND


def resident_mb(pid: int) -> float:
    return _status_mb(pid, "VmRSS:")


def peak_mb(pid: int) -> float:
    return _status_mb(pid, "VmHWM:")


def threads(pid: int) -> int:
    return sum(map(int, _stat(pid)[17:18]))


def _stat(pid: int) -> list[str]:
    """From the state on, since the name before it may hold anything."""
    return _read(pid, "stat").rpartition(")")[2].split()


def _status_mb(pid: int, label: str) -> float:
    _, found, rest = _read(pid, "status").partition(label)
    return int(rest.split(maxsplit=1)[0]) * 1024 / 10**6 if found else 0


def _read(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""
