"""The functions and methods that compiled code can call.

Each entry takes the tracer and then the caller's arguments, under NumPy's names for them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from lissom import ops
from lissom.frontend.script.arrays.precision import with_float64
from lissom.frontend.script.values import Value

Implementation = Callable[..., Value]
F = TypeVar("F", bound=Implementation)

FUNCTIONS: dict[object, Implementation] = {}
"""Keyed by the Python object that the user's code calls."""
METHODS: dict[str, Implementation] = {}
"""The methods of numeric values, by name. The receiver comes after the tracer."""

_ILL_CONDITIONED = {
    # A rounding error in an operand can carry the result over a step,
    *(ops.floor, ops.ceil, ops.round, "round", ops.trunc, ops.sign),
    *(ops.floor_divide, ops.remainder),
    # or be all that is left when terms cancel,
    *(ops.add, ops.subtract, ops.sum, "sum", ops.mean, "mean", ops.var, "var", ops.std, "std"),
    # or grow with the size of an operand.
    *(ops.exp, ops.log, ops.sin, ops.cos, ops.power, ops.prod, "prod"),
}
_ALWAYS_F32 = {
    # These make f32 of Python's numbers when they run as Python, too.
    *(ops.array, ops.asarray, ops.full, ops.zeros, ops.ones, ops.arange),
    # A model's layers must never be computed a second time in float64.
    *(ops.matmul, ops.dot, "dot", ops.softmax, ops.log_softmax, ops.layer_norm),
    *(ops.relu, ops.sigmoid, ops.gelu, ops.erf),
    *(ops.fft, ops.ifft, ops.rfft, ops.irfft),
}


def implements(*functions: object, method: str | None = None) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        FUNCTIONS.update({key: _with_precision(key, implementation) for key in functions})
        if method is not None:
            METHODS[method] = _with_precision(method, implementation)
        return implementation

    return register


def _with_precision(key: object, function: Implementation) -> Implementation:
    if key in _ALWAYS_F32:
        return function
    return with_float64(function, is_ill_conditioned=key in _ILL_CONDITIONED)
