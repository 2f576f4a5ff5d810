"""Quantises large embedding tables to 8 bits. Few rows are read, so 4 bits would be no faster."""

from __future__ import annotations

import functools
import math
from collections import defaultdict

from lissom.compiler.graph.builder import Builder, Rule, scalar_of
from lissom.compiler.graph.ir import Module, Node, Value
from lissom.compiler.graph.structure import Constant, Data
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.narrow import bf16
from lissom.compiler.loop.scalar import F32, F64, I8, DType, Fn
from lissom.compiler.ops import (
    Broadcast,
    Cast,
    Concat,
    Conv,
    Elementwise,
    Gather,
    MatMul,
    Reduce,
    Reshape,
    Slice,
    Transpose,
)
from lissom.compiler.ops.encodings import BLOCK
from lissom.compiler.passes.fold import constant_data
from lissom.compiler.passes.quantization.blockwise import LARGE_MATRIX, can_quantize, quantize_int8

_MOVES = Broadcast | Concat | Gather | Reshape | Slice | Transpose
_NORM_FUNCTIONS = (Fn.ADD, Fn.SUB, Fn.NEG, Fn.MUL, Fn.DIV, Fn.SQRT, Fn.POW, Fn.SELECT)
"""The functions that residual connections and norms are made of."""


def embedding_rules(module: Module) -> tuple[Rule, ...]:
    users: dict[Value, list[Node]] = defaultdict(list)
    lookups: dict[Data, list[Value]] = defaultdict(list)
    for node in module.walk():
        for x in node.inputs:
            users[x].append(node)
        if isinstance(node.op, Gather) and isinstance(table := node.inputs[0].op, Constant):
            lookups[table.data].append(node.output)
    embeddings = {
        data for data, rows in lookups.items() if all(_feeds_weights(x, users) for x in rows)
    }
    return ((Gather, functools.partial(_lookup, embeddings)),)


def _feeds_weights(rows: Value, users: dict[Value, list[Node]]) -> bool:
    """Whether the rows only reach products that quantise them. Masks and ids must stay exact."""
    waiting, seen, found = [rows], {rows}, False
    while waiting:
        for node in users[waiting.pop()]:
            if isinstance(node.op, MatMul | Conv):
                found = found or constant_data(node.inputs[1]) is not None
            elif _only_tests_finiteness(node, users):
                continue
            elif not _tolerates_rounding(node):
                return False
            elif node.output not in seen:
                seen.add(node.output)
                waiting.append(node.output)
    return found


def _only_tests_finiteness(node: Node, users: dict[Value, list[Node]]) -> bool:
    """Whether it is the `abs(x) < inf` that `exact_mean` adds, which rounding cannot change."""
    return node.op == Elementwise(Fn.ABS) and all(
        user.op == Elementwise(Fn.LESS) and scalar_of(user.inputs[1]) == math.inf
        for user in users[node.output]
    )


def _tolerates_rounding(node: Node) -> bool:
    op = node.op
    if isinstance(op, Cast):
        return op.dtype in (F32, F64)  # a norm's mean may be summed in f64
    if isinstance(op, Reduce):
        return op.reducer is Fn.ADD
    return op.fn in _NORM_FUNCTIONS if isinstance(op, Elementwise) else isinstance(op, _MOVES)


def _lookup(
    embeddings: set[Data], builder: Builder, op: Gather, table: Value, indices: Value
) -> Value | None:
    if (op.axis, table.rank, table.dtype) != (0, 2, F32) or not isinstance(table.op, Constant):
        return None
    source, (count, width) = table.op.data, concrete(table.shape)
    is_large = count * width >= LARGE_MATRIX and width % BLOCK == 0
    if not (is_large and source in embeddings and can_quantize(table)):
        return None

    def looked_up(part: int, dtype: DType, last: int) -> Value:
        shape = (count, width // BLOCK, last)

        def compute() -> Array:
            return quantize_int8(source.read().reshape(-1, BLOCK, 1))[part].reshape(shape)

        data = Data(TensorType(dtype, shape), compute, (_lookup, part, source), depth=1)
        return builder.emit(Cast(F32), builder.emit(op, builder.emit(Constant(data)), indices))

    rows = builder.emit(Elementwise(Fn.MUL), looked_up(0, I8, BLOCK), looked_up(2, bf16(), 1))
    return builder.emit(Reshape((*indices.shape, width)), rows)
