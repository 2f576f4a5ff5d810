"""What a child process runs to take one turn on this machine.

It imports little, since its start and its memory are among the measurements.
"""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lissom import _core
from lissom.measure.engines import (
    Engine,
    Inputs,
    StatefulEngine,
    carried_inputs,
    in_sequence,
    lissom_in_sequence,
    peer_engine,
)
from lissom.measure.leaves import arrays_in
from lissom.measure.timing import measure_engine
from lissom.runtime.device import Device
from lissom.runtime.files import load
from lissom.runtime.vm import VirtualMachine


@dataclass(frozen=True)
class TurnRequest:
    tool: str
    model: str
    """The compiled module for Lissom, or else what the peer loads."""
    function: str
    calls: Path
    threads: int | None
    allocator: str
    seconds: float | None
    """How long to time. None times only the first pass."""
    is_first: bool
    """The first turn also gives the outputs, and the facts that are the same in every turn."""
    is_profiled: bool
    precision: str = "f32"
    """For a peer. A compiled module has its own."""
    device: Device | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """For the compiler, where a start is measured."""


def read_calls(file: Path) -> list[Inputs]:
    is_plain, payload = pickle.loads(file.read_bytes())
    if not is_plain:
        from lissom.rpc import values

        nodes, buffers = payload
        payload = values.decode(nodes, buffers, lambda *_: None)
    return list(payload)


def measure(request: TurnRequest) -> dict[str, Any]:
    calls = read_calls(request.calls)
    return (
        _measure_lissom(request, calls)
        if request.tool == "lissom"
        else _measure_peer(request, calls)
    )


def untimed_facts(
    vm: Any, profiler: Any, request: TurnRequest, calls: list[Inputs]
) -> dict[str, Any]:
    """The outputs, memory and efficiency of a local or remote VM, from calls after the timing."""
    carried = carried_inputs(calls)
    has_typical_call = len(calls) == 1 or bool(carried)
    if not (request.is_first or has_typical_call):
        return {}
    function, activation_bytes = request.function, vm.memory_stats()["peak_bytes"]

    def results(inputs: Inputs) -> list[Any]:
        return [*result] if isinstance(result := vm.invoke(function, inputs), tuple) else [result]

    engine = StatefulEngine(results, carried)
    outputs = [arrays_in(engine(inputs)) for inputs in calls[:-1]]
    last = engine.state | calls[-1]
    outputs.append(arrays_in(engine(last)))
    engine.state.clear()  # so that the last call can again grow its caches in place
    facts = {"outputs": outputs, "activation_bytes": activation_bytes} if request.is_first else {}
    if has_typical_call:
        facts["share_of_limit"] = _share_of_limit(profiler.profile(last, func_name=function).calls)
    return facts


def _share_of_limit(rows: Sequence[Mapping[str, Any]]) -> float | None:
    """The kernels' share of the machine's f32 limits. None if a narrower dtype beats them."""
    kernels = [row for row in rows if row["kind"] == "kernel" and row["seconds"]]
    if any(row["gflops_of_limit"] > 1 and "u32[" in "".join(row["inputs"]) for row in kernels):
        return None
    # Activations may come from a cache, so no kernel counts as faster than it is.
    shares = (x["share"] * min(max(x["gflops_of_limit"], x["gbps_of_limit"]), 1) for x in kernels)
    return float(sum(shares))


def _measure_lissom(request: TurnRequest, calls: list[Inputs]) -> dict[str, Any]:
    exe = load(request.model)
    vm = VirtualMachine(exe, request.device, request.allocator, threads=request.threads)
    found = measure_engine(lissom_in_sequence(vm, request.function, calls), calls, request.seconds)
    if request.is_profiled:
        from lissom.profiling.profiler import VirtualMachineProfiler

        profiler = VirtualMachineProfiler(exe, request.device, threads=request.threads)
        found |= untimed_facts(vm, profiler, request, calls)
    return found | {"threads": vm.threads}


def _measure_peer(request: TurnRequest, calls: list[Inputs]) -> dict[str, Any]:
    threads = request.threads or _core.usable_cpus()
    with contextlib.ExitStack() as stack:
        if request.tool == "pytorch":
            engine = _pytorch(request.model, threads, stack)
        else:
            engine = peer_engine(request.tool, Path(request.model), threads, request.precision)
        engine = in_sequence(engine, calls)
        found = measure_engine(engine, calls, request.seconds) | {"threads": threads}
        if request.is_first:
            # A peer may reuse its buffers.
            found["outputs"] = [[x.copy() for x in arrays_in(engine(inputs))] for inputs in calls]
    return found


def _pytorch(model: str, threads: int, stack: contextlib.ExitStack) -> Engine:
    import torch

    torch.set_num_threads(threads)
    if model.lower().endswith(".pt2"):
        module = torch.export.load(model).module()
        stack.enter_context(torch.inference_mode())
        leaves = torch.utils._pytree.tree_leaves
        return lambda inputs: [
            x.numpy() for x in leaves(module(*map(torch.from_numpy, inputs.values())))
        ]
    from lissom.suite.builtin.programs import EAGER

    stack.enter_context(torch.inference_mode())
    return EAGER[model](torch)
