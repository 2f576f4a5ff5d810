"""NumPy's operators, indexing, methods and functions, over the values of a traced function."""

from collections.abc import Mapping

from lissom import ops

# Importing these fills the tables.
from lissom.frontend.script.arrays import (  # noqa: F401
    creation,
    elementwise,
    numbers,
    reductions,
    shaping,
    tables,
)
from lissom.frontend.script.arrays.attributes import attribute
from lissom.frontend.script.arrays.operators import binary, unary
from lissom.frontend.script.arrays.precision import with_float64
from lissom.frontend.script.arrays.subscripts import row, subscript

__all__ = ["FUNCTIONS", "METHODS", "attribute", "binary", "row", "subscript", "unary"]

_ROUNDING = {
    ops.floor,
    ops.ceil,
    ops.round,
    ops.trunc,
    ops.sign,
    ops.floor_divide,
    ops.remainder,
    "round",
}
_ALWAYS_NARROW = {
    # These make f32 of Python's numbers when they run as Python, too.
    *(ops.array, ops.asarray, ops.full, ops.zeros, ops.ones, ops.arange),
    # A model's layers must never be computed a second time in float64.
    *(ops.matmul, ops.dot, "dot", ops.softmax, ops.log_softmax, ops.layer_norm),
    *(ops.relu, ops.sigmoid, ops.gelu, ops.erf),
}


def _with_precision(key: object, function: tables.Implementation) -> tables.Implementation:
    return function if key in _ALWAYS_NARROW else with_float64(function, rounds=key in _ROUNDING)


FUNCTIONS: Mapping[object, tables.Implementation] = {
    key: _with_precision(key, function) for key, function in tables.FUNCTIONS.items()
}
METHODS: Mapping[str, tables.Implementation] = {
    name: _with_precision(name, method) for name, method in tables.METHODS.items()
}
