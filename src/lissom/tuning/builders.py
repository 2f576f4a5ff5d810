"""Builds candidates in child processes, since an odd schedule can keep LLVM busy for ever."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from lissom import _core
from lissom.compiler.backends.platform import Platform
from lissom.compiler.loop.schedule import Schedule
from lissom.errors import Error
from lissom.tuning.budget import Budget
from lissom.tuning.trial_program import trial_image

_MAX_CHILDREN = 8
_SERVE = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve()"
)


@dataclass(frozen=True)
class Built:
    image: bytes | None
    problem: str = ""


class Builders:
    def __init__(self, platform: Platform, budget: Budget) -> None:
        self._platform, self._budget = platform, budget
        self.count = min(_core.usable_cpus(), _MAX_CHILDREN)
        self._threads = ThreadPoolExecutor(self.count, "lissom-build")
        self._children = [_Child() for _ in range(self.count)]
        self._idle: queue.SimpleQueue[_Child] = queue.SimpleQueue()
        for child in self._children:
            self._idle.put(child)

    def submit(self, schedule: Schedule, seconds: float) -> Future[Built]:
        """It may take that long, but not past the budget."""
        return self._threads.submit(self._build, schedule, seconds)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.kill()
        self._threads.shutdown()
        for child in self._children:
            child.close()

    def _build(self, schedule: Schedule, seconds: float) -> Built:
        seconds = min(seconds, self._budget.seconds_left)
        if seconds <= 0:
            return Built(None, "the budget is spent")
        child = self._idle.get()
        try:
            return child.build(schedule, self._platform, seconds)
        finally:
            self._idle.put(child)


class _Child:
    def __init__(self) -> None:
        self._is_wanted = True
        self._start()

    def build(self, schedule: Schedule, platform: Platform, seconds: float) -> Built:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        try:
            pickle.dump((schedule.definition, schedule.trace, platform, seconds), requests)
            requests.flush()
            built: Built = pickle.load(replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            status = self._process.returncode
            if self._is_wanted:
                self._start()
            if status == -signal.SIGALRM:
                return Built(None, f"it took more than {seconds:.1f} s to compile")
            return Built(None, f"the compiler ended with status {status}")
        return built

    def kill(self) -> None:
        self._is_wanted = False
        self._process.kill()

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._process:
            pass  # closes the pipes, and waits

    def _start(self) -> None:
        try:
            self._process = subprocess.Popen(
                [sys.executable or "", "-P", "-c", _SERVE],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # or Ctrl-C would look like a failure of the candidate
            )
        except OSError as error:
            raise Error(f"the tuner cannot start a Python process: {error}") from None
        assert self._process.stdin is not None
        pickle.dump(sys.path, self._process.stdin)
        self._process.stdin.flush()


def serve() -> None:
    with contextlib.suppress(EOFError):
        while True:
            definition, trace, platform, seconds = pickle.load(sys.stdin.buffer)
            # With no handler, the signal ends the process even inside LLVM.
            signal.setitimer(signal.ITIMER_REAL, seconds if seconds < math.inf else 0)
            try:
                built = Built(trial_image(Schedule.plain(definition).apply(trace), platform))
            except Exception as error:
                built = Built(None, f"{type(error).__name__}: {error}")
            signal.setitimer(signal.ITIMER_REAL, 0)
            pickle.dump(built, sys.stdout.buffer)
            sys.stdout.buffer.flush()
