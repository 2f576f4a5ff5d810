"""Binary search, for all values at once."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler.loop.scalar import I64
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.arithmetic import minimum, where
from lissom.frontend.tensors.control import scan
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import take_along_axis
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
