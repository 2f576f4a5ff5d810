"""What running through a server on loopback costs, in time and in memory."""

import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import lissom
from benchmarks.cases import text_inputs
from benchmarks.models import model_path
from benchmarks.scaling import Ratio

_PAIRS_A_ROUND = 20
_PAUSE_SECONDS = 0.02  # for the other process's threads to stop spinning


@dataclass(frozen=True)
class _Server:
    address: str
    token: str
    pid: int


def remote_ratios(target: str, threads: int, rounds: int) -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as scratch, _serve(Path(scratch, "store")) as server:
        file = Path(scratch, "model.lsm")
        lissom.save(lissom.compile(model_path("bert"), target), file)
        yield from _upload(server, file)
        lissom.save(lissom.compile(model_path("minilm"), target), file)
        yield from _times(server, lissom.load(file), threads, rounds * _PAIRS_A_ROUND)


@contextmanager
def _serve(store: Path) -> Iterator[_Server]:
    token = secrets.token_hex()
    command = [sys.executable, "-m", "lissom", "serve", "--port=0", f"--store={store}"]
    variables = os.environ | {"LISSOM_TOKEN": token}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables, text=True) as process:
        try:
            assert process.stdout is not None
            if not (line := process.stdout.readline()):
                raise lissom.Error("the server did not start")
            yield _Server(line.split()[-1], token, process.pid)
        finally:
            process.terminate()


def _upload(server: _Server, file: Path) -> Iterator[Ratio]:
    output = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.upload", file, server.address, str(server.pid)],
        env=os.environ | {"LISSOM_TOKEN": server.token},
    )
    cost = json.loads(output)
    for name, peak in cost["peak_bytes"].items():
        title = f"BERT-base uploads in {cost['seconds']:.1f} s: the {name}'s peak memory"
        yield Ratio(title, peak / 1e6, "the file", cost["uploaded_bytes"] / 1e6, "MB")


def _times(server: _Server, exe: lissom.Executable, threads: int, pairs: int) -> Iterator[Ratio]:
    with lissom.rpc.connect(server.address, token=server.token, tls=False) as session:
        machines = session.load(exe, threads=threads), lissom.VirtualMachine(exe, threads=threads)
        for length in (16, 128):
            inputs, title = text_inputs([length]), f"MiniLM 1x{length}"
            counts: dict[str, Any] = {"repeat": 1, "number": 3}
            timers = [partial(vm.benchmark, lissom.cpu(), inputs, **counts) for vm in machines]
            yield _alternate(f"{title}, remote benchmark", timers, pairs)
            timers = [partial(lissom.time_evaluator(vm.run, **counts), inputs) for vm in machines]
            yield _alternate(f"{title}, remote run, with the wire", timers, pairs)


def _alternate(
    title: str, timers: Sequence[Callable[[], lissom.BenchmarkResult]], pairs: int
) -> Ratio:
    """Short turns, first one way round and then the other, so that a slow spell hits both."""
    times: tuple[list[float], list[float]] = [], []
    for pair in range(pairs):
        for side in (pair % 2, 1 - pair % 2):
            time.sleep(_PAUSE_SECONDS)
            times[side].append(timers[side]().mean * 1e3)
    remote, local = map(statistics.median, times)
    return Ratio(title, remote, "local", local)
