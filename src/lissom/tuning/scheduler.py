"""Runs the trials. A thread for each device takes a round of candidates, builds and times them.

With one device, building and timing alternate, so that no build disturbs a measurement.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from lissom.compiler.backends.search import Candidate
from lissom.device_session import RETRY_PAUSES
from lissom.errors import Error
from lissom.profiling.kernel_benchmark import Status
from lissom.rpc.errors import RemoteError
from lissom.tuning.allocation import BudgetAllocator
from lissom.tuning.builders import Builders, Built
from lissom.tuning.context import TuningContext
from lissom.tuning.search import Search
from lissom.tuning.session import TrialOutcome, TuningSession
from lissom.tuning.tasks import Task
from lissom.tuning.variants import VariantExecutable

_TRIALS_PER_ROUND = 8
_BUILD_SECONDS = 8
_LEASE_SECONDS = 60
"""A pool's device is given back this often, so that other clients get their turn."""
_POLL_SECONDS = 1
_OVERTIME = 0.05
"""The trial that is running when the budget ends may take this share of the budget more."""


@dataclass
class _PendingTrial:
    candidate: Candidate
    built: Built | None = None
    seconds: float = 0
    losses: int = 0
    """How often a device was lost while it ran this candidate."""


@dataclass
class _Round:
    task: Task
    entries: deque[_PendingTrial]


