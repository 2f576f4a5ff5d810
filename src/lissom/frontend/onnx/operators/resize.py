"""Resize, and Upsample, which it replaced."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lissom.compiler import sym
from lissom.compiler.graph.builder import scalar_of
from lissom.compiler.loop.scalar import BOOL, F32, F64, Fn
from lissom.compiler.ops import Concat
from lissom.compiler.sym import Dim
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor, resampling
from lissom.frontend.tensors.arithmetic import ceil, floor, where
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.resampling import ResizedAxis, whole_size
from lissom.frontend.tensors.shaping import conform, distinct_axes, view
from lissom.frontend.tensors.sizes import checked_size, require_true, size_as
from lissom.frontend.tensors.tensor import constant, elementwise

_COORDINATES: dict[str, resampling.Coordinates | None] = {
    "asymmetric": resampling.asymmetric,
    "half_pixel": resampling.half_pixel,
    "half_pixel_symmetric": resampling.half_pixel_symmetric,
    "pytorch_half_pixel": resampling.half_pixel_unless_single,
    "tf_half_pixel_for_nn": resampling.pixel_centers,
    "align_corners": resampling.align_corners,
    "tf_crop_and_resize": None,
}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda at: ceil(at - 0.5),
    "round_prefer_ceil": lambda at: floor(at + 0.5),
    "floor": floor,
    "ceil": ceil,
}
_POLICIES: dict[str, Callable[[Tensor, Tensor], Tensor] | None] = {
    "stretch": None,
    "not_larger": lambda a, b: a < b,
    "not_smaller": lambda a, b: a > b,
}


@converts("Upsample")
def _upsample(node: Node) -> Tensor:
    scales = node.optional(1) or constant(node.tracer, node.numbers("scales"), F32)
    return _resample(node, _by_scales(node.input(), range(node.input().rank), scales))


@converts("Resize")
def _resize(node: Node) -> Tensor:
    if node.version < 11:
        return _upsample(node)
    x = node.input()
    axes = distinct_axes(node.integers("axes") or range(x.rank), x.rank)
    scales, sizes = _given(node, 2), _given(node, 3)
    if (scales is None) == (sizes is None):
        raise CompileError("it needs exactly one of 'scales' and 'sizes'")
    if scales is None:
        return _resample(node, _by_sizes(node, axes))
    if _coordinates(node) is None:
        # Here the specification disagrees with its own reference and ONNX Runtime on the size.
        raise UnsupportedError(
            "tf_crop_and_resize is not supported with 'scales', only with 'sizes'"
        )
    return _resample(node, _by_scales(x, axes, scales))


def _given(node: Node, index: int) -> Tensor | None:
    """An empty tensor stands for an input that is left out."""
    x = node.optional(index)
    return None if x is None or x.type.size == 0 else x


def _coordinates(node: Node) -> resampling.Coordinates | None:
    return node.choice("coordinate_transformation_mode", _COORDINATES)


def _scalars(vector: Tensor, count: int, name: str) -> list[Tensor]:
    """The elements as float64. Exporters join constants to computed ones: those stay constant."""
    vector = conform(vector, [count], f"'{name}'")
    if isinstance(vector.value.op, Concat):
        pieces = [Tensor(vector.tracer, piece) for piece in vector.value.inputs]
        counts = [piece.shape[0] for piece in pieces if isinstance(piece.shape[0], int)]
        if len(counts) == len(pieces):
            return [x for pair in zip(pieces, counts, strict=True) for x in _scalars(*pair, name)]
    return [view(narrow(vector, 0, index, 1), ()).astype(F64) for index in range(count)]


def _by_scales(x: Tensor, axes: Sequence[int], scales: Tensor) -> dict[int, ResizedAxis]:
    resized = {}
    for axis, scale in zip(axes, _scalars(scales, len(axes), "scales"), strict=True):
        require_true(scale > 0, f"the scale of axis {axis} must be positive")
        length = x.shape[axis]
        size = resampling.exactly_scaled(x.tracer, length, scalar_of(scale.value))
        is_exact = size is not None
        if size is None:
            size = whole_size(resampling.as_in_float32(size_as(x.tracer, length) * scale))
        resized[axis] = ResizedAxis(length, size, scale, scale.scalar(1), is_exact)
    return resized


def _by_sizes(node: Node, axes: Sequence[int]) -> dict[int, ResizedAxis]:
    x, tracer = node.input(), node.tracer
    sizes = [checked_size(tracer, size) for size in node.sizes(3)]
    if len(sizes) != len(axes):
        raise ShapeError(f"'sizes' must have {len(axes)} elements, not {len(sizes)}")

    def change(length: Dim, size: Dim) -> ResizedAxis:
        can_fill = sym.either(sym.at_least(length, 1), sym.equal(size, 0))
        tracer.require(can_fill, "an empty axis cannot be resized to {0}", size)
        return ResizedAxis.to_size(tracer, length, size)

    resized = {axis: change(x.shape[axis], size) for axis, size in zip(axes, sizes, strict=True)}
    is_better = node.choice("keep_aspect_ratio_policy", _POLICIES)
    if is_better is None:
        return resized
    new, old = resized[axes[0]].new, resized[axes[0]].old
    for other in resized.values():
        # An empty axis has no scale.
        wins = is_better(other.new * old, new * other.old) | (old < 1)
        new, old = where(wins, other.new, new), where(wins, other.old, old)
    return {
        axis: ResizedAxis(given.length, whole_size(given.old * new / old + 0.5), new, old)
        for axis, given in resized.items()
    }


def _resample(node: Node, resized: dict[int, ResizedAxis]) -> Tensor:
    x, kernel, coordinates = node.input(), _filter(node), _coordinates(node)
    dtype = x.dtype
    if kernel is not None and dtype.kind != "f":
        x = x.astype(F32 if dtype.itemsize < 4 else F64)
    if coordinates is None:
        places = _crop(node, resized)
    else:
        places = {axis: coordinates(s) for axis, s in resized.items() if not _is_unchanged(s)}
    for axis in resampling.cheapest_order({axis: resized[axis] for axis in places}):
        at, change = places[axis], resized[axis]
        if kernel is None:
            x = resampling.pick(x, axis, _nearest(node, at, change))
        else:
            fitted = kernel.antialiased(change) if node.flag("antialias") else kernel
            x = resampling.interpolate(
                x, axis, at, fitted, inside_only=node.flag("exclude_outside")
            )
    if coordinates is None:
        fill = constant(node.tracer, node.number("extrapolation_value"), F32).astype(x.dtype)
        for axis, at in places.items():
            inside = resampling.is_inside(at, resized[axis].length)
            x = where(resampling.along(inside, axis, x.rank), x, fill)
    return x if x.dtype == dtype else elementwise(Fn.ROUND, x).astype(dtype)


def _is_unchanged(axis: ResizedAxis) -> bool:
    scale = scalar_of(axis.new.value), scalar_of(axis.old.value)
    if None not in scale:
        return scale[0] == scale[1]
    return axis.size == axis.length


def _crop(node: Node, resized: dict[int, ResizedAxis]) -> dict[int, Tensor]:
    roi, count = _given(node, 1), len(resized)
    if roi is None:
        raise CompileError("tf_crop_and_resize needs the input 'roi'")
    bounds = _scalars(roi, 2 * count, "roi")
    axes = zip(resized.items(), bounds[:count], bounds[count:], strict=True)
    return {
        axis: resampling.cropped(change, start, end)
        for (axis, change), start, end in axes
        if not _is_unchanged(change) or (scalar_of(start.value), scalar_of(end.value)) != (0, 1)
    }


def _filter(node: Node) -> resampling.Filter | None:
    filters = {"nearest": None, "linear": resampling.LINEAR}
    if node.version < 11:
        filters["bilinear"] = resampling.LINEAR
    else:
        filters["cubic"] = resampling.cubic(node.number("cubic_coeff_a"))
    kernel, dtype = node.choice("mode", filters), node.input().dtype
    if kernel is not None and dtype == BOOL:
        raise UnsupportedError(f"interpolation of {dtype} is not supported, only mode='nearest'")
    return kernel


def _nearest(node: Node, at: Tensor, axis: ResizedAxis) -> Tensor:
    if node.version < 11:
        # The specification did not say. Its tests and ONNX Runtime round up when shrinking.
        return where(axis.new < axis.old, ceil(at), floor(at))
    return node.choice("nearest_mode", _ROUNDINGS)(at)
