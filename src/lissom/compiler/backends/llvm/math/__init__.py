"""Elementary functions, from operations that every target has as vector instructions.

None has a branch or a table, and all are within a few units in the last place.
"""

from __future__ import annotations

from collections.abc import Callable

from lissom.compiler.backends.llvm.math import double, exact, shared, single
from lissom.compiler.loop.scalar import F32, Fn, Scalar, call

_Expansion = Callable[..., Scalar]


def _by_dtype(of_f32: _Expansion, of_f64: _Expansion) -> _Expansion:
    return lambda *args: (of_f32 if args[0].dtype == F32 else of_f64)(*args)


def _pow(x: Scalar, y: Scalar) -> Scalar:
    if x.dtype.kind != "f":
        return exact.integer_power(x, y)
    return _by_dtype(single.power, double.power)(x, y)


_exp = _by_dtype(single.exp, double.exp)

EXPANSIONS: dict[Fn, _Expansion] = {
    Fn.EXP: _exp,
    Fn.EXPM1: shared.expm1,
    Fn.LOG: shared.log,
    Fn.LOG1P: shared.log1p,
    Fn.POW: _pow,
    Fn.FMOD: _by_dtype(exact.single_remainder, exact.double_remainder),
    Fn.TANH: _by_dtype(single.tanh, double.tanh),
    Fn.ERF: _by_dtype(single.erf, double.erf),
    Fn.SIGMOID: lambda x: call(Fn.DIV, 1.0, _exp(-x) + 1),
    Fn.SIN: _by_dtype(lambda x: single.sine(x, 0), lambda x: double.sine(x, 0)),
    Fn.COS: _by_dtype(lambda x: single.sine(x, 1), lambda x: double.sine(x, 1)),
}
