"""Operators that give a tensor's elements another shape, or tell its sizes."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from lissom.compiler import sym
from lissom.compiler.sym import Dim
from lissom.frontend.tensors import Tensor, indexing, shaping
from lissom.frontend.tensors.creation import positions
from lissom.frontend.tensors.shaping import broadcast_to, move_axis, ravel, reshape, transpose, view
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.operators.indexing import at_least_vector
from lissom.frontend.torch.registry import converts, converts_directly, operator_name

_IGNORING_RANK = ("item", "max", "mean", "min", "reshape", "sum", "view")


def _swap(x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    if x.rank == 0:
        return x
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return transpose(x, order)


def _flatten(x: Tensor, first: int, last: int) -> Tensor:
    x = at_least_vector(x)
    first, end = x.axis(first), x.axis(last) + 1
    return view(x, (*x.shape[:first], sym.product(x.shape[first:end]), *x.shape[end:]))


def _unflatten(x: Tensor, axis: int, sizes: Sequence[Dim]) -> Tensor:
    axis = x.axis(axis)
    parts = reshape(positions(x, axis), sizes).shape
    return view(x, (*x.shape[:axis], *parts, *x.shape[axis + 1 :]))


def _expand(x: Tensor, sizes: Sequence[Dim], implicit: bool = False) -> Tensor:
    old = (*[1] * (len(sizes) - x.rank), *x.shape)
    pairs = zip(old, sizes, strict=True)
    return broadcast_to(x, tuple(a if b == -1 else checked_size(x.tracer, b) for a, b in pairs))


def _repeat(x: Tensor, counts: Sequence[Dim]) -> Tensor:
    rank = max(x.rank, len(counts))
    x = view(x, (*[1] * (rank - x.rank), *x.shape))
    return shaping.tile(x, (*[1] * (rank - len(counts)), *counts))


def _flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes if x.rank else ():
        x = indexing.flip(x, axis)
    return x


def _roll(x: Tensor, shifts: Sequence[Dim], axes: Sequence[int]) -> Tensor:
    if not axes:
        return view(_roll(ravel(x), shifts, [0]), x.shape)
    for shift, axis in zip(shifts, axes if x.rank else (), strict=False):
        length = x.shape[axis]
        count = checked_size(x.tracer, sym.mod(shift, sym.maximum(length, 1)))
        x = view(
            shaping.concat(indexing.split(x, axis, [length - count, count])[::-1], axis), x.shape
        )
    return x


converts_directly(
    {
        "alias clone contiguous detach detach_ lift_fresh lift_fresh_copy": lambda x: x,
        "view view_copy reshape _unsafe_view": reshape,
        "view_as reshape_as": lambda x, other: reshape(x, other.shape),
        "expand": _expand,
        "expand_as": lambda x, other: broadcast_to(x, other.shape),
        "flatten.using_ints": _flatten,
        "unflatten.int": _unflatten,
        "unsqueeze": lambda x, axis: shaping.unsqueeze(x, [axis]),
        "permute permute_copy": transpose,
        "t transpose.int swapaxes": _swap,
        "mT": lambda x: _swap(x, -2, -1),
        "numpy_T": lambda x: transpose(x, range(x.rank)[::-1]),
        "movedim.int": lambda x, old, new: move_axis(x, old, new) if x.rank else x,
        "repeat tile": _repeat,
        "flip": _flip,
        "roll": _roll,
        "split_with_sizes": lambda x, sizes, axis: indexing.split(x, axis, sizes),
        "sym_size.int": lambda x, axis: x.shape[axis],
        "sym_numel": lambda x: x.type.size,
    }
)


@converts("squeeze squeeze.dim squeeze.dims")
def _squeeze(call: Call, x: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    """The rank is that of the traced program, so a dynamic size of 1 is refused if it matters."""
    named = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    traced = call.example().shape
    removed = [axis for axis in named if x.rank and str(traced[axis]) == "1"]
    if x.rank and not all(map(_ignores_rank, call.node.users)):
        for axis in (axis for axis in named if axis not in removed):
            message = (
                f"axis {axis} has size 1, but the program was exported with that axis kept: "
                "squeeze only axes of a fixed size, or export the program for this size"
            )
            x.tracer.require(1 - sym.equal(x.shape[axis], 1), message)
    return shaping.squeeze(x, removed)


def _ignores_rank(user: torch.fx.Node) -> bool:
    if operator_name(user.target) not in _IGNORING_RANK:
        return False
    # Sizes that repeat the operand's shape may have been read from it, as in `x.view(x.shape)`.
    sizes = torch.fx.node.map_arg(user.args[-1], lambda node: node.meta["val"])
    shape = user.args[0].meta["val"].shape
    return not isinstance(sizes, list | tuple) or [*map(str, sizes)] != [*map(str, shape)]


@converts("cat concat concatenate")
def _cat(call: Call, tensors: Sequence[Tensor], axis: int) -> Tensor:
    # An empty vector may be joined to anything.
    filled = [call.tensor(x) for x in tensors if x.shape != (0,)]
    return shaping.concat(filled, axis) if filled else tensors[0]


@converts("stack")
def _stack(call: Call, tensors: Sequence[Tensor], axis: int) -> Tensor:
    return shaping.stack([*map(call.tensor, tensors)], axis)


@converts("unbind.int unbind_copy.int")
def _unbind(call: Call, x: Tensor, axis: int) -> list[Tensor]:
    return [shaping.squeeze(row, [axis]) for row in _split(call, x, 1, axis)]


@converts("split.Tensor")
def _split(call: Call, x: Tensor, size: Dim, axis: int) -> list[Tensor]:
    count, length = len(call.node.meta["val"]), x.shape[axis]
    if count == 0:
        x.tracer.require_equal(length, 0, "an axis of size {0} was empty when it was traced")
        return []
    last = length - size * (count - 1)
    fits = sym.at_least(size, last) * sym.at_least(last, min(count - 1, 1))
    x.tracer.require(
        fits, f"an axis of size {{0}} does not give {count} parts of {{1}}", length, size
    )
    return indexing.split(x, axis, [*[size] * (count - 1), last])


@converts("chunk")
def _chunk(call: Call, x: Tensor, count: int, axis: int) -> list[Tensor]:
    if x.shape[axis] == 0:
        return [x] * count
    return _split(call, x, sym.ceildiv(x.shape[axis], count), axis)
