"""Runs a suite: fetches, compiles, and then goes round all runs several times.

A run's turns are thus spread over the whole time, each in a new process. That keeps a slow period
of the machine, or one process's memory layout, from being mistaken for a property of the build.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from lissom.device_session import Remote
from lissom.errors import Error
from lissom.measure import tolerances
from lissom.measure.comparison import relative_error
from lissom.reporting.text import printable
from lissom.rpc import Pool, RemoteError
from lissom.runtime.paths import PathLike
from lissom.suite.definitions import E2EModelRunConfig, case_of
from lissom.suite.executors import Executor, UnreachableError, device_of, open_executor
from lissom.suite.journal import Journal, open_journal
from lissom.suite.local_turn import TurnRequest
from lissom.suite.noise import AGREEING_TURNS, is_settled
from lissom.suite.preparation import Prepared, Preparer
from lissom.suite.results import Results, RunResult, Turn
from lissom.suite.selection import Suite
from lissom.suite.sharing import MachineLock

DEFAULT_ROUNDS = 10
DEFAULT_TIMEOUT = 600
_TURN_SECONDS, _ROUND_SECONDS = 0.15, 1.0
"""The least timing in a turn and in a round, so that even a small suite outlasts a slow period."""
_MAX_ROUNDS_FACTOR = 3
"""A run whose turns disagree takes up to so many times the rounds asked for."""
_PROFILED_TURNS = 5


def run_suite(
    suite: Suite,
    output: PathLike,
    *,
    remote: Remote | Pool = None,
    rounds: int = DEFAULT_ROUNDS,
    timeout: float = DEFAULT_TIMEOUT,
    progress: bool = True,
) -> Results:
    """Measures all of `suite`, and keeps the results in `output`. An unfinished file is resumed.

    Results in `output` that this run does not carry on are kept in a numbered copy, such as
    `results.1.json`. What fails is recorded, and listed in the results' `failures`.

    Args:
        suite: what to measure.
        output: the results file.
        remote: a server's address, an `rpc.Config` or a dict of its fields, or an `rpc.Pool`, in
            which a device's name is its key.
        rounds: the turns of each run. `compare` needs at least 5 to allow for noise. From 5 on, a
            run whose turns disagree takes up to three times as many.
        timeout: the most seconds for one compilation or turn.
        progress: whether to report each step on standard error.

    Raises:
        RemoteError: A device was lost for good. The others' work is done, and the file unfinished.
    """
    if not isinstance(suite, Suite):
        raise Error(f"expected a Suite, not {type(suite).__name__}")
    if not isinstance(rounds, Integral) or rounds < 1:
        raise Error(f"rounds must be an integer of at least 1, not {rounds!r}")
    if not isinstance(timeout, Real) or not 0 < timeout < math.inf:
        raise Error(f"timeout must be a positive number of seconds, not {timeout!r}")
    if not suite.run_configs and not suite.compilation_configs:
        raise Error("nothing in the suite is selected")

    def say(message: str) -> None:
        if progress:
            print(printable(message), file=sys.stderr, flush=True)

    with open_journal(Path(os.fsdecode(output)), say) as journal, open_executor(remote) as executor:
        return _Runner(suite, journal, executor, float(timeout), say).run(rounds)


class _Runner:
    def __init__(
        self,
        suite: Suite,
        journal: Journal,
        executor: Executor,
        timeout: float,
        say: Callable[[str], None],
    ) -> None:
        self._suite, self._journal = suite, journal
        self._executor, self._timeout, self._say = executor, timeout, say
        self._lock = MachineLock(say)
        self._preparer = Preparer(Path(suite.folder).absolute(), journal, timeout, say)
        self._turn_seconds = max(_TURN_SECONDS, _ROUND_SECONDS / max(len(suite.run_configs), 1))
        self._prepared: dict[str, Prepared] = {}
        self._lost: dict[str, str] = {}
        """Why each device, by name, cannot be reached. Its runs stay pending."""

    def run(self, rounds: int) -> Results:
        journal = self._journal
        self._open()
        for module in self._suite.compilation_configs:
            with self._lock.hold():
                self._preparer.compile(module, module.id)
        for config in self._suite.run_configs:
            if self._is_due(config, math.inf):
                with self._lock.hold(), self._recording_failure(config):
                    self._prepare(config)
        for number in range(1, rounds + 1):
            due = [x for x in self._suite.run_configs if self._is_due(x, number)]
            self._round(due, number, f"round {number} of {rounds}")
        max_rounds = _MAX_ROUNDS_FACTOR * rounds if rounds >= AGREEING_TURNS else rounds
        for number in range(rounds + 1, max_rounds + 1):
            due = [x for x in self._suite.run_configs if self._is_unsettled(x, number)]
            self._round(due, number, f"round {number}, for turns that disagree")
        if self._lost:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in self._lost.items())
            raise RemoteError(f"the run is unfinished, and can be resumed. Lost {reasons}")
        for key, run in journal.runs.items():
            if run.status == "pending":
                journal.runs[key] = dataclasses.replace(run, status="ok")
        return journal.save(is_complete=True)

    def _open(self) -> None:
        """Enters all runs in the journal. It writes the file only if there is something to do."""
        journal, configs = self._journal, self._suite.run_configs
        journal.check_selection({config.id for config in configs})
        is_named = len(self._suite.device_names) == 1
        for config in configs:
            journal.runs[config.id] = self._initial_result(config, is_named)
        if not self._suite.compilation_configs and not any(
            self._is_due(config, math.inf) for config in configs
        ):
            if self._lost:
                raise RemoteError(next(iter(self._lost.values())))
            first = journal.runs[configs[0].id]
            raise Error(f"none of the runs can be made here. {first.title}: {first.detail}")
        for module in self._suite.compilation_configs:
            self._preparer.adopt(module.id)
        if journal.earlier:
            self._say(f"resuming the run of {journal.earlier.started}")
        journal.save()

    def _initial_result(self, config: E2EModelRunConfig, is_named: bool) -> RunResult:
        name, module = config.target_device_spec.name, config.module_generation_config
        start = config.module_execution_config.start
        fresh = RunResult(
            name=config.name, tool=config.tool, device=name, case=case_of(config), start=start
        )
        earlier = self._journal.earlier and self._journal.earlier.runs.get(config.id)
        # What failed is tried again, since its cause may have been fixed.
        earlier = earlier if earlier and earlier.status == "pending" else None
        try:
            if name not in self._lost and (reason := self._executor.skip_reason(config, is_named)):
                if earlier and earlier.turns:
                    raise UnreachableError(reason)
                return dataclasses.replace(fresh, status="skipped", detail=reason)
        except UnreachableError as error:
            self._lost[name] = str(error)
        if name in self._lost:
            return earlier or fresh
        machine, accelerator = self._executor.machine(name), self._executor.accelerator(config)
        assert machine is not None
        # A module that is compiled for another device than this machine's first gets its own key.
        key, is_local = module.id, self._executor.is_local
        if accelerator and (not is_local or config.module_execution_config.device_index):
            key += f":{machine.cpu_target},{accelerator['target']}"
        elif not is_local and any(x.architecture == "host" for x in module.compile_config.targets):
            key += f":{machine.cpu_target}"
        accelerator_name = accelerator["name"] if accelerator else None
        hardware = dataclasses.replace(machine.hardware, accelerator=accelerator_name)
        loads_module = config.tool == "lissom" and start in (None, "load")
        fresh = dataclasses.replace(fresh, hardware=hardware, module=key if loads_module else None)
        if fresh.module:
            self._preparer.adopt(fresh.module)
        return earlier if earlier and earlier.hardware == fresh.hardware else fresh

    def _prepare(self, config: E2EModelRunConfig) -> None:
        run = self._journal.runs[config.id]
        prepared = self._prepared[config.id] = self._preparer.prepare(config, run.module)
        if run.fingerprint != prepared.fingerprint:
            run = dataclasses.replace(run, fingerprint=prepared.fingerprint, turns=())
            self._journal.runs[config.id] = run

    def _is_due(self, config: E2EModelRunConfig, number: float) -> bool:
        run = self._journal.runs[config.id]
        return run.status == "pending" and run.device not in self._lost and len(run.turns) < number

    def _is_unsettled(self, config: E2EModelRunConfig, number: int) -> bool:
        run = self._journal.runs[config.id]
        # Starts seldom agree as closely as calls, and each turn of theirs compiles.
        return self._is_due(config, number) and not run.start and not is_settled(run)

    def _round(self, due: list[E2EModelRunConfig], number: int, title: str) -> None:
        if due:
            self._say(f"{title}: {len(due)} runs")
        # The order alternates, so that the same run does not always follow a heavy one.
        groups = self._executor.parallel_groups(due[:: 1 if number % 2 else -1])
        if sum(count for count, _ in groups) == 1:
            for config in groups[0][1]:
                self._turn(config)
            return
        with contextlib.ExitStack() as stack:
            turns = []
            for count, configs in groups:
                threads = ThreadPoolExecutor(count)
                stack.callback(threads.shutdown, wait=False, cancel_futures=True)
                turns += [threads.submit(self._turn, config) for config in configs]
            for turn in turns:
                turn.result()

    def _turn(self, config: E2EModelRunConfig) -> None:
        run, prepared = self._journal.runs[config.id], self._prepared[config.id]
        if run.device in self._lost:
            return
        execution = config.module_execution_config
        request = TurnRequest(
            *(config.tool, prepared.model, config.model.entry_function, prepared.calls),
            threads=execution.threads,
            allocator=execution.allocator,
            seconds=None if execution.cold else self._turn_seconds,
            is_first=not run.turns,
            is_profiled=len(run.turns) < _PROFILED_TURNS,
            precision=config.module_generation_config.compile_config.precision,
            device=device_of(config),
            options=prepared.options,
        )
        lock = self._lock.hold() if self._executor.is_local else contextlib.nullcontext()
        with lock, self._recording_failure(config):
            found = self._executor.measure(config, request, self._timeout)
            turn = Turn(
                **{x.name: found[x.name] for x in dataclasses.fields(Turn) if x.name in found}
            )
            facts = {x: found[x] for x in ("threads", "activation_bytes") if x in found}
            run = dataclasses.replace(run._with_turn(turn), **facts)
            if request.is_first and prepared.reference:
                run = _with_checked_outputs(run, config, found["outputs"], prepared)
            if run.status == "wrong":
                self._say(f"wrong: {run.title}: {run.detail}")
            self._journal.runs[config.id] = run
            self._journal.save()

    @contextlib.contextmanager
    def _recording_failure(self, config: E2EModelRunConfig) -> Iterator[None]:
        try:
            yield
        except UnreachableError as error:
            self._lost[config.target_device_spec.name] = str(error)
        except Error as error:
            run = self._journal.runs[config.id]
            self._say(f"failed: {run.title}: {error}")
            self._journal.runs[config.id] = dataclasses.replace(
                run, status="failed", detail=str(error)
            )
            self._journal.save()


def _with_checked_outputs(
    run: RunResult, config: E2EModelRunConfig, outputs: list[list[Any]], prepared: Prepared
) -> RunResult:
    # Each start makes only the first call.
    expected = prepared.expected[:1] * len(outputs) if run.start else prepared.expected
    pairs = zip(outputs, expected, strict=True)
    error = max(relative_error(*pair, noisy=config.model.noisy_outputs) for pair in pairs)
    tolerance = config.module_generation_config.compile_config.tolerance
    if config.tool != "lissom":
        tolerance = max(tolerance, tolerances.PEER)
    run = dataclasses.replace(
        run, reference=prepared.reference, error=error if error < math.inf else None
    )
    if error <= tolerance:
        return run
    how = f"by {error:.1e}" if error < math.inf else "in shape, NaN or infinities"
    detail = f"its outputs differ from the reference ({prepared.reference}) {how}"
    return dataclasses.replace(run, status="wrong", detail=detail)
