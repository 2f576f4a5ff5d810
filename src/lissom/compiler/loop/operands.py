"""What an operand's index expressions say of its layout."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.stage import Operand
from lissom.compiler.sym import Dim, Shape


def varying_axes(x: Operand) -> tuple[bool, ...]:
    """For each axis, whether the elements along it may differ. A broadcast's do not."""
    index = any_index(x.shape)
    used = scalar.symbols(x[index])
    return tuple(position in used for position in index)


def stride_along(x: Operand, axis: int) -> Dim | None:
    """How far apart in memory the elements along `axis` are, if they are evenly spaced."""
    index = any_index(x.shape)
    position, reads = index[axis], scalar.loads(x[index])
    if not isinstance(position, sym.Symbol) or len(reads) != 1:
        return None
    return sym.stride(reads[0].index[0], position)


def any_index(shape: Shape) -> Shape:
    return tuple(0 if n == 1 else sym.index_symbol(f"axis{a}", n) for a, n in enumerate(shape))
