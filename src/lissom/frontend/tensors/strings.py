"""Tensors of strings. They have a dtype of their own while a model is traced, and then int32."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from lissom.compiler.graph.control import CallExtern
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.narrow import is_float, wide_dtype
from lissom.compiler.loop.scalar import BOOL, F64, I32, I64, STRING, DType
from lissom.compiler.sym import Expr, Symbol
from lissom.frontend.tensors.glue import number_of
from lissom.frontend.tensors.tensor import Tensor, constant
from lissom.frontend.tensors.tracer import Tracer


def string_constant(tracer: Tracer, strings: Iterable[str]) -> Tensor:
    """A vector."""
    return constant(tracer, tracer.glue.intern(strings))


def call_extern(
    name: str,
    inputs: Sequence[Tensor],
    results: Sequence[tuple[DType, Sequence[Expr | int | None]]],
    **arguments: object,
) -> list[Tensor]:
    """Calls a function of `lissom.runtime.text.functions`. A size of None is found by running."""
    tracer = inputs[0].tracer
    fresh: list[Symbol] = []

    def found() -> Symbol:
        fresh.append(Symbol(tracer.fresh_name()))
        return fresh[-1]

    types = tuple(
        TensorType(dtype, tuple(found() if size is None else size for size in shape))
        for dtype, shape in results
    )
    op = CallExtern(
        types, tuple(fresh), function=number_of((name, arguments), tracer.glue.functions)
    )
    return [Tensor(tracer, x) for x in tracer.builder.emit_node(op, [x.value for x in inputs])]


def extern_source(x: Tensor, name: str) -> tuple[Tensor, dict[str, object]] | None:
    """If the extern function `name` made `x`, its first input and its arguments."""
    if not isinstance(x.value.op, CallExtern):
        return None
    called, arguments = x.tracer.glue.functions[x.value.op.function]
    return (Tensor(x.tracer, x.value.inputs[0]), arguments) if called == name else None


def formatted(x: Tensor, *, fixed_point: bool = False) -> Tensor:
    """Numbers as strings. A float gets eight digits, or in `fixed_point` six after the point."""
    numbers = x.astype(I32) if x.dtype == BOOL else x.widened()
    return call_extern("format", [numbers], [(STRING, x.shape)], fixed_point=fixed_point)[0]


def parsed(x: Tensor, dtype: DType) -> Tensor:
    """Strings as numbers of 64 bits, of the kind of `dtype`."""
    wide = F64 if is_float(dtype) else I64 if wide_dtype(dtype).kind == "i" else np.dtype(np.uint64)
    return call_extern("parse", [x], [(wide, x.shape)], dtype=wide.name)[0]
