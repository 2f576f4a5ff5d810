"""For loops that double or halve a size which is known only at run time."""

from __future__ import annotations

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64
from lissom.compiler.sym import MAX_SIZE, Dim
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.reductions import total
from lissom.frontend.tensors.shaping import view
from lissom.frontend.tensors.sizes import checked_size, read_elements, size_scalar
from lissom.frontend.tensors.tensor import Tensor, constant
from lissom.frontend.tensors.tracer import Tracer

_POWERS = 2 ** np.arange(MAX_SIZE.bit_length() + 1, dtype=I64)


def doublings_to_reach(tracer: Tracer, size: Dim) -> Dim:
    """The least `n` for which `2**n` is at least `size`."""
    too_small = constant(tracer, _POWERS[:-1]) < size_scalar(tracer, size)
    [count] = read_elements(total(too_small.astype(I64), [0]))
    return sym.minimum(checked_size(tracer, count), len(_POWERS) - 1)


def power_of_two(tracer: Tracer, exponent: Dim) -> Tensor:
    """An int64 scalar. The exponent is at most what `doublings_to_reach` can give."""
    return view(narrow(constant(tracer, _POWERS), 0, exponent, 1), ())
