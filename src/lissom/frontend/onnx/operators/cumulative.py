"""Running sums and products."""

from __future__ import annotations

from lissom.compiler.loop.scalar import Fn
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.cumulative import running, running_log_sum_exp


@converts("CumSum")
def _cumulative_sum(node: Node) -> Tensor:
    return _cumulative(Fn.ADD, node)


@converts("CumProd")
def _cumulative_product(node: Node) -> Tensor:
    return _cumulative(Fn.MUL, node)


def _cumulative(fn: Fn, node: Node) -> Tensor:
    if (axis := node.fixed(1)).size != 1:
        raise CompileError(f"'axis' must have one element, not {axis.size}")
    exclusive, reverse = node.flag("exclusive"), node.flag("reverse")
    return running(fn, node.input(), int(axis.item()), exclusive=exclusive, reverse=reverse)


@converts("LogCumSumExp")
def _log_cumulative_sum_exp(node: Node) -> Tensor:
    return running_log_sum_exp(node.input(), node.integer("axis"))
