"""Reorders a product's weights, so that no transpose has to reorder the columns of its result.

What remains of a pixel shuffle then moves whole runs of channels, in the product's epilogue.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.structure import Constant
from lissom.compiler.ops import Conv, Elementwise, MatMul, Reshape, Transpose
from lissom.compiler.passes.fuse.uses import Uses

_MAX_VALUES = 24


def column_shuffles(block: Block) -> Iterator[Node]:
    """The transposes that reorder a product's columns, and are all that needs them."""
    uses = Uses(block)
    for node in block.nodes:
        if isinstance(node.op, Transpose) and (values := _reordered(node.op, *node.inputs)):
            inside = {node, *(x.node for x in values)}
            if all(x not in uses.results and inside.issuperset(uses.users[x]) for x in values):
                yield node


def _first_column_axis(op: Transpose, x: Value) -> int | None:
    """If `x` splits the columns into axes, and `op` makes an outer one of those the last."""
    if not isinstance(x.op, Reshape) or not x.inputs[0].rank:
        return None
    columns = x.inputs[0].shape[-1]
    axes = range(min(op.axes[-1], x.rank - 2) + 1) if op.axes[-1] != x.rank - 1 else ()
    return next((axis for axis in axes if sym.product(x.shape[axis:]) == columns != 1), None)


def _reordered(op: Transpose, x: Value) -> list[Value]:
    """The values from `x` back to the products, if pointwise operators alone lie between."""
    if _first_column_axis(op, x) is None:
        return []
    values = [x, *x.inputs]
    for value in itertools.islice(values, 1, None):
        if len(values) > _MAX_VALUES:
            return []
        if isinstance(value.op, Elementwise):
            wide = (y for y in value.inputs if y.shape[-1] != 1 and not isinstance(y.op, Constant))
            values += [y for y in dict.fromkeys(wide) if y not in values]
        elif not _is_product(value):
            return []
    return values


def _is_product(x: Value) -> bool:
    is_dense = isinstance(x.op, MatMul) or (isinstance(x.op, Conv) and x.op.groups == 1)
    return is_dense and isinstance(x.inputs[1].op, Constant)


def _transpose(builder: Builder, op: Transpose, x: Value) -> Value | None:
    if not _reordered(op, x):
        return None
    first = _first_column_axis(op, x)
    assert first is not None
    within = Transpose((*range(first), *(axis for axis in op.axes if axis >= first)))

    @functools.cache
    def reorder(y: Value) -> Value:
        if y.shape[-1] == 1:
            return y
        if isinstance(y.op, Constant):
            leading = (sym.product(y.shape[:-1]),)
            split = builder.emit(Reshape((*leading, *x.shape[first:])), y)
            order = Transpose((0, *(axis - first + 1 for axis in within.axes[first:])))
            return builder.emit(Reshape(y.shape), builder.emit(order, split))
        assert y.op is not None
        if isinstance(y.op, Elementwise):
            return builder.emit(y.op, *map(reorder, y.inputs))
        return builder.emit(y.op, y.inputs[0], reorder(y.inputs[1]))

    shuffled = builder.emit(Reshape(within.permute(x.shape)), reorder(*x.inputs))
    return builder.emit(Transpose(tuple(map(within.axes.index, op.axes))), shuffled)


COLUMN_ORDER: tuple[Rule, ...] = ((Transpose, _transpose),)
