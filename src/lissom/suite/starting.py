"""Takes one turn of a run that measures starts: two new processes, with one cache that is empty."""

from __future__ import annotations

import pickle
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lissom import _core
from lissom.errors import Error
from lissom.measure.engines import LISSOM, openvino_settings, peer_precision
from lissom.measure.resources import bytes_in_status, tree_memory
from lissom.processes.child import Child
from lissom.runtime.device import CPU
from lissom.runtime.paths import cache_folder
from lissom.suite.local_turn import TurnRequest, read_calls
from lissom.suite.scratch import scratch_folder

_WATCH_SECONDS = 0.1


def measure_starts(
    request: TurnRequest, interface: str, environment: Mapping[str, str], timeout: float
) -> dict[str, Any]:
    """The fields of a `Turn`, whose one sample is the second start, and the outputs of each."""
    inputs = read_calls(request.calls)[0]
    if not all(type(x) is np.ndarray for x in inputs.values()):
        raise Error("a start is measured only with inputs that are arrays")
    threads, device = request.threads or _core.usable_cpus(), request.device or CPU
    with scratch_folder(Path(cache_folder(), "suite")) as folder:
        options, cache = dict(request.options), str(folder / "cache")
        if request.tool == "openvino":
            precision = peer_precision(request.tool, request.precision)
            options = openvino_settings(threads, precision) | {"CACHE_DIR": cache}
        task = {
            "tool": request.tool,
            "interface": interface,
            "model": request.model,
            "options": options,
            "function": request.function,
            "inputs": pickle.dumps(inputs),
            "threads": threads,
            "device": (device.kind, device.index),
            "allocator": request.allocator,
            "path": list(map(str, sys.path)),
        }
        variables = {"ORT_DISABLE_TELEMETRY": "1", **environment, "LISSOM_CACHE": cache}
        # Only the compiler has workers, and looking for them would disturb a short start.
        compiles = request.tool == LISSOM and interface != "load"
        first, second = (
            _start(task, folder / "task", variables, timeout, has_workers=has_workers)
            for has_workers in (compiles, False)
        )
    return {
        "first_start_seconds": first[0],
        "first_start_peak_bytes": first[1],
        "samples": [second[0]],
        "fastest_seconds": second[0],
        "peak_bytes": second[1],
        "outputs": [first[2], second[2]],
        "threads": threads,
    }


def _start(
    task: Mapping[str, Any],
    file: Path,
    variables: Mapping[str, str],
    timeout: float,
    *,
    has_workers: bool,
) -> tuple[float, int, list[Any]]:
    """The seconds from the first import to the first result, the peak memory, and that result."""
    file.write_bytes(pickle.dumps(task))
    deadline, peak = time.monotonic() + timeout, 0
    with tempfile.TemporaryFile() as log:
        function = f"{__package__}.start_program.launch"
        child = Child(function, str(file), variables=variables, log=log, skip_init=True)
        try:
            while child.is_running:
                if (left := deadline - time.monotonic()) <= 0:
                    raise Error(f"it did not end within {timeout:g} s")
                child.wait(_WATCH_SECONDS if has_workers else left)
                peak = max(peak, tree_memory(child.pid)) if has_workers else 0
        finally:
            child.stop()
        if child.failure:
            log.seek(0)
            last_line = log.read().decode(errors="replace").splitlines()[-1:]
            raise Error(": ".join([f"its process ended with {child.failure}", *last_line]))
    seconds, status, outputs = pickle.loads(file.read_bytes())
    return seconds, max(peak, bytes_in_status(status, "VmHWM")), outputs
