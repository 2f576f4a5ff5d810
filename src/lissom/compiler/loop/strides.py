"""How far a stage's loads move through memory for a step along one of its axes."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.stage import Axis, Stage
from lissom.compiler.sym import Dim

SHORT_STRIDE = 4
"""Up to this stride, whole vectors are loaded and shuffled. Beyond it, a load is a gather."""


def strides(stage: Stage, axis: Axis) -> list[Dim | None]:
    """The stride of each load along `axis`, in elements. None where it is not constant."""
    addresses = (sym.flatten(x.index, x.buffer.shape) for x in scalar.loads(stage.value))
    return [sym.stride(address, axis.symbol) for address in addresses]


def count_gathers(stage: Stage, axis: Axis) -> int:
    """How many of the stage's loads would be gathers, if vectors ran along `axis`."""
    return sum(
        stride is None or max(map(abs, sym.bounds(stride))) > SHORT_STRIDE
        for stride in strides(stage, axis)
    )
