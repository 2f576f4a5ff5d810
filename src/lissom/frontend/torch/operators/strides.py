"""Operators that see how PyTorch lays a tensor out in memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch._prims_common import compute_required_storage_length

from lissom.compiler import sym
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import I64
from lissom.compiler.sym import Dim
from lissom.errors import UnsupportedError
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.creation import positions
from lissom.frontend.tensors.indexing import pad, take
from lissom.frontend.tensors.shaping import ravel, transpose, view
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.tensors.tensor import constant
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.dtypes import as_array
from lissom.frontend.torch.registry import converts
from lissom.frontend.torch.releases import size_hint

_TYPICAL_SIZE = 1009
_NOT_DENSE = "the layout of a slice or a broadcast tensor is not supported"
_OUTSIDE = "reading memory between or beyond a tensor's elements is not supported"


def memory_order(example: torch.Tensor) -> list[int]:
    """The axes from the outermost to the innermost."""
    if example.layout != torch.strided:
        return list(range(example.ndim))
    strides = [_hint(stride) for stride in example.stride()]
    return sorted(range(example.ndim), key=lambda axis: -strides[axis])


def _hint(size: int | torch.SymInt) -> int:
    return int(size_hint(size, fallback=_TYPICAL_SIZE))


def at_traced_sizes(example: torch.Tensor, device: str = "meta") -> torch.Tensor:
    """An empty tensor without symbols, whose layout can be examined without adding guards."""
    layout = ([*map(_hint, sizes)] for sizes in (example.shape, example.stride()))
    return torch.empty_strided(*layout, dtype=example.dtype, device=device)


def is_dense(example: torch.Tensor) -> bool:
    """Whether the elements fill the front of their memory, each in a place of its own."""
    shape, step = [*map(_hint, example.shape)], 1
    if example.layout != torch.strided or 0 in shape:
        return True
    for axis in reversed(memory_order(example)):
        if shape[axis] != 1 and _hint(example.stride(axis)) != step:
            return False
        step *= shape[axis]
    return _hint(example.storage_offset()) == 0


def _dense_order(call: Call) -> list[int]:
    if not is_dense(call.example()):
        raise UnsupportedError(_NOT_DENSE)
    return memory_order(call.example())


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
    if not is_dense(call.example()):
        elements = _places_among_gaps(call.example(), sizes, strides, offset)
        return take(ravel(x), constant(call.tracer, elements), 0)
    order = memory_order(call.example())
    offset = 0 if offset is None else offset
    if (tuple(sizes), offset) == (x.shape, 0) and all(
        size == 1 or a == b for size, a, b in zip(sizes, strides, _strides(x, order), strict=True)
    ):
        return x
    last = offset + sym.total((n - 1) * step for n, step in zip(sizes, strides, strict=True))
    if sym.at_least(last, x.type.size) == 1 and 0 not in sizes:
        raise UnsupportedError(_OUTSIDE)
    places = call.full(sizes, offset, I64)
    for axis, stride in enumerate(strides):
        places = places + positions(places, axis) * call.tensor(stride, I64)
    return take(view(transpose(x, order), [x.type.size]), places, 0)


def _places_among_gaps(
    example: torch.Tensor, sizes: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None
) -> Array:
    """Which element of `example` each one of a strided view is. None may lie in a gap."""
    own = example.shape, example.stride(), example.storage_offset()
    other = sizes, strides, own[2] if offset is None else offset
    if not all(isinstance(n, int) for a, b, c in (own, other) for n in (*a, *b, c)):
        raise UnsupportedError(_NOT_DENSE)
    length = max(compute_required_storage_length(*layout) for layout in (own, other))
    memory = torch.full([length], -1, device="cpu")
    as_array(memory.as_strided(*own)).flat[:] = np.arange(example.numel())
    places = as_array(memory.as_strided(*other).contiguous())
    if (places < 0).any():
        raise UnsupportedError(_OUTSIDE)
    return places


converts("prims::copy_strided")(lambda call, x, strides: x)


@converts("resize")
def _resize(call: Call, x: Tensor, sizes: Sequence[Dim]) -> Tensor:
    shape = [checked_size(call.tracer, size) for size in sizes]
    memory = view(transpose(x, _dense_order(call)), [x.type.size])
    return view(pad(memory, [0], [sym.product(shape) - x.type.size], x.scalar(0)), shape)
