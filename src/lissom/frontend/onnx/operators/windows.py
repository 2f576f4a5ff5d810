"""Convolution and pooling."""

from __future__ import annotations

import dataclasses
import enum
import operator
from collections.abc import Callable, Sequence

from lissom.compiler import sym
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import Window
from lissom.compiler.sym import MAX_SIZE, Dim
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor, reductions, sampling, unpooling, windows
from lissom.frontend.tensors.arithmetic import power
from lissom.frontend.tensors.creation import full, iota, positions
from lissom.frontend.tensors.indexing import take
from lissom.frontend.tensors.scattering import put
from lissom.frontend.tensors.shaping import conform, ravel, transpose, view
from lissom.frontend.tensors.sizes import checked_size, size_scalar
from lissom.frontend.tensors.transposed_conv import conv_transpose, uncut_sizes


class _Padding(enum.Enum):
    NOTSET = enum.auto()
    VALID = enum.auto()
    SAME_UPPER = enum.auto()
    SAME_LOWER = enum.auto()


@converts("Conv")
def _conv(node: Node) -> Tensor:
    x, weights = node.input(0), node.input(1)
    window = window_of(node, _filter_taps(node))
    return windows.conv(x, weights, node.optional(2), window, node.integer("group"))


@converts("DeformConv")
def _deform_conv(node: Node) -> Tensor:
    x, weights = node.input(0), node.input(1)
    return sampling.deform_conv(
        x,
        weights,
        node.input(2),
        bias=node.optional(3),
        mask=node.optional(4),
        window=window_of(node, _filter_taps(node)),
        groups=node.integer("group"),
        offset_groups=node.integer("offset_group"),
    )


@converts("ConvTranspose")
def _conv_transpose(node: Node) -> Tensor:
    x, weights = node.input(0), node.input(1)
    window, count = _stated_window(node, _filter_taps(node)), x.rank - 2
    extra = _amounts(node, "output_padding", [0] * count, count, least=0)
    before, after = window.before, tuple(map(operator.sub, window.after, extra))
    if (wanted := _wanted_sizes(node, window)) is not None:
        cuts = list(map(operator.sub, uncut_sizes(x, window), wanted))
        odd_first = int(_padding(node) is not _Padding.SAME_UPPER)
        # A result that is larger than the natural one grows at its end.
        before = tuple(
            sym.floordiv(sym.maximum(cut + amount, 0) + odd_first, 2)
            for cut, amount in zip(cuts, extra, strict=True)
        )
        after = tuple(map(operator.sub, cuts, before))
    window = dataclasses.replace(window, before=before, after=after)
    return conv_transpose(x, weights, node.optional(2), window, node.integer("group"))


def _filter_taps(node: Node) -> tuple[int, ...]:
    x, weights = node.input(0), node.input(1)
    if weights.rank != x.rank:
        raise ShapeError(f"the input {x.type} and the weights {weights.type} differ in rank")
    return windows.filter_taps(weights)


def _wanted_sizes(node: Node, window: Window) -> Sequence[Dim] | None:
    """The spatial sizes of a transposed convolution, unless they follow from its padding."""
    x = node.input()
    if given := node.integers("output_shape"):
        # Some exporters include the batch and the channels.
        count = x.rank if len(given) == x.rank else x.rank - 2
        return _amounts(node, "output_shape", (), count, least=0)[2 - x.rank :]
    if not pads_to_same(node):
        return None
    return list(map(operator.mul, x.shape[2:], window.strides))


@converts("MaxPool")
def _max_pool(node: Node) -> list[Tensor]:
    x, window = node.input(), window_of(node)
    maxima = windows.pool(Fn.MAX, x, window, ceil_mode=_rounds_up(node))
    if not node.wants(1):
        return [maxima]
    pixels, spatial = unpooling.positions_of_maxima(x, maxima, window), x.shape[2:]
    area = sym.product(spatial)
    if node.flag("storage_order"):
        column_major = transpose(
            view(iota(node.tracer, area), spatial[::-1]), range(len(spatial))[::-1]
        )
        pixels = take(view(column_major, [area]), pixels, 0)
    planes = positions(maxima, 0) * size_scalar(node.tracer, x.shape[1]) + positions(maxima, 1)
    return [maxima, planes * size_scalar(node.tracer, area) + pixels]


