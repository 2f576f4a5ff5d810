"""Operators that see how PyTorch lays a tensor out in memory."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.creation import positions
from lissom.frontend.tensors.indexing import pad, take
from lissom.frontend.tensors.shaping import transpose, view
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.registry import converts

_TYPICAL_SIZE = 1009


def memory_order(example: torch.Tensor) -> list[int]:
    """The axes from the outermost to the innermost."""
    if example.layout != torch.strided:
        return list(range(example.ndim))
    strides = [_hint(stride) for stride in example.stride()]
    return sorted(range(example.ndim), key=lambda axis: -strides[axis])


def _hint(size: int | torch.SymInt) -> int:
    return int(optimization_hint(size, fallback=_TYPICAL_SIZE))


def _dense_order(call: Call) -> list[int]:
    example, step = call.example(), 1
    order = memory_order(example)
    is_dense = _hint(example.storage_offset()) == 0
    for axis in reversed(order):
        size = _hint(example.shape[axis])
        is_dense &= size == 1 or step == 0 or _hint(example.stride(axis)) == step
        step *= size
    if not is_dense:
        raise CompileError("the layout of a slice or a broadcast tensor is not supported")
    return order


def _strides(x: Tensor, order: Sequence[int]) -> list[Dim]:
    inner = [order[order.index(axis) + 1 :] for axis in range(x.rank)]
    return [sym.product(x.shape[axis] for axis in axes) for axes in inner]


@converts("sym_stride.int")
def _stride(call: Call, x: Tensor, axis: int) -> Dim:
    return _strides(x, _dense_order(call))[axis]


@converts("sym_storage_offset")
def _storage_offset(call: Call, x: Tensor) -> int:
    _dense_order(call)
    return 0


@converts("as_strided")
def _as_strided(
    call: Call, x: Tensor, sizes: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None
) -> Tensor:
    order = _dense_order(call)
    offset = 0 if offset is None else offset
    if (tuple(sizes), offset) == (x.shape, 0) and all(
        size == 1 or a == b for size, a, b in zip(sizes, strides, _strides(x, order), strict=True)
    ):
        return x
    places = call.full(sizes, offset, I64)
    for axis, stride in enumerate(strides):
        places = places + positions(places, axis) * call.tensor(stride, I64)
    return take(view(transpose(x, order), [x.type.size]), places, 0)


@converts("resize")
def _resize(call: Call, x: Tensor, sizes: Sequence[Dim]) -> Tensor:
    shape = [checked_size(call.tracer, size) for size in sizes]
    memory = view(transpose(x, _dense_order(call)), [x.type.size])
    return view(pad(memory, [0], [sym.product(shape) - x.type.size], x.scalar(0)), shape)
