"""Where reads run: in the job's own threads, in worker processes, or on a Ray cluster."""

from dataclasses import dataclass
from typing import Literal

from tailrace.errors import UsageError
from tailrace.runtime import ExecutorKind, Runtime
from tailrace.wording import say
from tailrace.workers.executor import Affinity, Executor, Task
from tailrace.workers.pool import WorkerLostError
from tailrace.workers.processes import Processes, usable_cores

__all__ = ["Affinity", "Execution", "Executor", "ExecutorKind", "ExecutorName", "Task", "WorkerLostError"]

_FEWEST_READS = 8
_MOST_READS = 64
_READS_PER_CORE = 2  # one waits for AWS while the other is decoded

ExecutorName = Literal["processes", "threads", "ray"] | None


@dataclass(frozen=True)
class Execution:
    kind: ExecutorKind = ExecutorKind.PROCESSES
    ray_address: str | None = None

    def __post_init__(self) -> None:
        if self.ray_address is not None and self.kind is not ExecutorKind.RAY:
            raise UsageError(
                f"{say('ray_address')} has no effect without {say('executor', 'ray')}.",
                "Add that, or leave it out.",
                setting="ray_address",
            )

    @classmethod
    def of(cls, executor: str | None, ray_address: str | None) -> "Execution":
        if executor not in (None, *ExecutorKind):
            raise UsageError(f"The executor is {executor!r}, but must be processes, threads or ray.")
        return cls(ExecutorKind(executor or cls.kind), ray_address)

    @property
    def usual_workers(self) -> int:
        """Reads under way at once, unless the user says."""
        if self.kind is ExecutorKind.RAY:
            return _MOST_READS
        cores = usable_cores() if self.kind is ExecutorKind.PROCESSES else 1
        return min(max(_FEWEST_READS, _READS_PER_CORE * cores), _MOST_READS)

    def executor(self, runtime: Runtime) -> Executor:
        """All tables of a job share it."""
        return runtime.shared(self, lambda: self._new_executor(runtime))

    def _new_executor(self, runtime: Runtime) -> Executor:
        if self.kind is ExecutorKind.THREADS:
            return Executor()
        if self.kind is ExecutorKind.PROCESSES:
            return Processes(runtime)
        try:
            from tailrace.workers.cluster import Cluster
        except ModuleNotFoundError:
            raise UsageError(
                f"{say('executor', 'ray')} needs Ray.", "Install Tailrace with its `ray` extra.", setting="executor"
            ) from None
        return Cluster(self.ray_address, runtime)
