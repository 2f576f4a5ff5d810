"""The operators behind `interpolate` and `grid_sample`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from lissom.compiler import sym
from lissom.compiler.loop.scalar import F32, F64
from lissom.compiler.sym import Dim
from lissom.errors import UnsupportedError
from lissom.frontend.tensors import Tensor, resampling, sampling
from lissom.frontend.tensors.arithmetic import floor, maximum, where
from lissom.frontend.tensors.resampling import Filter, ResizedAxis
from lissom.frontend.tensors.sizes import checked_size, size_as
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.operators.strides import at_traced_sizes
from lissom.frontend.torch.registry import converts
from lissom.frontend.torch.scalars import Scalar

_ResizedAxes: TypeAlias = Mapping[int, ResizedAxis]
_Method: TypeAlias = Callable[[Call, Tensor, int, _ResizedAxes], Tensor]
"""Resizes one axis."""


def _resize(
    method: _Method, call: Call, x: Tensor, sizes: Sequence[Dim] | None, *scales: Any
) -> Tensor:
    """`scales` are a list or None, or else one for each axis."""
    count = x.rank - 2
    factors = scales[0] if isinstance(scales[0], Sequence) else (*scales, *[None] * count)[:count]
    resized = {
        axis: _resized_axis(call, x.shape[axis], None if sizes is None else sizes[axis - 2], factor)
        for axis, factor in enumerate(factors, 2)
    }
    for axis in resampling.cheapest_order(resized):
        x = method(call, x, axis, resized)
    return x


def _resized_axis(call: Call, length: Dim, size: Dim | None, scale: Scalar | None) -> ResizedAxis:
    tracer = call.tracer
    if size is None:
        assert scale is not None
        if isinstance(scale, int | float):
            size = resampling.exactly_scaled(tracer, length, scale)
        if size is None:
            size = resampling.whole_size(size_as(tracer, length) * call.tensor(scale, F64))
    size = checked_size(tracer, size)
    is_filled = sym.at_least(length, 1) * sym.at_least(size, 1)
    tracer.require(is_filled, "an axis of size {0} cannot be resized to {1}", length, size)
    if scale is None:
        return ResizedAxis.to_size(tracer, length, size)
    return ResizedAxis(length, size, call.tensor(scale, F64), call.tensor(1, F64))


def _unless_resized_by(factor: int, axis: ResizedAxis, applies: Dim = 1) -> ResizedAxis:
    """Some of PyTorch's kernels ignore the scale where the size changes by a whole `factor`."""
    is_whole = axis.real(applies * sym.equal(axis.size, axis.length * factor)) > 0
    new, old = where(is_whole, factor, axis.new), where(is_whole, 1, axis.old)
    return ResizedAxis(axis.length, axis.size, new, old)


def _takes_channels_last_kernel(call: Call, channels: Dim, sizes: Sequence[Dim]) -> Dim:
    """As `_use_channels_last_kernel_2d` and `_3d` decide in PyTorch's UpSampleKernel.cpp."""
    is_last = len(sizes) > 1 and at_traced_sizes(call.example()).movedim(1, -1).is_contiguous()
    is_small = sym.at_least(128, sym.total(sizes)) if len(sizes) == 2 else 0
    return sym.either(is_small, int(is_last) * sym.at_least(channels, 4))


def _nearest(offset: float, call: Call, x: Tensor, axis: int, resized: _ResizedAxes) -> Tensor:
    change, sizes = resized[axis], [other.size for other in resized.values()]
    if offset == 0:
        applies = _takes_channels_last_kernel(call, x.shape[1], sizes)
        change = _unless_resized_by(1, _unless_resized_by(2, change, applies), applies)
    # PyTorch's rounding to float32 decides which neighbour is taken.
    step = (change.old / change.new).astype(F32)
    at = floor((change.steps() + offset).astype(F32) * step).astype(F64)
    return resampling.pick(x, axis, at)


def _interpolate(
    kernel: Filter,
    antialias: bool,
    call: Call,
    x: Tensor,
    sizes: Sequence[Dim] | None,
    corners: bool,
    *scales: Any,
) -> Tensor:
    def along_axis(call: Call, x: Tensor, axis: int, resized: _ResizedAxes) -> Tensor:
        if x.dtype.kind in "biu":
            raise UnsupportedError(
                f"interpolation of {x.dtype} is not supported, only mode='nearest'"
            )
        x, change = call.operand(x), resized[axis]
        if corners:
            new, old = (change.real(size - 1) for size in (change.size, change.length))
            change = ResizedAxis(
                change.length, change.size, maximum(new, 1), where(new > 0, old, 0)
            )
        if antialias or kernel is resampling.LINEAR:
            change = _unless_resized_by(1, change)
        at = (resampling.asymmetric if corners and not antialias else resampling.half_pixel)(change)
        fitted = kernel.antialiased(change) if antialias else kernel
        return resampling.interpolate(x, axis, at, fitted, inside_only=antialias)

    return _resize(along_axis, call, x, sizes, *scales)


for _name, _offset in (("upsample_nearest", 0.0), ("_upsample_nearest_exact", 0.5)):
    converts(" ".join(f"{_name}{count}d{form}" for count in (1, 2, 3) for form in ("", ".vec")))(
        functools.partial(_resize, functools.partial(_nearest, _offset))
    )
for _name, _kernel in {
    "upsample_linear1d": resampling.LINEAR,
    "upsample_bilinear2d": resampling.LINEAR,
    "upsample_trilinear3d": resampling.LINEAR,
    "upsample_bicubic2d": resampling.cubic(-0.75),
    "_upsample_bilinear2d_aa": resampling.LINEAR,
    "_upsample_bicubic2d_aa": resampling.cubic(-0.5),
}.items():
    converts(f"{_name} {_name}.vec")(
        functools.partial(_interpolate, _kernel, _name.endswith("_aa"))
    )


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    call: Call, x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool
) -> Tensor:
    kernel = (resampling.LINEAR, None, resampling.cubic(-0.75))[mode]
    beyond = (sampling.zeros, sampling.border, sampling.reflection(corners))[padding]
    return sampling.grid_sample(
        call.operand(x), call.operand(grid), kernel, beyond, align_corners=corners
    )


@converts("affine_grid_generator")
def _affine_grid(call: Call, theta: Tensor, size: Sequence[Dim], corners: bool) -> Tensor:
    return sampling.affine_grid(call.operand(theta), tuple(size), align_corners=corners)
