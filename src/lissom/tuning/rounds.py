"""Spends the budget: a thread for each device takes a task, builds candidates and tries them.

On one machine the steps take turns, so that no build disturbs a measurement.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lissom.compiler.backends.search import Candidate
from lissom.errors import Error
from lissom.profiling.kernel_benchmark import Status
from lissom.rpc.errors import RemoteError
from lissom.tuning.allocation import BudgetAllocator
from lissom.tuning.builders import Builders, Built
from lissom.tuning.context import TuningContext
from lissom.tuning.devices import Devices
from lissom.tuning.runner import Outcome, VariantRunner
from lissom.tuning.search import Search
from lissom.tuning.tasks import Task
from lissom.tuning.variants import VariantExecutable

_TRIALS_A_ROUND = 8
_BUILD_SECONDS = 8
_LEASE_SECONDS = 60
"""Then others in the pool's queue get their turn."""
_LOSSES = 4
"""In a row, before a device counts as gone, or a candidate as the cause."""
_PAUSE_SECONDS = 1
_OVERTIME = 0.05
"""Of the budget, for the trial that is under way at its end."""


@dataclass
class _Entry:
    candidate: Candidate
    built: Built | None = None
    seconds: float = 0
    losses: int = 0


@dataclass
class _Round:
    task: Task
    entries: deque[_Entry] = field(default_factory=deque)


class Rounds:
    """`on_trial` and `on_round` are called with the lock held, so they may read the tasks."""

    def __init__(
        self,
        context: TuningContext,
        lineup: VariantExecutable,
        tasks: Sequence[Task],
        make_search: Callable[[Task], Search],
        on_trial: Callable[[], None],
        on_round: Callable[[], None],
    ) -> None:
        self._context, self._budget, self._lineup = context, context.budget, lineup
        self._make_search, self._on_trial, self._on_round = make_search, on_trial, on_round
        self._tasks = {task.kernel.fingerprint: task for task in tasks}
        self._allocator = BudgetAllocator({key: task.seconds for key, task in self._tasks.items()})
        for key, task in self._tasks.items():
            self._allocator.update(key, task.best_ratio, task.spent_seconds)
        self._defaults: dict[Task, Built] = {}
        self._changed = threading.Condition()
        self._interrupted: deque[_Round] = deque()
        self._promised = self._running = self._workers = 0
        self._failure: BaseException | None = None
        self.retried = 0

    def run(self, devices: Devices) -> None:
        if self._is_over():
            return
        stations = [self._context.station]
        if devices.is_shared:
            stations[0].close()
            stations = [
                VariantRunner(devices, stations[0].threads, stations[0].device)
                for _ in range(devices.count())
            ]
        self._workers = len(stations)
        # A thread may be left in the pool's queue. It ends when its turn comes.
        with contextlib.closing(
            Builders(self._context.compiler.platform, self._budget)
        ) as builders:
            threads = [
                threading.Thread(target=self._work, args=(x, builders, devices), daemon=True)
                for x in stations
            ]
            try:
                for thread in threads:
                    thread.start()
                with self._changed:
                    while self._running or (self._workers and not self._is_over()):
                        self._changed.wait(_PAUSE_SECONDS)
            except BaseException:
                self._budget.cancel()
                raise
        if not devices.is_shared:
            threads[0].join()
        if self._failure:
            raise self._failure

    def _is_over(self) -> bool:
        with self._changed:
            is_exhausted = self._allocator.next() is None and not self._promised
        return self._budget.share_spent >= 1 or is_exhausted or self._failure is not None

    def _work(self, station: VariantRunner, builders: Builders, devices: Devices) -> None:
        failure: BaseException | None = None
        try:
            self._serve(station, builders, devices)
        except BaseException as error:
            failure = error
        if devices.is_shared:
            station.close()
        with self._changed:
            self._workers -= 1
            # One lost device of several is no failure.
            is_fatal = not (isinstance(failure, RemoteError) and self._workers)
            if failure and is_fatal and not self._is_over():
                self._failure = failure
            self._changed.notify_all()

    def _serve(self, station: VariantRunner, builders: Builders, devices: Devices) -> None:
        losses = 0
        while not self._is_over():
            try:
                # The device comes first, or a round could be kept waiting in the pool's queue.
                station.connect()
                if (taken := self._take()) is None:
                    return
                self._play(taken, station, builders)
                losses = 0
                if devices.is_shared and time.monotonic() > station.opened_at + _LEASE_SECONDS:
                    station.close()
            except RemoteError:
                station.close()
                if (losses := losses + 1) > _LOSSES:
                    raise
                time.sleep(_PAUSE_SECONDS * (losses - 1))

    def _take(self) -> _Round | None:
        with self._changed:
            while not self._is_over():
                if taken := self._interrupted.popleft() if self._interrupted else self._new_round():
                    self._running += 1
                    return taken
                if not self._is_over():
                    self._changed.wait(_PAUSE_SECONDS)
        return None

    def _new_round(self) -> _Round | None:
        start, budget = time.monotonic(), self._budget
        count = int(min(_TRIALS_A_ROUND, budget.trials - budget.trials_done - self._promised))
        while count > 0 and (key := self._allocator.next()) is not None:
            if candidates := self._tasks[key].propose(count, self._make_search):
                self._promised += len(candidates)
                each = (time.monotonic() - start) / len(candidates)
                return _Round(self._tasks[key], deque(_Entry(x, None, each) for x in candidates))
            self._allocator.retire(key)
        return None

    def _play(self, taken: _Round, station: VariantRunner, builders: Builders) -> None:
        task, entries, spent = taken.task, taken.entries, 0.0
        try:
            self._build(taken, builders)
            while entries and self._budget.seconds_left:
                start = time.monotonic()
                outcome = self._try(task, entries[0], station)
                if outcome.status != Status.OK and not self._budget.seconds_left:
                    break  # it may have been cut short
                entry = entries.popleft()
                seconds = entry.seconds + time.monotonic() - start
                spent += seconds
                with self._changed:
                    task.record(
                        entry.candidate, outcome.status, outcome.ratio, outcome.detail, seconds
                    )
                    self._budget.trials_done += 1
                    self._promised -= 1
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

    def _try(self, task: Task, entry: _Entry, station: VariantRunner) -> Outcome:
        default, budget = self._defaults[task], self._budget
        if default.image is None:
            raise Error(f"the tuner cannot build {task.kernel.name}: {default.problem}")
        if entry.built is None:
            return Outcome(Status.OK, 1.0, "the default")
        if entry.built.image is None:
            return Outcome(Status.UNBUILT, detail=entry.built.problem)
        if entry.losses >= _LOSSES:
            return Outcome(Status.CRASH, detail="each device that tried it was lost")
        station.forget_stands(but=[probe.use.site for probe in task.probes])
        seconds = 0.0
        for probe in task.probes:
            stand = station.stand(self._lineup, probe.inputs, probe.use, default.image)
            most = budget.seconds_left + _OVERTIME * budget.seconds
            entry.losses += 1
            outcome = station.duel(stand, entry.built.image, task.ratio_to_beat, most)
            entry.losses -= 1  # unless the device was lost under it
            if outcome.ratio is None:
                station.close()  # it may have damaged the session's memory
                return outcome
            seconds += outcome.ratio * probe.seconds
        return Outcome(Status.OK, seconds / sum(probe.seconds for probe in task.probes))
