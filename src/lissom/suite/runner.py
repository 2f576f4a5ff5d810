"""Runs a suite: fetches, compiles, and then goes round all runs several times.

A run's turns are thus spread over the whole time, each in a new process, so that neither a slow
spell of the machine nor the luck of one process's memory passes for a property of the build.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from lissom.errors import Error
from lissom.profiling.formats import printable
from lissom.profiling.race import relative_error
from lissom.runtime.paths import PathLike
from lissom.suite.children import call_in_child, describe
from lissom.suite.compiling import compile_module
from lissom.suite.definitions import E2EModelRunConfig, Model, ModuleGenerationConfig
from lissom.suite.journal import Journal
from lissom.suite.local_turn import Order
from lissom.suite.places import Place, Remote, open_place
from lissom.suite.results import ModuleResult, Results, RunResult, Turn
from lissom.suite.selection import Suite, filter_and_group_run_configs
from lissom.suite.sources import Source, fetch

DEFAULT_ROUNDS = 10
DEFAULT_TIMEOUT = 600
_TURN_SECONDS, _ROUND_SECONDS = 0.15, 1.0
"""The least that each spends on timing. A small suite, too, has to outlast a slow spell."""
_PEER_TOLERANCE = 1e-2
"""A peer need only be computing the same model."""


def run_suite(
    suite: Suite,
    output: PathLike,
    *,
    remote: Remote = None,
    rounds: int = DEFAULT_ROUNDS,
    timeout: float = DEFAULT_TIMEOUT,
    progress: bool = True,
) -> Results:
    """Measures all of `suite`, and keeps the results in `output`. An unfinished file is resumed.

    What fails is recorded, and listed in the results' `failures`.

    Args:
        remote: a server's address, an `rpc.Config` or a dict of its fields, or an `rpc.Pool`, in
            which a device's name is its key.
        rounds: the turns of each run. `compare` needs at least 5 to allow for noise.
        timeout: the most seconds for one compilation or turn.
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

    journal = Journal(Path(os.fsdecode(output)))
    with open_place(remote) as place:
        return _Runner(suite, journal, place, float(timeout), say).run(rounds)


@dataclass(frozen=True)
class _Prepared:
    order: Order
    reference: str | None
    expected: list[list[Any]]


