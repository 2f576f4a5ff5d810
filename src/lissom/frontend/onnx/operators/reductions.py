"""The Reduce family, ArgMax and ArgMin, and running totals."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from lissom.compiler.loop.scalar import Fn
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor, reductions
from lissom.frontend.tensors.arithmetic import log
from lissom.frontend.tensors.cumulative import running, running_log_sum_exp
from lissom.frontend.tensors.shaping import squeeze

_Reduction: TypeAlias = Callable[[Tensor, Sequence[int]], Tensor]

_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceL1": lambda x, axes: reductions.total(abs(x), axes),
    "ReduceL2": reductions.euclidean_norm,
    "ReduceLogSum": lambda x, axes: log(reductions.total(x, axes)),
    "ReduceLogSumExp": reductions.log_sum_exp,
    "ReduceMax": functools.partial(reductions.reduce, Fn.MAX),
    # PyTorch's export of an empty EmbeddingBag relies on ONNX Runtime's 0.
    "ReduceMean": functools.partial(reductions.mean, zero_if_empty=True),
    "ReduceMin": functools.partial(reductions.reduce, Fn.MIN),
    "ReduceProd": functools.partial(reductions.reduce, Fn.MUL),
    "ReduceSum": reductions.total,
    "ReduceSumSquare": lambda x, axes: reductions.total(x * x, axes),
}


def _reduce(reduction: _Reduction, node: Node) -> Tensor:
    x = node.input()
    given = node.axes(1) or ([] if node.flag("noop_with_empty_axes") else range(x.rank))
    axes = sorted({x.axis(axis) for axis in given})
    result = reduction(x, axes)
    return result if node.flag("keepdims") else squeeze(result, axes)


def _position_of_extreme(fn: Fn, node: Node) -> Tensor:
    axis, last = node.integer("axis"), node.flag("select_last_index")
    result = reductions.position_of_extreme(fn, node.input(), axis, last=last)
    return result if node.flag("keepdims") else squeeze(result, [axis])


def _cumulative(fn: Fn, node: Node) -> Tensor:
    if (axis := node.fixed(1)).size != 1:
        raise CompileError(f"'axis' must have one element, not {axis.size}")
    exclusive, reverse = node.flag("exclusive"), node.flag("reverse")
    return running(fn, node.input(), int(axis.item()), exclusive=exclusive, reverse=reverse)


for _op_type, _reduction in _REDUCTIONS.items():
    converts(_op_type)(functools.partial(_reduce, _reduction))
converts("ArgMax")(functools.partial(_position_of_extreme, Fn.MAX))
converts("ArgMin")(functools.partial(_position_of_extreme, Fn.MIN))
converts("CumSum")(functools.partial(_cumulative, Fn.ADD))
converts("CumProd")(functools.partial(_cumulative, Fn.MUL))
converts("LogCumSumExp")(lambda node: running_log_sum_exp(node.input(), node.integer("axis")))
