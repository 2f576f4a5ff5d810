"""`x.shape` and the other attributes of a tensor."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lissom.errors import CompileError
from lissom.frontend.script.arrays.arguments import tensor
from lissom.frontend.script.values import Value, describe, integer
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.shaping import move_axis, transpose

_ATTRIBUTES: dict[str, Callable[[Tensor], Value]] = {
    "shape": lambda x: tuple(map(integer, x.shape)),
    "ndim": lambda x: x.rank,
    "size": lambda x: integer(x.type.size),
    "dtype": lambda x: x.dtype,
    "T": lambda x: transpose(x, range(x.rank)[::-1]),
    "mT": lambda x: move_axis(x, -1, -2),
}


def attribute(tracer: Tracer, x: Value, name: str) -> Value:
    if name not in _ATTRIBUTES or not isinstance(x, Tensor | np.ndarray):
        raise CompileError(f"{describe(x)} has no attribute '{name}' in compiled code")
    return _ATTRIBUTES[name](tensor(tracer, x))
