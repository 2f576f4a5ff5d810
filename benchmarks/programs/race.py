"""Runs a program on ONNX Runtime and under `lissom exec`, compares its results, and times it."""

import ast
import contextlib
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from benchmarks.programs.results import ProgramResult, Times
from lissom.measure.comparison import relative_error
from lissom.measure.sampler import take_turns
from lissom.measure.tolerances import BY_PRECISION
from lissom.runtime.inputs import Array

_HERE = Path(__file__).resolve().parent
_ROUNDS = 6
_TURN_SECONDS = 0.3
_PAUSE_SECONDS = 0.1
"""Before each turn, so that the other engine's spinning threads go to sleep."""


class Program(NamedTuple):
    title: str
    tolerance: float = BY_PRECISION["f32"]


class MismatchError(Exception):
    """A program failed, or its results differ between the engines."""


class _Process:
    """A program that has given its first results, and waits for turns."""

    def __init__(self, process: subprocess.Popen[bytes], log: IO[bytes], started: float) -> None:
        self._process, self._log = process, log
        self.results: list[list[Array]] = []
        self._receive()
        self.start = time.perf_counter() - started

    def turn(self) -> list[tuple[float, float]]:
        """The time of each job, and the part of it that was spent inside the engine."""
        assert self._process.stdin
        time.sleep(_PAUSE_SECONDS)
        self._process.stdin.write(f"{_TURN_SECONDS}\n".encode())
        self._process.stdin.flush()
        return self._receive()

    def _receive(self) -> list[tuple[float, float]]:
        assert self._process.stdout
        try:
            results, samples = pickle.load(self._process.stdout)
        except EOFError:
            status = self._process.wait()
            self._log.seek(0)
            log = self._log.read().decode(errors="replace")
            raise MismatchError(f"{self._process.args!r} ended with {status}:\n{log}") from None
        self.results.append(results)
        return list(samples)


def environment(folder: Path, *, has_onnxruntime: bool) -> dict[str, str]:
    """ONNX Runtime lies in a folder of its own, so that Lissom's side has none to fall back on."""
    path = [_HERE.parents[1], *([folder / "onnxruntime"] if has_onnxruntime else [])]
    no_reports = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return {**os.environ, **no_reports, "PYTHONPATH": os.pathsep.join(map(str, path))}


@contextlib.contextmanager
def _started(
    command: Sequence[str], folder: Path, variables: Mapping[str, str]
) -> Iterator[_Process]:
    pipe = subprocess.PIPE
    offline = {**variables, "HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryFile() as log:
        time.sleep(_PAUSE_SECONDS)
        started = time.perf_counter()
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, cwd=folder / "data", env=offline
        ) as process:
            yield _Process(process, log, started)


def race(name: str, program: Program, folder: Path) -> ProgramResult:
    command = [sys.executable, "-m", f"{__package__}.child", name]
    under_lissom = [str(Path(sys.executable).with_name("lissom")), "exec", "--", *command]
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory(dir=folder))
        variables = environment(folder, has_onnxruntime=False) | {"LISSOM_CACHE": cache}
        with _started(under_lissom, folder, variables) as first:
            pass
        os.sync()  # or writing out the cache would slow down whichever engine comes next
        peer_variables = environment(folder, has_onnxruntime=True)
        theirs = stack.enter_context(_started(command, folder, peer_variables))
        ours = stack.enter_context(_started(under_lissom, folder, variables))
        turns = zip(*take_turns([theirs.turn, ours.turn], _ROUNDS), strict=True)
    error = max(
        _checked_error(name, x, expected, program.tolerance)
        for results in (*first.results, *ours.results)
        for x, expected in zip(results, theirs.results[0], strict=True)
    )
    their_times, our_times = map(_times, (theirs, ours), turns)
    job = ast.get_docstring(ast.parse((_HERE / "apps" / f"{name}.py").read_text())) or ""
    return ProgramResult(program.title, job, their_times, our_times, first.start, error)


def _times(process: _Process, turns: Sequence[list[tuple[float, float]]]) -> Times:
    jobs, in_engine = zip(*(sample for turn in turns for sample in turn), strict=True)
    return Times(process.start, statistics.median(jobs), statistics.median(in_engine))


def _checked_error(name: str, result: Array, expected: Array, tolerance: float) -> float:
    """Floats may differ by rounding. Labels, text, tokens and positions must be equal."""
    if not expected.size:
        raise MismatchError(f"{name} has an empty result, which shows nothing")
    if expected.dtype.kind == "f":
        error = relative_error([result], [expected])
    else:
        error = 0 if np.array_equal(result, expected) else np.inf
    if error > tolerance:
        with np.printoptions(threshold=50):
            raise MismatchError(f"{name} has an error of {error:.1e}:\n{result}\nnot\n{expected}")
    return error
