"""How far a stage's loads move through memory for a step along one of its axes."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.stage import Axis, Stage
from lissom.compiler.sym import Dim

SHORT_STRIDE = 4
"""Up to this, whole vectors are loaded and shuffled. Beyond it, each element is a load."""


def strides(stage: Stage, axis: Axis) -> list[Dim | None]:
    """For each load, in elements. None where the steps are uneven."""
    addresses = (sym.flatten(x.index, x.buffer.shape) for x in scalar.loads(stage.value))
    return [(sym.linear(address, axis.symbol) or (None,))[0] for address in addresses]


def count_gathers(stage: Stage, axis: Axis) -> int:
    """How many loads a vector along `axis` would have to make element by element."""
    return sum(
        stride is None or max(map(abs, sym.bounds(stride))) > SHORT_STRIDE
        for stride in strides(stage, axis)
    )
