"""Suites that run on one machine at once take their steps in turn.

Neither then disturbs the other, and both see the same noise, which makes them comparable.
"""

from __future__ import annotations

import contextlib
import fcntl
import platform
from collections.abc import Callable, Iterator
from pathlib import Path

from lissom.runtime.paths import cache_folder
from lissom.suite.scratch import lock_file


class MachineLock:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._has_waited = say, False
        # Several machines may have their cache in one network folder.
        self._folder = Path(cache_folder(), "suite", f"on-{platform.node()}")

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        """Holds the machine for one step. The system frees the locks of a killed process."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as step:
            # A waiting suite holds `next`, so the running one cannot take two steps in a row.
            with self._locked("next"):
                step.enter_context(self._locked("now"))
            yield

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with (self._folder / name).open("ab") as file:
            try:
                lock_file(file, fcntl.LOCK_NB)
            except BlockingIOError:
                if not self._has_waited:
                    self._say("taking turns with another suite that runs on this machine")
                self._has_waited = True
                lock_file(file)
            yield
