"""The profile of a session: a JSON list of Chrome's trace events, with ONNX Runtime's names."""

from __future__ import annotations

import contextlib
import json
import os
import re
import threading
import time
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from lissom import _core, forks
from lissom.compat.invoking import record_main
from lissom.errors import Error
from lissom.onnxruntime.exceptions import translated
from lissom.onnxruntime.providers import CPU
from lissom.profiling.sites import SiteDetails, read_sites
from lissom.profiling.tally import kernel_events
from lissom.runtime.vm import VirtualMachine

MAX_EVENTS = 1_000_000
"""As in ONNX Runtime. Later runs are not recorded."""
_ONNX_TYPES = {
    "f32": "float",
    "f64": "double",
    "f16": "float16",
    "bf16": "bfloat16",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class _Run(NamedTuple):
    """Times are microseconds since the trace started."""

    thread: int
    start: float
    duration: float
    sites: list[SiteDetails]
    log: list[tuple[bytes, int]]


class Trace:
    """As in ONNX Runtime, it is also written when the session or the process ends."""

    def __init__(self, prefix: str, started_ns: int, operators: Mapping[str, str]) -> None:
        """`operators` has the operator of each node that has a name."""
        self.started_ns, self._events = started_ns, 0
        self._runs: list[_Run] = []
        self._sites = weakref.WeakKeyDictionary[VirtualMachine, list[SiteDetails]]()
        self._path = _new_file(prefix, started_ns)
        absolute = os.path.abspath(self._path)  # noqa: PTH100
        owner, opening = forks.OwningProcess(), self._now()
        self._finish = weakref.finalize(
            self, _write, absolute, owner, opening, self._runs, operators
        )

    @property
    def is_open(self) -> bool:
        return self._finish.alive and self._events < MAX_EVENTS

    def invoke(
        self, machine: VirtualMachine, feed: dict[str, object], stop: _core.StopFlag | None
    ) -> Any:
        if machine not in self._sites:
            self._sites[machine] = read_sites(machine._module)
        log: list[tuple[bytes, int]] = []
        start = self._now()
        result = record_main(machine, feed, stop, lambda *rows: log.append(rows))
        thread, duration = threading.get_native_id(), self._now() - start
        self._runs.append(_Run(thread, start, duration, self._sites[machine], log))
        self._events += 1 + sum(len(data) // (8 * width) for data, width in log if data)
        return result

    def end(self) -> str:
        """The file's path, or "" if the trace has ended already."""
        try:
            return self._path if self._finish() else ""
        except OSError as error:
            raise translated(Error(f"the profile cannot be written: {error}")) from None

    def _now(self) -> float:
        return (time.time_ns() - self.started_ns) / 1e3


def _new_file(prefix: str, started_ns: int) -> str:
    """Sessions that start in the same millisecond get different files."""
    milliseconds = started_ns // 10**6
    while True:
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(milliseconds // 1000))
        path = f"{prefix}_{stamp}_{milliseconds % 1000:03}.json"
        try:
            with contextlib.suppress(FileExistsError), open(path, "x"):  # noqa: PTH123
                return path
        except OSError as error:
            raise Error(f"the profile cannot be written: {error}") from None
        milliseconds += 1


def _write(
    path: str,
    owner: forks.OwningProcess,
    opening: float,
    runs: list[_Run],
    operators: Mapping[str, str],
) -> bool:
    if not owner.is_current:
        return False
    events = [_event("Session", "session_initialization", os.getpid(), 0, opening, {})]
    for run in runs.copy():
        events += _kernel_events(run, operators)
        events.append(_event("Session", "model_run", run.thread, run.start, run.duration, {}))
    runs.clear()
    with open(path, "w") as file:  # noqa: PTH123
        # Programs read it by lines, so each event has its own.
        file.write("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n")
    return True


def _kernel_events(run: _Run, operators: Mapping[str, str]) -> list[dict[str, object]]:
    events = []
    for data, width in run.log:
        for number, start, seconds, sizes in kernel_events(data, width):
            site = run.sites[number]
            inputs, outputs = site.types(sizes)
            details = {
                "op_name": _op_name(site, operators),
                "kernel": site.kernel,
                "provider": CPU,
                "node_index": str(number),
                "nodes": site.nodes,
                "input_type_shape": [*map(_type_and_shape, inputs)],
                "output_type_shape": [*map(_type_and_shape, outputs)],
            }
            name = f"{site.nodes[0] if site.nodes else site.kernel}_kernel_time"
            begin = run.start + start * 1e6
            events.append(_event("Node", name, run.thread, begin, seconds * 1e6, details))
    return events


def _op_name(site: SiteDetails, operators: Mapping[str, str]) -> str:
    """The operators that a kernel fuses. A node with no name is called `Operator:output`."""
    names = (operators.get(x) or "".join(re.findall(r"(\w+):", x)[-1:]) for x in site.nodes)
    return "+".join(dict.fromkeys(filter(None, names))) or site.kernel


def _type_and_shape(text: str) -> dict[str, list[int]]:
    dtype, bracket, sizes = text.partition("[")
    return {_ONNX_TYPES.get(dtype, dtype): json.loads(bracket + sizes)}


def _event(
    category: str, name: str, thread: int, start: float, duration: float, details: object
) -> dict[str, object]:
    times = {"dur": round(duration), "ts": round(start)}
    place = {"cat": category, "pid": os.getpid(), "tid": thread}
    return {**place, **times, "ph": "X", "name": name, "args": details}
