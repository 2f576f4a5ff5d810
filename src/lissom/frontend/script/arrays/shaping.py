"""Functions that rearrange, join, split and select elements."""

from __future__ import annotations

import itertools

import numpy as np

from lissom import ops
from lissom.compiler import sym
from lissom.compiler.sym import MAX_SIZE, Dim
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.script.arrays.arguments import (
    along,
    axes_of,
    axes_or_all,
    dim_of,
    dims_of,
    fixed,
    index_tensor,
    promoted_arrays,
    tensor,
)
from lissom.frontend.script.arrays.tables import Implementation, implements
from lissom.frontend.script.types import ListLiteral
from lissom.frontend.script.values import Value, describe
from lissom.frontend.tensors import Tensor, Tracer, indexing, shaping
from lissom.frontend.tensors.broadcasting import with_rank
from lissom.frontend.tensors.sizes import checked_size, clamp_index, size_scalar

_MAX_PARTS = 1024


@implements(ops.reshape)
def _reshape(tracer: Tracer, a: Value, /, shape: Value) -> Tensor:
    return shaping.reshape(tensor(tracer, a), dims_of(tracer, shape))


@implements(method="reshape")
def _reshape_method(tracer: Tracer, a: Value, size: Value, /, *sizes: Value) -> Tensor:
    return _reshape(tracer, a, (size, *sizes) if sizes else size)


@implements(ops.ravel, method="ravel")
@implements(method="flatten")
def _ravel(tracer: Tracer, a: Value) -> Tensor:
    return along(tracer, a, None)[0]


@implements(ops.transpose)
def _transpose(tracer: Tracer, a: Value, axes: Value = None) -> Tensor:
    x = tensor(tracer, a)
    return shaping.transpose(x, range(x.rank)[::-1] if axes is None else axes_of(axes))


@implements(method="transpose")
def _transpose_method(tracer: Tracer, a: Value, /, *axes: Value) -> Tensor:
    return _transpose(tracer, a, axes[0] if len(axes) == 1 else axes or None)


@implements(ops.swapaxes, method="swapaxes")
def _swap_axes(tracer: Tracer, a: Value, axis1: Value, axis2: Value) -> Tensor:
    x = tensor(tracer, a)
    first, second = map(x.axis, axes_of((axis1, axis2)))
    return shaping.transpose(x, [{first: second, second: first}.get(i, i) for i in range(x.rank)])


@implements(ops.moveaxis)
def _move_axis(tracer: Tracer, a: Value, source: Value, destination: Value) -> Tensor:
    return shaping.move_axis(tensor(tracer, a), *axes_of((source, destination)))


@implements(ops.expand_dims)
def _expand_dims(tracer: Tracer, a: Value, axis: Value) -> Tensor:
    return shaping.unsqueeze(tensor(tracer, a), axes_of(axis))


@implements(ops.squeeze, method="squeeze")
def _squeeze(tracer: Tracer, a: Value, axis: Value = None) -> Tensor:
    x = tensor(tracer, a)
    if axis is not None:
        return shaping.squeeze(x, axes_of(axis))
    if not all(isinstance(sym.equal(size, 1), int) for size in x.shape):
        raise CompileError(f"which sizes of {x.type} are 1 is not known: give squeeze an axis")
    return shaping.view(x, [size for size in x.shape if size != 1])


@implements(ops.broadcast_to)
def _broadcast_to(tracer: Tracer, array: Value, shape: Value) -> Tensor:
    sizes = tuple(checked_size(tracer, dim) for dim in dims_of(tracer, shape))
    return shaping.broadcast_to(tensor(tracer, array), sizes)


@implements(ops.tile)
def _tile(tracer: Tracer, A: Value, reps: Value) -> Tensor:  # noqa: N803
    x, counts = tensor(tracer, A), tuple(dims_of(tracer, reps))
    rank = max(x.rank, len(counts))
    return shaping.tile(shaping.view(x, with_rank(x.shape, rank)), with_rank(counts, rank))


@implements(ops.flip)
def _flip(tracer: Tracer, m: Value, axis: Value = None) -> Tensor:
    x = tensor(tracer, m)
    for flipped in shaping.distinct_axes(axes_or_all(x, axis), x.rank):
        x = indexing.slice_axis(x, flipped, -1, -MAX_SIZE - 1, -1, as_python=True)
    return x


