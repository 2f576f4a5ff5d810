"""Binary search, for all values at once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import I64
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.arithmetic import equal, minimum, where
from lissom.frontend.tensors.control import scan
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import take, take_along_axis
from lissom.frontend.tensors.shaping import view
from lissom.frontend.tensors.sizes import size_scalar
from lissom.frontend.tensors.tables import doublings_to_reach, power_of_two
from lissom.frontend.tensors.tensor import Tensor, constant


def first_reaching(ordered: Tensor, goals: Tensor, *, strictly: bool) -> Tensor:
    """Where each row of `ordered`, which is not empty, first reaches each of its row of `goals`.

    A goal that it never reaches gets the last position.
    """
    tracer, length = ordered.tracer, ordered.shape[1]
    last = size_scalar(tracer, length - 1)

    def bisect(level: Dim, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        [passed] = states
        further = minimum(passed + power_of_two(tracer, level), last)
        before = take_along_axis(ordered, further - 1, 1)
        return [where(before <= goals if strictly else before < goals, further, passed)], []

    start = full(goals.shape, constant(tracer, 0, I64))
    return scan(tracer, doublings_to_reach(tracer, length), [start], bisect, reverse=True)[0][0]


def position_among(keys: Array, x: Tensor) -> Tensor:
    """The last position of each element of `x` in the vector `keys`, or else their count."""
    if not keys.size:
        return full(x.shape, constant(x.tracer, 0, I64))
    distinct, from_end = np.unique(keys[::-1], return_index=True)
    ordered, goals = constant(x.tracer, distinct, x.dtype), view(x, (1, x.type.size))
    found = first_reaching(view(ordered, (1, distinct.size)), goals, strictly=False)
    position = take(constant(x.tracer, keys.size - 1 - from_end, I64), found, 0)
    return view(where(equal(take(ordered, found, 0), goals), position, keys.size), x.shape)
