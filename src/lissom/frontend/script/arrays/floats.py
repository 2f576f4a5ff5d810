"""Python's float arithmetic, by kernels on float64 scalars. What raises in Python ends the run."""

from __future__ import annotations

import math
from collections.abc import Callable

from lissom.compiler.loop.scalar import F64
from lissom.frontend.script.arrays import integers, ufuncs
from lissom.frontend.script.values import Float, Int, Value, as_tensor, truth
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.arithmetic import equal

_MAX_SAFE_EXPONENT = 16
"""No 64-bit integer overflows a float when it is raised to this power."""


def apply(tracer: Tracer, function: Callable[..., Tensor], *operands: Value) -> Float:
    return Float(function(*(as_tensor(tracer, x, F64) for x in operands)))


def require_divisor(tracer: Tracer, divisor: Value) -> None:
    if isinstance(divisor, Float):
        is_zero = equal(as_tensor(tracer, divisor, F64), 0)
        tracer.require(1 - truth(tracer, is_zero), "division by zero")
    else:
        integer = divisor.dim if isinstance(divisor, Int) else int(divisor != 0)
        integers.require_divisor(tracer, integer)


def require_finite(tracer: Tracer, result: Float, *operands: Value, message: str) -> None:
    """Python raises where a function of finite numbers would give an infinity or NaN."""
    fails = ~(abs(result.scalar) < math.inf)
    for operand in operands:
        fails &= abs(as_tensor(tracer, operand, F64)) < math.inf
    tracer.require(1 - truth(tracer, fails), message)


def power(tracer: Tracer, base: Value, exponent: Value) -> Float:
    result = apply(tracer, ufuncs.power, base, exponent)
    message = "the power is too large for a float, or not a real number"
    is_constant = isinstance(exponent, int | float)
    if not (isinstance(base, Int) and is_constant and abs(exponent) <= _MAX_SAFE_EXPONENT):
        require_finite(tracer, result, base, exponent, message=message)
        return result
    # A scale such as `size ** -0.5` is checked in registers, which takes no kernel.
    if exponent < 0:
        require_divisor(tracer, base)
    if exponent % 1:
        tracer.require(1 - integers.less(base.dim, 0), message)
    return result
