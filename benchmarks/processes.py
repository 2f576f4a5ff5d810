"""What only a new process shows: the cost of a cold compilation, and the time to a first result."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lissom.profiling.engines import Inputs

_STARTS = 5
_MEMORY_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class CompileCost:
    seconds: float
    peak_bytes: int
    weight_bytes: int

    @property
    def allowed_bytes(self) -> int:
        return 3 * self.weight_bytes + 500_000_000


@dataclass(frozen=True)
class Startup:
    """Median seconds from the start of a process to its first result, and its peak memory."""

    lissom: float
    lissom_bytes: float
    onnxruntime: float
    onnxruntime_bytes: float


def measure_compile(model: Path, target: str, weight_bytes: int) -> CompileCost:
    """Runs `lissom compile` twice with an empty cache, since watching memory slows it down."""
    start = time.perf_counter()
    with _cold_compilation(model, target) as process:
        process.wait()
        seconds = time.perf_counter() - start
    with _cold_compilation(model, target) as process:
        peak_bytes = peak_memory(process)
    return CompileCost(seconds, peak_bytes, weight_bytes)


def measure_startup(executable: Path, model: Path, inputs: Inputs, threads: int) -> Startup:
    with tempfile.NamedTemporaryFile(suffix=".npz") as inputs_file:
        np.savez(inputs_file.name, allow_pickle=False, **inputs)
        starts = [
            [
                x
                for file in (executable, model)
                for x in _first_result(file, inputs_file.name, threads)
            ]
            for _ in range(1 + _STARTS)
        ]
    # The first pair only brings the files into the page cache.
    return Startup(*map(statistics.median, zip(*starts[1:], strict=True)))


def peak_memory(process: subprocess.Popen[bytes]) -> int:
    """Watches a process until it ends. Gives the most bytes that it and its descendants held."""
    peak = 0
    while process.poll() is None:
        # Proportional sizes count a shared page once. The high-water mark catches brief spikes.
        tree = sum(_memory_field(pid, "smaps_rollup", "Pss") for pid in _process_tree(process.pid))
        peak = max(peak, tree, _memory_field(process.pid, "status", "VmHWM"))
        time.sleep(_MEMORY_POLL_SECONDS)
    return peak


@contextmanager
def _cold_compilation(model: Path, target: str) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            "-m",
            "lissom",
            "compile",
            str(model),
            f"--target={target}",
            "-o",
            f"{scratch}/m.lsm",
        ]
        with _python(command, LISSOM_CACHE=f"{scratch}/cache") as process:
            yield process


def _first_result(model: Path, inputs_file: str, threads: int) -> tuple[float, int]:
    script = Path(__file__).with_name("first_result.py")
    start = time.perf_counter()
    with _python([script, model, inputs_file, str(threads)]) as process:
        assert process.stdout is not None
        _, kilobytes, _ = process.stdout.readline().split()
        return time.perf_counter() - start, int(kilobytes) * 1024


@contextmanager
def _python(
    arguments: Sequence[str | Path], **environment: str
) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        yield process
        process.wait()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def _process_tree(root: int) -> list[int]:
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # the process has just ended
            _state, parent, *_ = stat.read_bytes().rpartition(b")")[2].split()
            parents[int(stat.parent.name)] = int(parent)
    tree = [root]
    for member in tree:
        tree.extend(pid for pid, parent in parents.items() if parent == member)
    return tree


def _memory_field(pid: int, file: str, field: str) -> int:
    with suppress(OSError):  # the process has just ended
        for line in Path(f"/proc/{pid}/{file}").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) * 1024
    return 0