@converts("MaxUnpool")
def _max_unpool(node: Node) -> Tensor:
    x, window = node.input(), _stated_window(node, ())
    axes = zip(uncut_sizes(x, window), window.before, window.after, strict=True)
    shape = (*x.shape[:2], *(size - before - after for size, before, after in axes))
    if node.optional(2) is not None:
        shape = node.sizes(2)
    zeros = full(shape, x.scalar(0))
    indices = conform(node.input(1), x.shape, "'I'")
    return view(put(ravel(zeros), indices, x, 0), zeros.shape)


@converts("Col2Im")
def _col2im(node: Node) -> Tensor:
    spatial = tuple(checked_size(node.tracer, size) for size in node.sizes(1))
    taps, count = tuple(map(int, node.fixed(2).flat)), len(spatial)
    if len(taps) != count or not all(0 < size <= MAX_SIZE for size in taps):
        raise ShapeError(f"'block_shape' must hold {count} positive sizes, not {list(taps)}")
    return unpooling.fold(node.input(), spatial, _stated_window(node, taps, count))


@converts("AveragePool")
def _average_pool(node: Node) -> Tensor:
    return windows.average_pool(
        node.input(),
        window_of(node),
        ceil_mode=_rounds_up(node),
        count_padding=node.flag("count_include_pad"),
    )


@converts("GlobalAveragePool")
def _global_average_pool(node: Node) -> Tensor:
    return reductions.mean(node.input(), _spatial_axes(node))


@converts("GlobalMaxPool")
def _global_max_pool(node: Node) -> Tensor:
    return reductions.reduce(Fn.MAX, node.input(), _spatial_axes(node))


@converts("LpPool")
def _lp_pool(node: Node) -> Tensor:
    window, ceil_mode = window_of(node), _rounds_up(node)
    return _lp_norm(node, lambda x: windows.pool(Fn.ADD, x, window, ceil_mode=ceil_mode))


@converts("GlobalLpPool")
def _global_lp_pool(node: Node) -> Tensor:
    return _lp_norm(node, lambda x: reductions.total(x, _spatial_axes(node)))


def _lp_norm(node: Node, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    x, order = node.input(), node.integer("p")
    if order < 1:
        raise CompileError(f"the attribute 'p' must be positive, not {order}")
    return power(add_up(power(abs(x), x.scalar(order))), x.scalar(1 / order))


def _spatial_axes(node: Node) -> range:
    x = node.input()
    if x.rank < 3:
        raise ShapeError(f"the input needs a batch, channels and a spatial axis, but is {x.type}")
    return range(2, x.rank)


def _padding(node: Node) -> _Padding:
    # Some exporters write the default as an empty string.
    return node.choice("auto_pad", {**_Padding.__members__, "": _Padding.NOTSET})


def _rounds_up(node: Node) -> bool:
    """With `auto_pad`, the specification gives the same sizes with and without `ceil_mode`."""
    return node.flag("ceil_mode") and _padding(node) is _Padding.NOTSET


def _stated_window(node: Node, taps: Sequence[int], count: int | None = None) -> Window:
    """The window over `count` axes, without the padding that `auto_pad` asks for."""
    count, padding = count or len(_spatial_axes(node)), _padding(node)
    pads = _amounts(node, "pads", [0] * 2 * count, 2 * count, least=0)
    if padding is not _Padding.NOTSET and any(pads):
        raise CompileError("the attributes 'pads' and 'auto_pad' exclude each other")
    return Window(
        taps=_amounts(node, "kernel_shape", taps, count),
        strides=_amounts(node, "strides", [1] * count, count),
        dilations=_amounts(node, "dilations", [1] * count, count),
        before=pads[:count],
        after=pads[count:],
    )


def pads_to_same(node: Node) -> bool:
    return _padding(node) not in (_Padding.NOTSET, _Padding.VALID)


def window_of(node: Node, taps: Sequence[int] = ()) -> Window:
    window, padding = _stated_window(node, taps), _padding(node)
    if not pads_to_same(node):
        return window
    spatial = node.input().shape[2:]
    return windows.padded_to_same(window, spatial, extra_first=padding is _Padding.SAME_LOWER)


def _amounts(
    node: Node, name: str, default: Sequence[int], count: int, least: int = 1
) -> tuple[int, ...]:
    amounts = tuple(node.integers(name) or default)
    if len(amounts) != count:
        raise ShapeError(f"'{name}' needs {count} elements for this input, not {list(amounts)}")
    if not all(least <= amount <= MAX_SIZE for amount in amounts):
        raise CompileError(f"'{name}' must hold sizes of at least {least}, not {list(amounts)}")
    return amounts
