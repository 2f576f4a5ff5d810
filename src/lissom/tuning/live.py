"""Progress on standard error: a table that is redrawn on a terminal, or printed every so often.

Nothing is drawn in the background, where it would disturb a measurement.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from rich.console import Console
from rich.live import Live
from rich.text import Text

from lissom.profiling.kernel_benchmark import Status
from lissom.reporting.tables import Table
from lissom.reporting.text import printable
from lissom.tuning.budget import Budget
from lissom.tuning.tasks import Task

_HEADER = ("task", "ms", "trials", "failed", "best, ms", "speed-up")
_SHOWN_TASKS = 15
_LOG_SECONDS = 30


class ProgressDisplay:
    def __init__(self, *, is_on: bool) -> None:
        self._console = Console(stderr=True, quiet=not is_on)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        self._is_drawn = is_on and self._console.is_terminal
        self._logged_at = -math.inf

    def say(self, message: str) -> None:
        self.close()
        self._console.print(Text(printable(message)), soft_wrap=True)

    def show(self, tasks: Sequence[Task], budget: Budget, latency: float) -> None:
        if self._is_drawn:
            self._live.start()
            text = Text(_table(tasks, budget, latency), no_wrap=True, overflow="crop")
            self._live.update(text, refresh=True)
        elif time.monotonic() > self._logged_at + _LOG_SECONDS:
            self._logged_at = time.monotonic()
            self._console.print(Text(_table(tasks, budget, latency)), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()


def _table(tasks: Sequence[Task], budget: Budget, latency: float) -> str:
    table = Table(_HEADER, [*map(_row, tasks[:_SHOWN_TASKS])])
    hidden = [f"and {len(tasks) - _SHOWN_TASKS} lighter tasks"] * (len(tasks) > _SHOWN_TASKS)
    state = (
        f"{budget.share_spent:.0%} of the budget: {budget.trials_done} trials in "
        f"{budget.elapsed:.0f} s promise {latency * 1e3:.3f} ms"
    )
    return "\n".join([table.text(), *hidden, state])


def _row(task: Task) -> list[str]:
    trials, ms = task.statuses.total(), task.seconds * 1e3
    counts = map(str, (trials, trials - task.statuses[Status.OK]))
    best, speedup = ms * task.best_ratio, 1 / task.best_ratio
    return [task.kernel.name, f"{ms:.3f}", *counts, f"{best:.3f}", f"{speedup:.2f}"]
