"""`x.shape` and the other attributes of a tensor."""

from __future__ import annotations

from collections.abc import Callable

from lissom.errors import CompileError
from lissom.frontend.script.arrays.arguments import has_shape, tensor
from lissom.frontend.script.arrays.precision import with_float64
from lissom.frontend.script.values import Value, describe, integer
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.shaping import move_axis, transpose

_ATTRIBUTES: dict[str, Callable[[Tensor], Value]] = {
    "shape": lambda x: tuple(map(integer, x.shape)),
    "ndim": lambda x: x.rank,
    "size": lambda x: integer(x.type.size),
    "T": lambda x: transpose(x, range(x.rank)[::-1]),
    "mT": lambda x: move_axis(x, -1, -2),
}


def attribute(tracer: Tracer, x: Value, name: str) -> Value:
    if name not in (*_ATTRIBUTES, "dtype") or not has_shape(x):
        raise CompileError(f"{describe(x)} has no attribute '{name}' in compiled code")
    if name == "dtype":
        return tensor(tracer, x).dtype
    return with_float64(lambda tracer, x: _ATTRIBUTES[name](tensor(tracer, x)))(tracer, x)
