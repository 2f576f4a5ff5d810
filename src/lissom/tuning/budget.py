"""How long, and for how many trials, a tuner may go on."""

import contextlib
import math
import time
from collections.abc import Iterator
from numbers import Integral, Real

from lissom.errors import Error

DEFAULT_SECONDS = 300


class Budget:
    """The clock starts here. With both limits, the first that is reached ends the search."""

    def __init__(self, seconds: float | None, trials: int | None) -> None:
        if seconds is not None and not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
            raise Error(f"seconds must be a finite number of at least 0, not {seconds!r}")
        if trials is not None and not (isinstance(trials, Integral) and trials >= 0):
            raise Error(f"trials must be an integer of at least 0, not {trials!r}")
        if seconds is None:
            seconds = DEFAULT_SECONDS if trials is None else math.inf
        self.seconds, self.trials = float(seconds), math.inf if trials is None else int(trials)
        self.trials_done = 0
        self._start, self._is_cancelled = time.monotonic(), False

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def seconds_left(self) -> float:
        return 0 if self._is_cancelled else max(self.seconds - self.elapsed, 0)

    @property
    def share_spent(self) -> float:
        if not self.seconds_left or self.trials_done >= self.trials:
            return 1
        return max(self.elapsed / self.seconds, self.trials_done / self.trials)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._start += time.monotonic() - start

    def cancel(self) -> None:
        self._is_cancelled = True
