"""Running sums. Nothing is ever subtracted, so NaN and infinities reach only later elements."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.control import scan
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import narrow, pad
from lissom.frontend.tensors.shaping import move_axis, squeeze, unsqueeze, view
from lissom.frontend.tensors.tensor import Tensor

_BLOCK = 16
_LEVELS = 2
"""Of blocks within blocks. Each divides the number of steps in a long loop by `_BLOCK`."""
_WIDE_ROW = 64
"""A step over so many elements is worth its kernel call."""


def running_sum(x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """With `exclusive`, each sum leaves out its own element."""
    rows = move_axis(x, axis, 0)
    sums = _sums(_flipped(rows) if reverse else rows, _LEVELS)
    sums = _delayed(sums, 0.0) if exclusive else sums
    return move_axis(_flipped(sums) if reverse else sums, 0, axis)


def _sums(rows: Tensor, levels: int) -> Tensor:
    """Sums within all blocks at once, then adds to each the total of the blocks before it."""
    length, *rest = rows.shape
    is_short = sym.proves_nonnegative(2 * _BLOCK - length)
    if levels == 0 or is_short or sym.proves_nonnegative(sym.product(rest) - _WIDE_ROW):
        return _step_by_step(rows)
    count, untouched = sym.ceildiv(length, _BLOCK), [0] * len(rest)
    padded = pad(rows, [0, *untouched], [count * _BLOCK - length, *untouched], rows.scalar(0))
    within = _step_by_step(move_axis(view(padded, (count, _BLOCK, *rest)), 1, 0))
    totals = squeeze(narrow(within, 0, _BLOCK - 1, 1), [0])
    sums = within + unsqueeze(_delayed(_sums(totals, levels - 1), -0.0), [0])
    return narrow(view(move_axis(sums, 0, 1), (count * _BLOCK, *rest)), 0, 0, length)


def _step_by_step(rows: Tensor) -> Tensor:
    def add(step: Dim, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        total = states[0] + squeeze(narrow(rows, 0, step, 1), [0])
        return [total], [total]

    # Adding 0 would change the sign of -0.
    start = full(rows.shape[1:], rows.scalar(-0.0))
    return scan(rows.tracer, rows.shape[0], [start], add)[1][0]


def _delayed(rows: Tensor, first: float) -> Tensor:
    untouched = [0] * (rows.rank - 1)
    return pad(rows, [1, *untouched], [-1, *untouched], rows.scalar(first))


def _flipped(rows: Tensor) -> Tensor:
    return narrow(rows, 0, rows.shape[0] - 1, rows.shape[0], -1)