class _Runner:
    def __init__(
        self,
        suite: Suite,
        journal: Journal,
        place: Place,
        timeout: float,
        say: Callable[[str], None],
    ) -> None:
        self._suite, self._folder, self._journal = suite, Path(suite.folder).absolute(), journal
        self._place, self._timeout, self._say = place, timeout, say
        self._turn_seconds = max(_TURN_SECONDS, _ROUND_SECONDS / max(len(suite.run_configs), 1))
        self._sources: dict[Model, Source | str] = {}
        self._calls: dict[object, tuple[Path, str | None, list[list[Any]]]] = {}
        self._prepared: dict[str, _Prepared] = {}

    def run(self, rounds: int) -> Results:
        journal = self._journal
        if journal.earlier:
            self._say(f"resuming the run of {journal.earlier.started}")
        for config in self._suite.run_configs:
            journal.runs[config.id] = self._opening(config)
        for module in self._suite.compilation_configs:
            self._adopt(module.id)
        journal.save()
        for module in self._suite.compilation_configs:
            self._compile(module, module.id, "host")
        for config in self._suite.run_configs:
            if self._is_due(config, rounds):
                with self._recording_failure(config):
                    self._prepared[config.id] = self._prepare(config)
        for number in range(1, rounds + 1):
            self._round(number, rounds)
        for key, run in journal.runs.items():
            if run.status == "pending":
                journal.runs[key] = dataclasses.replace(run, status="ok")
        return journal.save(is_complete=True)

    def _opening(self, config: E2EModelRunConfig) -> RunResult:
        name = config.target_device_spec.name
        fresh = RunResult(name=config.name, tool=config.tool, device=name)
        if reason := self._place.obstacle(config):
            return dataclasses.replace(fresh, status="skipped", detail=reason)
        device, module = self._place.device(name), config.module_generation_config
        assert device is not None
        targets = [x.architecture for x in module.compile_config.targets]
        is_theirs = "host" in targets and not self._place.is_local
        key = f"{module.id}:{device.hardware.target}" if is_theirs else module.id
        fresh = dataclasses.replace(
            fresh, hardware=device.hardware, module=key if config.tool == "lissom" else None
        )
        if fresh.module:
            self._adopt(fresh.module)
        earlier = self._journal.earlier and self._journal.earlier.runs.get(config.id)
        # What failed is tried again, since its cause may have been mended.
        is_kept = earlier and earlier.status == "pending" and earlier.hardware == fresh.hardware
        return earlier if earlier and is_kept else fresh

    def _adopt(self, key: str) -> None:
        earlier = self._journal.earlier and self._journal.earlier.modules.get(key)
        if earlier and earlier.status == "ok" and self._file(key).exists():
            self._journal.modules[key] = earlier

    def _file(self, key: str) -> Path:
        return self._journal.folder / f"{key}.lsm"

    def _source(self, model: Model) -> Source:
        if model not in self._sources:
            self._say(f"fetching {model.name}")
            try:
                self._sources[model] = fetch(model, self._folder)
            except Exception as error:
                self._sources[model] = describe(error)
        if isinstance(source := self._sources[model], str):
            raise Error(source)
        return source

    def _compile(self, config: ModuleGenerationConfig, key: str, host: str) -> ModuleResult:
        journal, known = self._journal, self._journal.modules.get(key)
        if known and known.status == "failed":
            return known
        try:
            source = self._source(config.imported_model.model)
            if known and known.source_checksum == source.checksum:
                return known
            self._say(f"compiling {config.name}")
            result = compile_module(
                config, source, host, self._folder, self._file(key), self._timeout
            )
        except Error as error:
            self._say(f"failed: {config.name}: {error}")
            result = ModuleResult(name=config.name, status="failed", detail=str(error))
        journal.modules[key] = result
        for name, run in journal.runs.items():
            if known and run.module == key:  # its source has changed since the interruption
                journal.runs[name] = dataclasses.replace(run, turns=())
        journal.save()
        return result

    def _prepare(self, config: E2EModelRunConfig) -> _Prepared:
        module, execution = config.module_generation_config, config.module_execution_config
        key = self._journal.runs[config.id].module
        if key and self._compile(module, key, key.partition(":")[2] or "host").status != "ok":
            raise Error("its module was not compiled")
        source = self._source(config.model)
        model = str(self._file(key)) if key else _for_peer(config, source)
        subject = module.imported_model, config.input_data
        if subject not in self._calls:
            self._say(f"computing the reference for {config.name}")
            compiled = None
            if source.kind != "onnx" and config.input_data.kind not in ("python", "builtin"):
                self._compile(module, key or module.id, "host")
                compiled = self._file(key or module.id)
            file = self._journal.folder / f"calls-{len(self._calls)}"
            arguments = *subject, source, compiled, self._folder, file
            found = call_in_child("lissom.suite.calls.prepare", *arguments, timeout=self._timeout)
            self._calls[subject] = file, found[0], found[1]
        calls, reference, expected = self._calls[subject]
        settings = (
            execution.threads,
            execution.allocator,
            None if execution.cold else self._turn_seconds,
        )
        order = Order(config.tool, model, config.model.entry_function, calls, *settings, False)
        return _Prepared(order, reference, expected)

    def _is_due(self, config: E2EModelRunConfig, number: int) -> bool:
        run = self._journal.runs[config.id]
        return run.status == "pending" and len(run.turns) < number

    def _round(self, number: int, rounds: int) -> None:
        due = [x for x in self._suite.run_configs if self._is_due(x, number)]
        if due:
            self._say(f"round {number} of {rounds}: {len(due)} runs")
        # Whoever comes after a heavy run should not always be the same.
        for name, configs in filter_and_group_run_configs(due[:: 1 if number % 2 else -1]).items():
            device = self._place.device(name)
            if device is None or device.count == 1:
                for config in configs:
                    self._turn(config)
                continue
            threads = ThreadPoolExecutor(device.count)
            try:
                list(threads.map(self._turn, configs))
            finally:
                threads.shutdown(wait=False, cancel_futures=True)

    def _turn(self, config: E2EModelRunConfig) -> None:
        run, prepared = self._journal.runs[config.id], self._prepared[config.id]
        with self._recording_failure(config):
            order = dataclasses.replace(prepared.order, is_first=not run.turns)
            found = self._place.measure(config, order, self._timeout)
            turn = Turn(
                **{x.name: found[x.name] for x in dataclasses.fields(Turn) if x.name in found}
            )
            facts = {
                x: found[x] for x in ("threads", "activation_bytes", "share_of_limit") if x in found
            }
            run = dataclasses.replace(run, turns=(*run.turns, turn), **facts)
            if order.is_first and prepared.reference:
                run = _judged(run, config, found["outputs"], prepared)
            if run.status == "wrong":
                self._say(f"wrong: {run.title}: {run.detail}")
            self._journal.runs[config.id] = run
            self._journal.save()

    @contextlib.contextmanager
    def _recording_failure(self, config: E2EModelRunConfig) -> Iterator[None]:
        try:
            yield
        except Error as error:
            run = self._journal.runs[config.id]
            self._say(f"failed: {run.title}: {error}")
            self._journal.runs[config.id] = dataclasses.replace(
                run, status="failed", detail=str(error)
            )
            self._journal.save()


def _for_peer(config: E2EModelRunConfig, source: Source) -> str:
    if config.tool != "pytorch":
        if source.kind != "onnx":
            raise Error(f"{config.tool} needs an ONNX model")
        return source.location
    if source.kind == "pt2":
        return source.location
    if (config.model.source_type, source.kind) != ("builtin", "python"):
        raise Error("pytorch needs a .pt2 model")
    return config.model.source.lower()


def _judged(
    run: RunResult, config: E2EModelRunConfig, outputs: list[list[Any]], prepared: _Prepared
) -> RunResult:
    def judged(arrays: list[Any]) -> list[Any]:
        noisy = config.model.noisy_outputs
        return [*map(np.isfinite, arrays[:noisy]), *arrays[noisy:]]

    pairs = zip(outputs, prepared.expected, strict=True)
    error = max(relative_error(judged(ours), judged(theirs)) for ours, theirs in pairs)
    tolerance = config.module_generation_config.compile_config.tolerance
    if config.tool != "lissom":
        tolerance = max(tolerance, _PEER_TOLERANCE)
    run = dataclasses.replace(
        run, reference=prepared.reference, error=error if error < math.inf else None
    )
    if error <= tolerance:
        return run
    how = f"by {error:.1e}" if error < math.inf else "in shape, NaN or infinities"
    detail = f"its outputs differ from the reference ({prepared.reference}) {how}"
    return dataclasses.replace(run, status="wrong", detail=detail)
