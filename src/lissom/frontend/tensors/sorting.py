"""Orders elements. NaN is larger than every number, and equal elements keep their order."""

from __future__ import annotations

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL
from lissom.compiler.ops import Sort
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.shaping import move_axis
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.tensors.tensor import Tensor


def argsort(x: Tensor, axis: int, *, descending: bool = False) -> Tensor:
    return positions_of_first(x, x.shape[x.axis(axis)], axis, descending=descending)


def positions_of_first(x: Tensor, count: Dim, axis: int, *, descending: bool) -> Tensor:
    """The first `count` positions of `argsort`, without sorting the rest."""
    tracer, length = x.tracer, x.shape[x.axis(axis)]
    count = checked_size(tracer, count)
    message = (
        f"an axis of size {{0}} has no {{1}} {'largest' if descending else 'smallest'} elements"
    )
    tracer.require(sym.at_least(length, count), message, length, count)
    keys = x.astype(np.dtype(np.uint8)) if x.dtype == BOOL else x
    return move_axis(move_axis(keys, axis, -1).apply(Sort(count, descending)), -1, axis)
