"""Turns a graph that Dynamo has captured into ATen's operators, with writes as results."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import GraphModule

from lissom.compat.torch_backend import captured
from lissom.compat.torch_backend.eager_semantics import eager_semantics
from lissom.compat.torch_backend.graph import CompiledGraph, warn_of_fallback, weight_positions
from lissom.compat.torch_backend.overlaps import has_overlapping_write
from lissom.compat.torch_backend.templates import trace_by_templates
from lissom.compat.torch_backend.traced import TracedGraph
from lissom.frontend.torch.rewriting import decompositions
from lissom.garbage import rare_collections

_OVERLAP = "it writes to an input that shares memory with another"


@rare_collections()
def trace(
    graph: GraphModule, examples: Sequence[Any], has_key: bool
) -> TracedGraph | Callable[..., Any]:
    """Gives a function that is ready to be called, unless the graph can be cached on its own.

    That takes a key, and no need for AOTAutograd's wrapper, which writes to inputs, rebuilds
    subclasses and records gradients.
    """
    if _writes_to_float_scalar(graph):
        return _left_to_pytorch(
            graph, "it writes to a float64 input of rank 0, and AOTAutograd would lose that write"
        )
    with eager_semantics():
        if has_key and (module := trace_by_templates(graph)) is not None:
            traced = TracedGraph(module, captured.example_inputs(graph), {})
            return traced if traced.computes else graph.forward
        return _trace_whole(graph, examples, has_key)


def _trace_whole(
    graph: GraphModule, examples: Sequence[Any], has_key: bool
) -> TracedGraph | Callable[..., Any]:
    inputs: list[Any] = []
    standalone: list[TracedGraph] = []

    def for_inference(module: GraphModule, fakes: Sequence[Any]) -> Any:
        metadata = torch._guards.TracingContext.get().fw_metadata
        inputs.extend(metadata.input_info)
        traced = TracedGraph(module, fakes, _written_inputs(metadata, len(fakes)))
        if not traced.computes:
            return make_boxed_func(module.forward)
        if has_key and len(fakes) == len(examples) and not _needs_wrapper(metadata):
            standalone.append(traced)
        written = {n for n, facts in enumerate(inputs) if facts.mutates_data}
        weights = weight_positions(fakes, {*metadata.static_input_indices} - written)
        return make_boxed_func(CompiledGraph(lambda: traced, None, weights, module.forward))

    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=_for_training,
        bw_compiler=lambda graph, examples: make_boxed_func(graph.forward),
        decompositions=decompositions(),
    )(graph, examples)
    if not (written := {n for n, facts in enumerate(inputs) if facts.mutates_data}):
        return standalone[0] if standalone else compiled
    if len(inputs) < len(examples):  # AOTAutograd has merged some, at their offsets of this call.
        return _left_to_pytorch(graph, _OVERLAP)

    def call(*arguments: Any) -> Any:
        is_unsafe = has_overlapping_write(arguments, written)
        return (_left_to_pytorch(graph, _OVERLAP) if is_unsafe else compiled)(*arguments)

    return call


def _needs_wrapper(metadata: Any) -> bool:
    return bool(
        any(facts.mutates_data or facts.mutates_metadata for facts in metadata.input_info)
        or metadata.num_intermediate_bases
        or metadata.tokens
        or metadata.grad_enabled_mutation is not None
    )


def _written_inputs(metadata: Any, count: int) -> dict[int, int]:
    """For each result that AOTAutograd copies into one of the `count` inputs, that input."""
    if len(metadata.input_info) != count:  # A subclass has been taken apart into several inputs.
        return {}
    return {
        position: index
        for position, index in enumerate(metadata.mutated_inp_runtime_indices)
        if not metadata.input_info[index].mutates_metadata
    }


def _writes_to_float_scalar(graph: GraphModule) -> bool:
    """PyTorch takes a float64 input of rank 0 for a Python float, and drops writes to it."""
    return any(
        node.op.startswith("call_")
        and not node.users
        and isinstance(getattr(node.meta.get("example_value"), "item_memo", None), torch.SymFloat)
        for node in graph.graph.nodes
    )


def _left_to_pytorch(graph: GraphModule, reason: str) -> Callable[..., Any]:
    warn_of_fallback(reason)
    forward: Callable[..., Any] = graph.forward
    return forward


def _for_training(graph: GraphModule, examples: Sequence[Any]) -> Any:
    warnings.warn(
        "Lissom only compiles for inference, and this call needs gradients, so PyTorch runs it: "
        "call the model under torch.no_grad() or torch.inference_mode()",
        stacklevel=1,
    )
    return make_boxed_func(graph.forward)
