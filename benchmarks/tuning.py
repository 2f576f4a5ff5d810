"""What the tuner gains, and how well it searches: `python -m benchmarks.tuning PART`."""

import argparse
import contextlib
import functools
import itertools
import json
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import lissom
from benchmarks.workloads import WORKLOADS, Workload, matmul
from lissom import api
from lissom.compilation import compile_model
from lissom.compiler.loop.schedule import Schedule
from lissom.compiler.loop.serialization import trace_from_json
from lissom.compiler.loop.stage import Definition
from lissom.compiler.options import CompileOptions
from lissom.measure.comparison import relative_error
from lissom.measure.engines import Inputs, lissom_engine
from lissom.measure.sampler import take_turns
from lissom.reporting.tables import Table
from lissom.runtime.assembler import assemble
from lissom.suite.builtin.feeds import CASES
from lissom.suite.builtin.models import model_path
from lissom.tuning import tuner
from lissom.tuning.budget import Budget
from lissom.tuning_file.records import Records, Trial

_COPIES, _PAIRS_A_COPY, _TURN_MS = 5, 12, 20
_PLAIN_SIZE, _PLAIN_TRIALS = 1024, 500
_SEEDS, _SEARCH_TRIALS = 5, 64

_Rows = Iterator[Sequence[str]]


def _speedup(
    exes: Sequence[lissom.Executable], inputs: Inputs, threads: int
) -> tuple[float, float, float]:
    """The first's seconds, the second's speed-up, and its error, measured apart from the tuner.

    Where a copy's pages lie moves its time by a few percent, so several copies take turns.
    """

    def time(vm: lissom.VirtualMachine) -> float:
        return vm.benchmark(lissom.cpu(), inputs, repeat=1, number=1, min_repeat_ms=_TURN_MS).median

    pairs: list[list[float]] = []
    for _ in range(_COPIES):
        copies = (lissom.Executable.load_exec(*exe.save()) for exe in exes)
        vms = [lissom.VirtualMachine(exe, threads=threads) for exe in copies]
        pairs += take_turns([functools.partial(time, vm) for vm in vms], _PAIRS_A_COPY)
    expected, outputs = (lissom_engine(vm)(inputs) for vm in vms)
    before = statistics.median(first for first, _ in pairs)
    return before, statistics.median(a / b for a, b in pairs), relative_error(outputs, expected)


def _gains(
    models: Sequence[tuple[api.Model, dict[str, Inputs]]], options: argparse.Namespace
) -> _Rows:
    yield (
        "case",
        "untuned, ms",
        "tuned, ms",
        "speed-up",
        "error",
        "trials",
        "search, s",
        "validation, s",
    )
    speedups = []
    for model, cases in models:
        with _tuning_file(options, next(iter(cases))) as path:
            report = lissom.tune(
                model,
                path,
                seconds=options.seconds,
                inputs=[*cases.values()],
                threads=options.threads,
            )
            exes = [lissom.compile(model, tuning=tuning) for tuning in (None, path)]
        cost = [str(report.trials), f"{report.seconds:.0f}", f"{report.race_seconds:.0f}"]
        for name, inputs in cases.items():
            before, speedup, error = _speedup(exes, inputs, options.threads)
            speedups.append(speedup)
            times = (f"{seconds * 1e3:.3f}" for seconds in (before, before / speedup))
            yield name, *times, f"{speedup:.2f}", f"{error:.1e}", *cost
    yield "geometric mean", "", "", f"{statistics.geometric_mean(speedups):.2f}", *[""] * 4


def _models(options: argparse.Namespace) -> _Rows:
    cases = [case for case in CASES if options.case in case.name]
    models: list[tuple[api.Model, dict[str, Any]]] = [
        (model_path(model), {case.name: case.make_inputs() for case in its})
        for model, its in itertools.groupby(cases, lambda case: case.model)
    ]
    return _gains(models, options)


def _workloads(options: argparse.Namespace) -> _Rows:
    chosen = [x for x in WORKLOADS if options.case in x.name]
    return _gains([(x.model(), {x.name: x.make_inputs()}) for x in chosen], options)


def _from_plain(options: argparse.Namespace) -> _Rows:
    """The rules are left out of the space too."""
    workload = matmul(*[_PLAIN_SIZE] * 3)
    trials = _search(workload, _PLAIN_TRIALS, options, seed=0, is_guided=True)
    yield "trials", "the best so far, GFLOP/s", "of limit"
    for count in (25, 50, 100, 250, _PLAIN_TRIALS):
        exe = _compiled(workload, min(trials[:count], key=_ratio).trace)
        vm = lissom.VirtualMachineProfiler(exe, threads=options.threads)
        reports = [vm.profile(workload.make_inputs()) for _ in range(_COPIES)]
        rate = statistics.median(2 * _PLAIN_SIZE**3 / 1e9 / report.seconds for report in reports)
        yield str(count), f"{rate:.0f}", f"{rate / max(x.limits['gflops'] for x in reports):.0%}"


def _compiled(workload: Workload, trace: str) -> lissom.Executable:
    def schedule(_backend: object, kernel: Definition, _target: object) -> Schedule:
        return Schedule.plain(kernel).apply(trace_from_json(json.loads(trace)))

    return assemble(compile_model(workload.model(), CompileOptions()).program(schedule))


def _against_random(options: argparse.Namespace) -> _Rows:
    """Times are over the default schedule's. Both searches start from the plain loops."""
    named = (x for x in WORKLOADS if options.case and options.case in x.name)
    workload = next(named, matmul(*[_PLAIN_SIZE] * 3))
    yield "seed", "random, at the end", "guided, at half", "guided trials to match random"
    for seed in range(_SEEDS):
        blind = _search(workload, _SEARCH_TRIALS, options, seed, is_guided=False)
        guided = _search(workload, _SEARCH_TRIALS // 2, options, seed, is_guided=True)
        goal, best = (min(map(_ratio, trials)) for trials in (blind, guided))
        needed = next((str(n) for n, x in enumerate(guided, 1) if _ratio(x) <= goal), "more")
        yield str(seed), f"{goal:.2f}", f"{best:.2f}", f"{needed} of {len(blind)}"


def _search(
    workload: Workload, trials: int, options: argparse.Namespace, seed: int, *, is_guided: bool
) -> list[Trial]:
    """The trials of the kernel that had most."""
    settings = tuner.TuningOptions(
        [workload.make_inputs()],
        threads=options.threads,
        seed=seed,
        start="plain",
        is_guided=is_guided,
    )
    with _tuning_file(options, f"{workload.name} {seed} {is_guided}") as path:
        tuner.tune(
            compile_model(workload.model(), CompileOptions()), path, Budget(None, trials), settings
        )
        with contextlib.closing(Records(path, create=False)) as records:
            return max((list(records.trials(x).values()) for x in records.subjects()), key=len)


def _ratio(trial: Trial) -> float:
    return trial.ratio or math.inf


@contextlib.contextmanager
def _tuning_file(options: argparse.Namespace, name: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(options.keep or scratch, f"{name}.db")


_PARTS: dict[str, Callable[[argparse.Namespace], _Rows]] = {
    "models": _models,
    "workloads": _workloads,
    "plain": _from_plain,
    "random": _against_random,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("part", choices=_PARTS)
    parser.add_argument("--case", default="", help="only cases with this in their name")
    parser.add_argument("--seconds", type=float, default=300, help="for each model or workload")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--keep", metavar="FOLDER", help="where to leave the tuning files")
    options = parser.parse_args()
    header, *rows = _PARTS[options.part](options)
    print(Table(header, rows).markdown())


if __name__ == "__main__":
    main()
