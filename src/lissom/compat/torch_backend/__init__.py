"""`torch.compile(model, backend="lissom")`, which PyTorch finds through an entry point."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from lissom.compat.torch_backend.graph import CompiledGraph
from lissom.compat.torch_backend.tracing import eager_semantics, writes_to_float_scalar
from lissom.errors import CompileError
from lissom.frontend.torch.rewriting import decompositions


def compile_graph(
    graph: torch.fx.GraphModule, examples: Sequence[Any], **settings: Any
) -> Callable[..., Any]:
    """AOTAutograd turns writes into results, and knows whether a call needs gradients."""
    if any(value not in (None, "default", {}) for value in settings.values()):
        raise CompileError(f"the lissom backend has no modes or options, but was given {settings}")
    if writes_to_float_scalar(graph):
        warnings.warn(
            "PyTorch runs a graph that Lissom cannot compile: it writes to a float64 input of "
            "rank 0, and AOTAutograd would lose that write",
            stacklevel=1,
        )
        forward: Callable[..., Any] = graph.forward
        return forward
    compiler = aot_autograd(
        inference_compiler=CompiledGraph,
        fw_compiler=_for_training,
        bw_compiler=lambda graph, examples: make_boxed_func(graph.forward),
        decompositions=decompositions(),
    )
    with eager_semantics():
        compiled: Callable[..., Any] = compiler(graph, examples)
    return compiled


def _for_training(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> Any:
    warnings.warn(
        "Lissom only compiles for inference, and this call needs gradients, so PyTorch runs it: "
        "call the model under torch.no_grad() or torch.inference_mode()",
        stacklevel=1,
    )
    return make_boxed_func(graph.forward)
