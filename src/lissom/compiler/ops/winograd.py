"""Winograd's convolution, which multiplies transformed tiles and so needs fewer products."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.scalar import (
    F32,
    I32,
    Fn,
    Scalar,
    bitcast,
    call,
    cast,
    guard,
    index_value,
    where,
)
from lissom.compiler.loop.stage import Element, Operand, StageBuilder, Traversal, own_index
from lissom.compiler.ops.conv import Conv
from lissom.compiler.ops.matmul import PackPanels, contract
from lissom.compiler.ops.toom_cook import POINTS, ToomCook
from lissom.compiler.ops.window import Window
from lissom.compiler.sym import Dim, Shape
from lissom.forks import BLAS_LOCK

_MAX_ENERGY_RATIO = 1024
"""The transforms' error grows with a tile's magnitude. This limits it to 6e-5 of an output."""
_LEAST_GAIN = 2.0**-20
_GAIN_SCALE = 2.0**30
"""Squares of faint pixels must not vanish. Those that overflow only take the direct path."""
_TINY = float(np.finfo(F32).tiny)


@dataclass(frozen=True)
class WinogradConv(TensorOp):
    """A channels-last `Conv` of float32 with no strides or groups.

    `tile` outputs along each axis, a dilation apart, are computed together. The inputs are the
    image, which has no empty spatial axis, the `transformed_weights` through `PackPanels`, the
    `Conv`'s own weights, and their `channel_gains`.

    The transforms mix all pixels of a tile. So a tile in which some are NaN, infinite or far larger
    than others is computed directly, which keeps them from outputs that they are not connected to.
    """

    window: Window
    tile: tuple[int, ...]
    columns: int
    access = Access.CONTRACTION

    @property
    def axes(self) -> list[ToomCook]:
        return list(map(ToomCook, self.tile, self.window.taps))

    def infer(
        self, x: TensorType, panels: TensorType, weights: TensorType, gains: TensorType
    ) -> TensorType:
        window = self.window
        self.expect(
            x.dtype == F32
            and window.fits(x.rank)
            and len(self.tile) == x.rank - 2
            and set(window.strides) == {1}
            and all(axis.outputs > 0 and axis.size in POINTS for axis in self.axes),
            f"cannot convolve {x} in tiles of {list(self.tile)}",
        )
        matrices = x.with_shape((*(axis.size for axis in self.axes), x.shape[-1], self.columns))
        self.expect(PackPanels().infer(matrices) == panels, f"{panels} is not a packed {matrices}")
        self.expect(
            weights == x.with_shape((*window.taps, x.shape[-1], self.columns))
            and gains == x.with_shape(x.shape[-1:]),
            f"{weights} and {gains} are not the weights and gains for {x}",
        )
        return Conv(window).infer(x, weights)

    def reads_sparsely(self, position: int) -> bool:
        return position == 2  # Only uneven tiles need the weights as they are.

    def transformed_weights(self, weights: Array) -> Array:
        """`[*taps, inputs, outputs]` as a matrix for each point of a transformed tile."""
        matrices = [axis.filter_matrix() for axis in self.axes]
        return along_leading_axes(matrices, weights.astype(np.float64, order="C")).astype(F32)

    def evaluate(self, x: Array, panels: Array, weights: Array, gains: Array) -> Array:
        return Conv(self.window).evaluate(x, weights)

    def traversal(self, shape: Shape) -> Traversal:
        """`[tiles, *within a tile, columns]`. A last tile may overhang."""
        counts = self._tile_counts(shape)

        def index(point: Shape) -> Shape:
            return (*self._position(counts, point[0], point[1:-1]), point[-1])

        def is_inside(point: Shape) -> Dim:
            axes = zip(index(point)[1:-1], shape[1:-1], strict=True)
            return sym.product(sym.at_least(size - 1, at) for at, size in axes)

        return Traversal((sym.product(counts), *self.tile, shape[-1]), index, is_inside)

    def define(
        self, kernel: StageBuilder, x: Operand, panels: Operand, weights: Operand, gains: Operand
    ) -> Element:
        counts = self._tile_counts((x.shape[0], *self.window.positions(x.shape), self.columns))
        image, rank = kernel.materialize("image", x), len(self.tile)
        is_uneven = self._uneven_tiles(kernel, image, gains, counts)
        rows = patches = self._patches(image, counts)
        shape = patches.shape
        for number, axis in enumerate(self.axes):
            rows = _transformed(rows, number, axis.size, axis.transformed_inputs)
            if axis.size > 1 or number == rank - 1:
                rows = kernel.compute("rows", rows.shape, rows.element)
        product = contract(kernel, shape[:-1], shape[-1:], lambda i, k: (*i, *k), [rows], panels)
        tiles = Operand(F32, (*shape[:-1], self.columns), product)
        for number, axis in enumerate(self.axes):
            tiles = _transformed(tiles, number, axis.outputs, axis.tile_outputs)
            if axis.size > 1 and number < rank - 1:
                tiles = kernel.compute("tiles", tiles.shape, tiles.element)

        direct = self._direct(kernel, patches, weights, is_uneven)

        def element(index: Shape) -> Scalar:
            corner, within = [index[0]], []
            axes = zip(index[1:-1], self.tile, self.window.dilations, strict=True)
            for at, step, dilation in axes:
                # These are two divisions, so that each cancels against the traversal's index.
                undilated = sym.floordiv(at, dilation)
                corner += [sym.floordiv(undilated, step), sym.mod(at, dilation)]
                within.append(sym.mod(undilated, step))
            point = (*within, sym.flatten(corner, counts), index[-1])
            return where(is_uneven[point[-2:-1]], direct[point], tiles[point])

        return element

    def _nearest_pixel(
        self, image: Shape, counts: Shape, tile: Dim, within: Shape
    ) -> tuple[Shape, Dim]:
        """The index of a tile's pixel, clamped to the image, and whether it lay inside."""
        batch, *padded = self._position(counts, tile, within)
        source = [at - before for at, before in zip(padded, self.window.before, strict=True)]
        pairs = list(zip(source, image[1:-1], strict=True))
        inside = sym.product(sym.at_least(at, 0) * sym.at_least(n - 1, at) for at, n in pairs)
        return (batch, *(sym.maximum(sym.minimum(at, size - 1), 0) for at, size in pairs)), inside

    def _patches(self, image: Operand, counts: Shape) -> Operand:
        """`[*pixels that a tile reads, tiles, channels]`, with zeros in the padding."""

        def element(index: Shape) -> Scalar:
            # Masking needs no branch, so the rows of a transform can share their loads.
            pixel, inside = self._nearest_pixel(image.shape, counts, index[-2], index[:-2])
            bits = bitcast(image[(*pixel, index[-1])], I32)
            return bitcast(bits & -cast(index_value(inside), I32), F32)

        shape = (*(axis.size for axis in self.axes), sym.product(counts), image.shape[-1])
        return Operand(F32, shape, element)

    def _uneven_tiles(
        self, kernel: StageBuilder, image: Operand, gains: Operand, counts: Shape
    ) -> Operand:
        """For each tile, whether a pixel's energy is far below their mean, or is not finite.

        A pixel's energy is the sum of its weighted squares.
        """

        def square(pixel: Shape, channel: Shape) -> Scalar:
            weighted = image[(*pixel[:-1], *channel)] * gains[channel]
            return weighted * weighted

        energy = kernel.reduce("energy", (*image.shape[:-1], 1), Fn.ADD, image.shape[-1:], square)
        kernel.update_last_stage(compute_root=True)

        def is_uneven(tile: Shape) -> Scalar:
            patch = np.ndindex(*(axis.size for axis in self.axes))
            pixels = [self._nearest_pixel(image.shape, counts, tile[0], at)[0] for at in patch]
            energies = [energy[(*pixel, 0)] for pixel in pixels]
            # Floats that are not negative are ordered as their bits, which are quicker to compare.
            least = bitcast(_tree_reduce(Fn.MIN, [bitcast(x, I32) for x in energies]), F32)
            threshold = _tree_reduce(Fn.ADD, energies) * (1 / (_MAX_ENERGY_RATIO * len(pixels)))
            return call(Fn.NOT, threshold - least <= 0)

        return kernel.compute("uneven", (sym.product(counts),), is_uneven)

    def _direct(
        self, kernel: StageBuilder, patches: Operand, weights: Operand, is_uneven: Operand
    ) -> Operand:
        """`[*within a tile, tiles, columns]` by the plain sum of products, where that is needed."""

        def term(index: Shape, offsets: Shape) -> Scalar:
            pixel = map(operator.add, index[:-2], offsets[:-1])
            return patches[(*pixel, index[-2], offsets[-1])] * weights[(*offsets, index[-1])]

        shape = (*self.tile, patches.shape[-2], self.columns)
        direct = kernel.reduce("direct", shape, Fn.ADD, weights.shape[:-1], term)
        needed = is_uneven[own_index(kernel.stages[-1].axes[-2:-1])]
        kernel.update_last_stage(needed=needed, is_rare=True)
        return direct

    def _tile_counts(self, result: Shape) -> Shape:
        """The batch size, then for each axis its number of tiles and its dilation's phases."""
        axes = zip(result[1:-1], self.tile, self.window.dilations, strict=True)
        pairs = ((sym.ceildiv(size, step * dilation), dilation) for size, step, dilation in axes)
        return (result[0], *(count for pair in pairs for count in pair))

    def _position(self, counts: Shape, tile: Dim, within: Shape) -> Shape:
        batch, *corner = sym.unflatten(tile, counts)
        axes = zip(corner[::2], corner[1::2], self.tile, self.window.dilations, within, strict=True)
        pixel = ((n * step + at) * dilation + phase for n, phase, step, dilation, at in axes)
        return (batch, *pixel)


