"""Saves passes over memory in norms whose statistics an image's layout has moved.

No rule here changes a result by a single bit.
"""

from __future__ import annotations

from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import Cast, Elementwise, Reduce, Reshape

_SUB, _MUL = Elementwise(Fn.SUB), Elementwise(Fn.MUL)


def _own_deviations(builder: Builder, op: Reduce, squares: Value) -> Value | None:
    """Sums `(mean - x) ** 2`, so that `x - mean` has one reader and need not be stored.

    A norm of rows is one kernel, which keeps its deviations in the cache.
    """
    if op.axes == (squares.rank - 1,) or squares.op != _MUL:
        return None
    deviations, other = squares.inputs
    if deviations is not other or deviations.op != _SUB:
        return None
    x, center = deviations.inputs
    if not x.shape == squares.shape != center.shape:
        return None
    negated = builder.emit(_SUB, center, x)
    return builder.emit(op, builder.emit(_MUL, negated, negated))


def _keep_column(builder: Builder, op: Elementwise | Cast, *inputs: Value) -> Value | None:
    """Works on the statistics of rows while they are a column, so that the norm is one kernel."""
    large = [x for x in inputs if x.tensor.size != 1]
    if len(large) != 1 or not isinstance(view := large[0].op, Reshape):
        return None
    [column] = large[0].inputs
    if column.rank != large[0].rank or not column.shape[-1] == 1 != view.shape[-1]:
        return None
    return builder.emit(view, builder.emit(op, *(column if x in large else x for x in inputs)))


STATISTICS: tuple[Rule, ...] = ((Reduce, _own_deviations), (Elementwise | Cast, _keep_column))
