"""Running sums and products."""

from __future__ import annotations

from lissom.compiler.loop.scalar import Fn
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.cumulative import running, running_log_sum_exp


@converts("CumProd")
def _cumulative_product(node: Node) -> Tensor:
    node.scalar(1)
    axis = int(node.fixed(1).item())
    return running(
        Fn.MUL, node.input(), axis, exclusive=node.flag("exclusive"), reverse=node.flag("reverse")
    )


@converts("LogCumSumExp")
def _log_cumulative_sum_exp(node: Node) -> Tensor:
    return running_log_sum_exp(node.input(), node.integer("axis"))
