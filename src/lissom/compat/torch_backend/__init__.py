"""`torch.compile(model, backend="lissom")`, which PyTorch finds through an entry point."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from lissom.compat.torch_backend.graph import CompiledGraph
from lissom.compat.torch_backend.overlaps import has_overlapping_write
from lissom.compat.torch_backend.tracing import eager_semantics, writes_to_float_scalar
from lissom.errors import CompileError
from lissom.frontend.torch.rewriting import decompositions

_OVERLAP = "it writes to an input that shares memory with another"


def compile_graph(
    graph: torch.fx.GraphModule, examples: Sequence[Any], **settings: Any
) -> Callable[..., Any]:
    """AOTAutograd turns writes into results, and knows whether a call needs gradients."""
    if any(value not in (None, "default", {}) for value in settings.values()):
        raise CompileError(f"the lissom backend has no modes or options, but was given {settings}")
    if writes_to_float_scalar(graph):
        return _left_to_pytorch(
            graph, "it writes to a float64 input of rank 0, and AOTAutograd would lose that write"
        )
    inputs: list[Any] = []

    def for_inference(module: torch.fx.GraphModule, traced: Sequence[Any]) -> CompiledGraph:
        inputs.extend(torch._guards.TracingContext.get().fw_metadata.input_info)
        return CompiledGraph(module, traced)

    compiler = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=_for_training,
        bw_compiler=lambda graph, examples: make_boxed_func(graph.forward),
        decompositions=decompositions(),
    )
    with eager_semantics():
        compiled: Callable[..., Any] = compiler(graph, examples)
    if not (written := {n for n, facts in enumerate(inputs) if facts.mutates_data}):
        return compiled
    if len(inputs) < len(examples):  # AOTAutograd has merged some, at their offsets of this call.
        return _left_to_pytorch(graph, _OVERLAP)

    def call(*arguments: Any) -> Any:
        is_unsafe = has_overlapping_write(arguments, written)
        return (_left_to_pytorch(graph, _OVERLAP) if is_unsafe else compiled)(*arguments)

    return call


def _left_to_pytorch(graph: torch.fx.GraphModule, reason: str) -> Callable[..., Any]:
    warnings.warn(f"PyTorch runs a graph that Lissom cannot compile: {reason}", stacklevel=1)
    forward: Callable[..., Any] = graph.forward
    return forward


def _for_training(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> Any:
    warnings.warn(
        "Lissom only compiles for inference, and this call needs gradients, so PyTorch runs it: "
        "call the model under torch.no_grad() or torch.inference_mode()",
        stacklevel=1,
    )
    return make_boxed_func(graph.forward)
