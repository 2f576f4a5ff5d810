"""Running totals. Nothing is ever subtracted, so NaN and infinities reach only later elements."""

from __future__ import annotations

from lissom.compiler.loop.scalar import Fn, identity
from lissom.compiler.ops import Accumulate
from lissom.frontend.tensors.indexing import flip, pad
from lissom.frontend.tensors.tensor import Tensor


def running(
    fn: Fn, x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """By ADD, MUL, MIN or MAX. With `exclusive`, each result leaves out its own element."""
    axis = x.axis(axis)
    totals = (flip(x, axis) if reverse else x).apply(Accumulate(fn, axis))
    if exclusive:
        shift = [int(other == axis) for other in range(x.rank)]
        totals = pad(totals, shift, [-n for n in shift], x.scalar(identity(fn, x.dtype).value))
    return flip(totals, axis) if reverse else totals


def running_sum(x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return running(Fn.ADD, x, axis, exclusive=exclusive, reverse=reverse)


def running_log_sum_exp(x: Tensor, axis: int) -> Tensor:
    return x.apply(Accumulate(Fn.ADD, x.axis(axis), of_logs=True))
