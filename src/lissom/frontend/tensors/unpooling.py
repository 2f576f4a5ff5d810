"""Where each tap of a sliding window lies in a channels-first image, and the way back from it."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import Window
from lissom.compiler.sym import Shape
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.arithmetic import clip, equal, is_nan, where
from lissom.frontend.tensors.creation import full, positions
from lissom.frontend.tensors.indexing import narrow, take
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.scattering import put
from lissom.frontend.tensors.shaping import conform, move_axis, unsqueeze, view
from lissom.frontend.tensors.sizes import checked_size, size_scalar
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tracer import Tracer


def positions_of_maxima(x: Tensor, maxima: Tensor, window: Window) -> Tensor:
    """For each result of a max pool, its first row-major position among the spatial axes of `x`."""
    tracer, (batch, channels, *spatial) = x.tracer, x.shape
    sources = _sources(tracer, window, tuple(spatial), maxima.shape[2:])
    area = sym.product(spatial)
    pixels = move_axis(view(x, (batch, channels, area)), 1, -1)
    # [batch, positions, taps, channels], which is never stored.
    candidates = take(pixels, clip(sources, 0, size_scalar(tracer, area - 1)), 1)
    wanted = move_axis(view(maxima, (batch, channels, sources.shape[0])), 1, -1)
    found = equal(candidates, unsqueeze(wanted, [2]))
    if x.dtype.kind == "f":
        found = found | is_nan(candidates)
    sources = unsqueeze(sources, [2])
    first = reduce(Fn.MIN, where(found & (sources >= 0), sources, sym.MAX_SIZE), [2])
    return view(move_axis(view(first, wanted.shape), -1, 1), maxima.shape)


def fold(columns: Tensor, spatial: Shape, window: Window) -> Tensor:
    """Adds `[batch, channels * taps, positions]` up into an image of `spatial` sizes."""
    if columns.rank != 3:
        raise ShapeError(f"the columns must have 3 axes, but are {columns.type}")
    tracer, taps = columns.tracer, sym.product(window.taps)
    counts = tuple(checked_size(tracer, n) for n in window.positions((1, *spatial, 1)))
    batch, channels = columns.shape[0], sym.floordiv(columns.shape[1], taps)
    columns = conform(columns, (batch, channels * taps, sym.product(counts)), "the input")
    # One more pixel, which is then left out, takes what lands in the padding.
    area, targets = sym.product(spatial), move_axis(_sources(tracer, window, spatial, counts), 0, 1)
    image = full((batch, channels, area + 1), columns.scalar(0))
    image = put(image, targets, view(columns, (batch, channels, *targets.shape)), 2, Fn.ADD)
    return view(narrow(image, 2, 0, area), (batch, channels, *spatial))


def _sources(tracer: Tracer, window: Window, spatial: Shape, counts: Shape) -> Tensor:
    """`[positions, taps]`: the row-major pixel that each reads, or -1 in the padding."""
    grid = full((*counts, *window.taps), size_scalar(tracer, 0))
    flat, inside = grid, equal(grid, 0)
    for axis, size in enumerate(size_scalar(tracer, size) for size in spatial):
        at = (
            positions(grid, axis) * window.strides[axis]
            + positions(grid, len(counts) + axis) * window.dilations[axis]
            - size_scalar(tracer, window.before[axis])
        )
        flat, inside = flat * size + at, inside & (at >= 0) & (at < size)
    return view(where(inside, flat, -1), (sym.product(counts), sym.product(window.taps)))
