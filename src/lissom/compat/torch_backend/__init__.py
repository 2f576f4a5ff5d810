"""`torch.compile(model, backend="lissom")`, which PyTorch finds through an entry point.

Tracing and compiling are imported on first use, since a graph that is in the cache needs neither.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.utils import maybe_disable_inference_mode

from lissom.cache.keys import digest
from lissom.compat.torch_backend import captured, guards
from lissom.compat.torch_backend.graph import CompiledGraph, weight_positions
from lissom.errors import CompileError, UnsupportedError

if TYPE_CHECKING:
    from lissom.compat.torch_backend.traced import TracedGraph


def compile_graph(
    graph: torch.fx.GraphModule, examples: Sequence[Any], **settings: Any
) -> Callable[..., Any]:
    if any(value not in (None, "default", {}) for value in settings.values()):
        raise CompileError(f"the lissom backend has no modes or options, but was given {settings}")
    key, shape_env = captured.graph_key(graph, examples), torch._guards.detect_fake_mode().shape_env
    if key is not None and (assumed := guards.replay(key, shape_env, examples)) is not None:
        return _standalone(graph, key, assumed, functools.partial(_trace_again, graph, assumed))

    from lissom.compat.torch_backend.tracing import trace

    with guards.recording(shape_env) as assumed:
        traced = trace(graph, examples, key is not None)
    if callable(traced):
        return traced
    assert key is not None
    guards.save(key, assumed)
    return _standalone(graph, key, assumed, lambda: traced)


def _standalone(
    graph: torch.fx.GraphModule,
    key: bytes,
    assumed: guards.Guards,
    trace: Callable[[], TracedGraph],
) -> CompiledGraph:
    weights = weight_positions(captured.example_inputs(graph), captured.static_inputs(graph))
    key = digest(key, [*map(str, assumed)])
    return CompiledGraph(functools.cache(trace), key, weights, graph.forward)


def _trace_again(graph: torch.fx.GraphModule, assumed: guards.Guards) -> TracedGraph:
    """For weights that the cache has not seen. Dynamo has finished, and takes no more guards."""
    from lissom.compat.torch_backend.tracing import trace

    fake_mode = captured.fake_mode_of(graph)
    with (
        compile_lock,
        maybe_disable_inference_mode(),  # as while Dynamo compiles
        torch._guards.tracing(torch._guards.TracingContext(fake_mode)),
        guards.recording(fake_mode.shape_env) as added,
    ):
        traced = trace(graph, captured.example_inputs(graph), has_key=True)
    if callable(traced) or not {*added} <= {*assumed}:
        raise UnsupportedError("PyTorch has traced it differently than when it was cached")
    return traced
