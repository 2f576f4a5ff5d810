"""The whole life of a process that measures one run on this machine.

It imports little, since its start and its memory are among the measurements.
"""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lissom
from lissom import _core
from lissom.measure.engines import (
    Carrying,
    Engine,
    Inputs,
    carried_inputs,
    in_sequence,
    lissom_in_sequence,
    peer_engine,
)
from lissom.measure.leaves import arrays_in
from lissom.profiling.turn import take_turn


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
    """To spend on timing. None times the first pass alone."""
    is_first: bool
    """Then the outputs are wanted too, and the facts that do not change from turn to turn."""
    is_profiled: bool
    """The first few are."""
    precision: str = "f32"
    """For a peer."""
    device: lissom.Device | None = None


def read_calls(file: Path) -> list[Inputs]:
    is_plain, payload = pickle.loads(file.read_bytes())
    if not is_plain:
        from lissom.rpc import values

        nodes, buffers = payload
        payload = values.decode(nodes, buffers, lambda *_: None)
    return list(payload)


def measure(order: TurnRequest) -> dict[str, Any]:
    calls = read_calls(order.calls)
    return _of_lissom(order, calls) if order.tool == "lissom" else _of_peer(order, calls)


def untimed_facts(
    vm: Any, profiler: Any, order: TurnRequest, calls: list[Inputs]
) -> dict[str, Any]:
    """Of a local or a remote VM."""
    carried = carried_inputs(calls)
    has_typical_call = len(calls) == 1 or bool(carried)
    if not (order.is_first or has_typical_call):
        return {}
    function, activation_bytes = order.function, vm.memory_stats()["peak_bytes"]

    def results(inputs: Inputs) -> list[Any]:
        return [*result] if isinstance(result := vm.invoke(function, inputs), tuple) else [result]

    engine = Carrying(results, carried)
    outputs = [arrays_in(engine(inputs)) for inputs in calls[:-1]]
    last = engine.kept | calls[-1]
    outputs.append(arrays_in(engine(last)))
    engine.kept.clear()  # so that the last call can again grow its caches in place
    facts = {"outputs": outputs, "activation_bytes": activation_bytes} if order.is_first else {}
    if has_typical_call:
        facts["share_of_limit"] = _share_of_limit(profiler.profile(last, func_name=function).calls)
    return facts


def _share_of_limit(rows: Sequence[Mapping[str, Any]]) -> float | None:
    """None where a narrower dtype beats the limit, which is that of f32."""
    kernels = [row for row in rows if row["kind"] == "kernel" and row["seconds"]]
    if any(row["gflops_of_limit"] > 1 and "u32[" in "".join(row["inputs"]) for row in kernels):
        return None
    # Activations may come from a cache, so no kernel counts as faster than it is.
    shares = (x["share"] * min(max(x["gflops_of_limit"], x["gbps_of_limit"]), 1) for x in kernels)
    return float(sum(shares))


def _of_lissom(order: TurnRequest, calls: list[Inputs]) -> dict[str, Any]:
    exe = lissom.load(order.model)
    vm = lissom.VirtualMachine(exe, order.device, order.allocator, threads=order.threads)
    found = take_turn(lissom_in_sequence(vm, order.function, calls), calls, order.seconds)
    if order.is_profiled:
        profiler = lissom.VirtualMachineProfiler(exe, order.device, threads=order.threads)
        found |= untimed_facts(vm, profiler, order, calls)
    return found | {"threads": vm.threads}


def _of_peer(order: TurnRequest, calls: list[Inputs]) -> dict[str, Any]:
    threads = order.threads or _core.usable_cpus()
    with contextlib.ExitStack() as stack:
        if order.tool == "pytorch":
            engine = _pytorch(order.model, threads, stack)
        else:
            engine = peer_engine(order.tool, Path(order.model), threads, order.precision)
        engine = in_sequence(engine, calls)
        found = take_turn(engine, calls, order.seconds) | {"threads": threads}
        if order.is_first:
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
