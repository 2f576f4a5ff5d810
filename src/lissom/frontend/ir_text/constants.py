"""Reads numbers and constants."""

from __future__ import annotations

import ast
import base64
import math
import struct
from collections.abc import Mapping

import numpy as np

from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.types import Array, TensorType, Type, concrete, is_concrete
from lissom.compiler.loop.narrow import finite_range, is_float
from lissom.compiler.loop.scalar import BOOL, DType, dtype_name
from lissom.frontend.ir_text import syntax
from lissom.frontend.ir_text.sizes import SizeReader
from lissom.frontend.ir_text.syntax import LineError, unexpected

_NAMED_NUMBERS = {"inf": math.inf, "nan": math.copysign(math.nan, 1)}


def number(expr: ast.expr) -> float:
    """Reads a number. An integer stays an `int`, since a float cannot hold every int64."""
    if (integer := syntax.integer(expr)) is not None:
        return integer
    match expr:
        case ast.Constant(float(value) | bool(value)):
            return value
        case ast.Name(name) if name in _NAMED_NUMBERS:
            return _NAMED_NUMBERS[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -number(operand)
        case ast.Call(ast.Name("nan"), [ast.Constant(int(bits))], []) if bits < 2**64:
            result: float = struct.unpack("<d", struct.pack("<Q", bits))[0]
            if math.isnan(result):
                return result
    raise unexpected(expr, "a number")


def read_data(expr: ast.expr, stated: Type | None, named: Mapping[str, Data]) -> Data:
    """The name of a definition, or the elements in row-major order."""
    if isinstance(expr, ast.Name) and expr.id not in _NAMED_NUMBERS:
        return syntax.look_up(expr, named, "constant")
    dtype, shape = _fixed(stated, expr)
    elements = syntax.items(expr)
    if len(elements) != math.prod(shape):
        raise LineError(expr, f"{stated} has {math.prod(shape)} elements, not {len(elements)}")
    return _data(np.array([_element(x, dtype) for x in elements], dtype), shape, expr)


def read_definition(call: ast.Call) -> Data:
    """`data(f32[2, 3], 'base64')`."""
    if len(call.args) != 2 or call.keywords:
        raise LineError(call, "data takes a type and a string of base64")
    stated, payload = SizeReader({}).type(call.args[0]), call.args[1]
    dtype, shape = _fixed(stated, call)
    if isinstance(payload, ast.Constant) and payload.value is Ellipsis:
        raise LineError(payload, "the file was printed without its weights, so it cannot be read")
    try:
        raw = base64.b64decode(syntax.string(payload), validate=True)
    except ValueError as error:
        raise LineError(payload, f"the data is not base64: {error}") from None
    if len(raw) != (nbytes := math.prod(shape) * dtype.itemsize):
        raise LineError(payload, f"{stated} has {nbytes} bytes, but the data has {len(raw)}")
    # Kernels rely on a bool's byte being 0 or 1.
    if dtype == BOOL and raw.strip(b"\0\1"):
        raise LineError(payload, "each byte of bool data must be 0 or 1")
    return _data(np.frombuffer(raw, dtype), shape, call)


def _fixed(stated: Type | None, at: ast.expr) -> tuple[DType, tuple[int, ...]]:
    if not isinstance(stated, TensorType) or not is_concrete(stated.shape):
        raise LineError(at, "a constant must state a tensor type of fixed shape, such as `f32[3]`")
    return stated.dtype, concrete(stated.shape)


def _data(elements: Array, shape: tuple[int, ...], at: ast.expr) -> Data:
    try:
        return Data.of(elements.reshape(shape))
    except ValueError:  # It is empty, but NumPy multiplies the other axes.
        raise LineError(at, f"the shape {list(shape)} is too large for a constant") from None


def _element(expr: ast.expr, dtype: DType) -> float:
    value = number(expr)
    if is_float(dtype):
        with np.errstate(over="ignore"):
            fits = bool(np.isfinite(dtype.type(float(value)))) == math.isfinite(value)
    else:
        low, high = finite_range(dtype)
        fits = isinstance(value, int) and low <= value <= high
    if not fits:
        raise LineError(expr, f"{dtype_name(dtype)} cannot hold {value}")
    return value
