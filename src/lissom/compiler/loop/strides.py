"""How far a stage's loads move through memory for a step along one of its axes."""

from __future__ import annotations

import math

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.stage import Axis, Stage
from lissom.compiler.sym import Apply, Dim, Operator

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


def period(load: scalar.Load, axis: Axis) -> int:
    """After how many steps along `axis` a load repeats its pattern.

    That is the least common multiple of the constants by which it divides that axis.
    """
    divisors = (
        atom.args[1]
        for index in load.index
        for atom in sym.atoms(index)
        if isinstance(atom, Apply) and atom.operator is Operator.FLOORDIV
        if atom.args[0] == axis.symbol
    )
    return math.lcm(*(divisor for divisor in divisors if isinstance(divisor, int)))