def channel_gains(weights: Data) -> Data:
    """For `[*taps, inputs, outputs]`, each input's largest weight, on a common scale."""

    def compute() -> Array:
        # Two reductions are much faster than one, since the taps are innermost in a model's file.
        by_tap = np.abs(weights.read()).max(-1, initial=_TINY)
        peaks = by_tap.max(tuple(range(weights.type.rank - 2)), initial=_TINY)
        # A channel with no weight still spreads an overflow in the transform, so it has some gain.
        gains: Array = np.maximum(peaks / peaks.max(initial=_TINY), _LEAST_GAIN)
        return gains * _GAIN_SCALE

    type_ = weights.type.with_shape(weights.type.shape[-2:-1])
    return Data(type_, compute, (channel_gains, weights), weights.depth + 1)


def _tree_reduce(fn: Fn, terms: Sequence[Scalar]) -> Scalar:
    """Combines `terms` pairwise, so that the operations are not one dependency chain."""
    if not (half := len(terms) // 2):
        return terms[0]
    return call(fn, _tree_reduce(fn, terms[:half]), _tree_reduce(fn, terms[half:]))


def _transformed(
    x: Operand, axis: int, size: int, transform: Callable[[Sequence[Scalar]], list[Scalar]]
) -> Operand:
    """Each position along `axis` has a formula of its own, so a schedule unrolls that axis."""
    [length] = concrete(x.shape[axis : axis + 1])

    def element(index: Shape) -> Scalar:
        first, *rest = transform([x[(*index[:axis], n, *index[axis + 1 :])] for n in range(length)])
        for position, value in enumerate(rest, 1):
            first = guard(sym.at_least(index[axis], position), value, first)
        return first

    return Operand(x.dtype, (*x.shape[:axis], size, *x.shape[axis + 1 :]), element)


def along_leading_axes(matrices: Sequence[Array], array: Array) -> Array:
    for axis, matrix in enumerate(matrices):
        before, size, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
        stacked = array.reshape(*before, size, math.prod(after))
        with BLAS_LOCK:
            array = np.matmul(matrix, stacked).reshape(*before, len(matrix), *after)
    return array