def _array_list(tracer: Tracer, arrays: Value) -> list[Tensor]:
    if not isinstance(arrays, tuple) or not arrays:
        raise CompileError(f"expected tensors written out as in [a, b], not {describe(arrays)}")
    return promoted_arrays(tracer, *arrays)


@implements(ops.concatenate)
def _concatenate(tracer: Tracer, arrays: Value, /, axis: Value = 0) -> Tensor:
    pieces, axes = zip(*(along(tracer, x, axis) for x in _array_list(tracer, arrays)), strict=True)
    return shaping.concat(pieces, axes[0])


@implements(ops.stack)
def _stack(tracer: Tracer, arrays: Value, axis: Value = 0) -> Tensor:
    return shaping.stack(_array_list(tracer, arrays), fixed(axis, "the axis"))


@implements(ops.split)
def _split(tracer: Tracer, ary: Value, indices_or_sections: Value, axis: Value = 0) -> Value:
    x, cut = along(tracer, ary, fixed(axis, "the axis"))
    if isinstance(indices_or_sections, tuple | np.ndarray):
        edges = [0, *dims_of(tracer, indices_or_sections), MAX_SIZE + 1]
        return ListLiteral(indexing.slice_axis(x, cut, *span) for span in itertools.pairwise(edges))
    count = fixed(indices_or_sections, "the number of parts")
    if not 0 < count <= _MAX_PARTS:
        raise CompileError(f"the number of parts must be from 1 to {_MAX_PARTS}, not {count}")
    return ListLiteral(indexing.split_evenly(x, cut, count))


@implements(ops.pad)
def _pad(
    tracer: Tracer,
    array: Value,
    pad_width: Value,
    mode: Value = "constant",
    *,
    constant_values: Value = 0,
) -> Tensor:
    x = tensor(tracer, array)
    fill = tensor(tracer, constant_values, x.dtype)
    if not isinstance(mode, str) or mode != "constant" or fill.rank:
        raise UnsupportedError("pad supports only the mode 'constant', with one value")
    amounts = _pad_widths(tracer, pad_width, x.rank)
    return indexing.pad(x, [pair[0] for pair in amounts], [pair[-1] for pair in amounts], fill)


def _pad_widths(tracer: Tracer, widths: Value, rank: int) -> list[list[Dim]]:
    """For each axis, the padding before and after it, or one amount for both."""
    is_nested = isinstance(widths, tuple) and all(isinstance(pair, tuple) for pair in widths)
    pairs = [dims_of(tracer, pair) for pair in (widths if is_nested else [widths])]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise CompileError(f"pad_width must be a number, a pair, or {rank} pairs")
    for amount in itertools.chain(*pairs):
        tracer.require(sym.at_least(clamp_index(amount), 0), "cannot pad by {0} elements", amount)
    return pairs * rank if len(pairs) == 1 else pairs


@implements(ops.take, method="take")
def _take(tracer: Tracer, a: Value, indices: Value, axis: Value = None) -> Tensor:
    x, indexed = along(tracer, a, axis)
    return indexing.take(x, index_tensor(tracer, indices), indexed)


@implements(ops.take_along_axis)
def _take_along_axis(tracer: Tracer, arr: Value, indices: Value, axis: Value = -1) -> Tensor:
    (x, indexed), positions = along(tracer, arr, axis), index_tensor(tracer, indices)
    if positions.rank != x.rank:
        raise CompileError(f"the indices {positions.type} differ in rank from {x.type}")
    shape = list(map(sym.broadcast, x.shape, positions.shape))
    x, positions = (
        shaping.broadcast_to(y, (*shape[:indexed], y.shape[indexed], *shape[indexed + 1 :]))
        for y in (x, positions)
    )
    return indexing.take_along_axis(x, positions, indexed)


def _triangle(*, upper: bool) -> Implementation:
    def keep(tracer: Tracer, m: Value, k: Value = 0) -> Tensor:
        x = tensor(tracer, m)
        if x.rank == 1:
            x = shaping.broadcast_to(x, x.shape * 2)
        return indexing.triangle(x, size_scalar(tracer, dim_of(tracer, k)), upper=upper)

    return keep


implements(ops.tril)(_triangle(upper=False))
implements(ops.triu)(_triangle(upper=True))
