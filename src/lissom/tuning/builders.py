"""Builds candidates in child processes, since an odd schedule can keep LLVM busy for ever."""

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from lissom import _core
from lissom.compiler.backends.platform import Platform
from lissom.compiler.loop.schedule import Primitive, Schedule
from lissom.compiler.loop.stage import Definition
from lissom.processes.child import ONE_BLAS_THREAD, ChildError
from lissom.processes.pool import ProcessPool
from lissom.processes.worker import ChildTimeoutError, Worker
from lissom.tuning.budget import Budget
from lissom.tuning.trial_program import trial_image

_MAX_WORKERS = 8


@dataclass(frozen=True)
class Built:
    image: bytes | None
    problem: str = ""


class Builders:
    def __init__(self, platform: Platform, budget: Budget) -> None:
        self._platform, self._budget = platform, budget
        size = min(_core.usable_cpus(), _MAX_WORKERS)
        self._pool = ProcessPool(size, "lissom-build", variables=ONE_BLAS_THREAD)

    def submit(self, schedule: Schedule, seconds: float) -> Future[Built]:
        """The build may take that many seconds, but may not run past the budget."""
        return self._pool.submit(partial(self._build, schedule, seconds))

    def close(self) -> None:
        self._pool.close()

    def _build(self, schedule: Schedule, seconds: float, worker: Worker) -> Built:
        seconds = min(seconds, self._budget.seconds_left)
        if seconds <= 0:
            return Built(None, "the budget is spent")
        arguments = schedule.definition, schedule.trace, self._platform
        try:
            return Built(worker.call(f"{__name__}.build_image", *arguments, timeout=seconds))
        except ChildTimeoutError:
            return Built(None, f"it took more than {seconds:.1f} s to compile")
        except ChildError as error:
            return Built(None, str(error))


def build_image(definition: Definition, trace: Iterable[Primitive], platform: Platform) -> bytes:
    return trial_image(Schedule.plain(definition).apply(trace), platform)