class TrialScheduler:
    """`on_trial` and `on_round` are called with the lock held, so they may read the tasks."""

    def __init__(
        self,
        context: TuningContext,
        compiled: VariantExecutable,
        tasks: Sequence[Task],
        make_search: Callable[[Task], Search],
        on_trial: Callable[[], None],
        on_round: Callable[[], None],
    ) -> None:
        self._context, self._budget, self._compiled = context, context.budget, compiled
        self._make_search, self._on_trial, self._on_round = make_search, on_trial, on_round
        self._tasks = {task.kernel.fingerprint: task for task in tasks}
        self._allocator = BudgetAllocator({key: task.seconds for key, task in self._tasks.items()})
        for key, task in self._tasks.items():
            self._allocator.update(key, task.best_ratio, task.spent_seconds)
        self._defaults: dict[Task, Built] = {}
        self._changed = threading.Condition()
        self._interrupted: deque[_Round] = deque()
        self._pending = self._running = self._workers = 0
        self._failure: BaseException | None = None
        self.retried = 0

    def run(self) -> None:
        if self._is_over():
            return
        first = self._context.session
        sessions = [first]
        if first.pool_key:
            first.close()
            count = max(first.pool_size(), 1)
            sessions = [
                TuningSession(first.config, first.device, first.threads) for _ in range(count)
            ]
        self._workers = len(sessions)
        builders = Builders(self._context.compiler.platform, self._budget)
        with contextlib.closing(builders):
            threads = [
                threading.Thread(target=self._work, args=(x, builders), daemon=True)
                for x in sessions
            ]
            try:
                for thread in threads:
                    thread.start()
                with self._changed:
                    while self._running or (self._workers and not self._is_over()):
                        self._changed.wait(_POLL_SECONDS)
            except BaseException:
                self._budget.cancel()
                raise
        # A thread that still waits for a pool's device is not joined. It ends when it gets one.
        if not first.pool_key:
            threads[0].join()
        if self._failure:
            raise self._failure

    def _is_over(self) -> bool:
        with self._changed:
            is_exhausted = self._allocator.next() is None and not self._pending
        return self._budget.share_spent >= 1 or is_exhausted or self._failure is not None

    def _work(self, session: TuningSession, builders: Builders) -> None:
        failure: BaseException | None = None
        try:
            while not self._is_over():
                session.retry(partial(self._next_round, session, builders))
                if session.pool_key and time.monotonic() > session.connected_at + _LEASE_SECONDS:
                    session.close()
        except BaseException as error:
            failure = error
        if session.pool_key:
            session.close()
        with self._changed:
            self._workers -= 1
            # Losing a device is no failure while others remain.
            is_fatal = not (isinstance(failure, RemoteError) and self._workers)
            if failure and is_fatal and not self._is_over():
                self._failure = failure
            self._changed.notify_all()

    def _next_round(self, session: TuningSession, builders: Builders) -> None:
        if not self._is_over():
            # Connect first, or a round that was taken would wait in the pool's queue.
            session.connect()
            if taken := self._take():
                self._run_round(taken, session, builders)

    def _take(self) -> _Round | None:
        with self._changed:
            while not self._is_over():
                if taken := self._interrupted.popleft() if self._interrupted else self._new_round():
                    self._running += 1
                    return taken
                if not self._is_over():
                    self._changed.wait(_POLL_SECONDS)
        return None

    def _new_round(self) -> _Round | None:
        start, budget = time.monotonic(), self._budget
        count = int(min(_TRIALS_PER_ROUND, budget.trials - budget.trials_done - self._pending))
        while count > 0 and (key := self._allocator.next()) is not None:
            if candidates := self._tasks[key].propose(count, self._make_search):
                self._pending += len(candidates)
                each = (time.monotonic() - start) / len(candidates)
                return _Round(
                    self._tasks[key], deque(_PendingTrial(x, None, each) for x in candidates)
                )
            self._allocator.retire(key)
        return None

    def _run_round(self, taken: _Round, session: TuningSession, builders: Builders) -> None:
        task, entries, spent = taken.task, taken.entries, 0.0
        try:
            self._build(taken, builders)
            while entries and self._budget.seconds_left:
                start = time.monotonic()
                outcome = self._try(task, entries[0], session)
                if outcome.status != Status.OK and not self._budget.seconds_left:
                    break  # it may have been cut short
                entry = entries.popleft()
                seconds = entry.seconds + time.monotonic() - start
                spent += seconds
                with self._changed:
                    task.record(entry.candidate, outcome, seconds)
                    self._budget.trials_done += 1
                    self._pending -= 1
                    self._on_trial()
        except RemoteError:
            with self._changed:
                self._interrupted.append(taken)
                self.retried += len(entries)
            raise
        finally:
            with self._changed:
                self._allocator.update(task.kernel.fingerprint, task.best_ratio, spent)
                self._running -= 1
                self._on_round()
                self._changed.notify_all()

    def _build(self, taken: _Round, builders: Builders) -> None:
        start, task = time.monotonic(), taken.task
        default = None if task in self._defaults else builders.submit(task.default, math.inf)
        builds = [
            (entry, builders.submit(entry.candidate.schedule, _BUILD_SECONDS))
            for entry in taken.entries
            if entry.built is None and not task.is_default(entry.candidate)
        ]
        if default:
            self._defaults[task] = default.result()
        for entry, build in builds:
            entry.built = build.result()
        for entry, _ in builds:
            entry.seconds += (time.monotonic() - start) / len(builds)

    def _try(self, task: Task, entry: _PendingTrial, session: TuningSession) -> TrialOutcome:
        default, budget = self._defaults[task], self._budget
        if default.image is None:
            raise Error(f"the tuner cannot build {task.kernel.name}: {default.problem}")
        if entry.built is None:
            return TrialOutcome(Status.OK, 1.0, "the default")
        if entry.built.image is None:
            return TrialOutcome(Status.UNBUILT, detail=entry.built.problem)
        if entry.losses >= len(RETRY_PAUSES):  # blame it before `retry` gives up on the device
            return TrialOutcome(Status.CRASH, detail="each device that tried it was lost")
        session.release_benchmarks(keep_sites=[call.use.site for call in task.calls])
        seconds = 0.0
        for call in task.calls:
            benchmark = session.benchmark(self._compiled, call.inputs, call.use, default.image)
            limit = budget.seconds_left + _OVERTIME * budget.seconds
            entry.losses += 1
            outcome = session.compare(benchmark, entry.built.image, task.ratio_to_beat, limit)
            entry.losses -= 1  # not reached if the device was lost
            if outcome.ratio is None:
                session.close()  # it may have damaged the session's memory
                return outcome
            seconds += outcome.ratio * call.seconds
        return TrialOutcome(Status.OK, seconds / sum(call.seconds for call in task.calls))
