"""Convolution of tile after tile in a transformed space, where it takes far fewer products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lissom.compiler import sym
from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.scalar import F32, I32, Scalar, bitcast, cast, guard, index_value
from lissom.compiler.loop.stage import Element, Operand, StageBuilder, Traversal
from lissom.compiler.ops.matmul import PackPanels, contract, unpack_panels
from lissom.compiler.ops.toom_cook import POINTS, ToomCook
from lissom.compiler.ops.window import Window
from lissom.compiler.sym import Dim, Shape
from lissom.forks import BLAS_LOCK


@dataclass(frozen=True)
class WinogradConv(TensorOp):
    """A channels-last `Conv` of float32 with no strides or groups.

    `tile` outputs along each axis, a dilation apart, are computed together. The weights are those
    of `transformed_weights`, through `PackPanels`. The input has no empty spatial axis.
    """

    window: Window
    tile: tuple[int, ...]
    columns: int
    access = Access.CONTRACTION

    @property
    def axes(self) -> list[ToomCook]:
        return list(map(ToomCook, self.tile, self.window.taps))

    def infer(self, x: TensorType, panels: TensorType) -> TensorType:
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
        return x.with_shape((x.shape[0], *window.positions(x.shape), self.columns))

    def transformed_weights(self, weights: Array) -> Array:
        """`[*taps, inputs, outputs]` as a matrix for each point of a transformed tile."""
        matrices = [axis.filter_matrix() for axis in self.axes]
        return _along_leading_axes(matrices, weights.astype(np.float64)).astype(F32)

    def evaluate(self, x: Array, panels: Array) -> Array:
        shape = concrete(self.infer(TensorType(F32, x.shape), TensorType(F32, panels.shape)).shape)
        padded, result = self.window.padding().evaluate(x), np.empty(shape, F32)
        dilations = self.window.dilations
        for phase in np.ndindex(*map(min, dilations, shape[1:-1])):
            every = (slice(None), *map(slice, phase, [None] * len(phase), dilations))
            result[every] = self._undilated(padded[every], panels, result[every].shape[1:-1])
        return result

    def _undilated(self, padded: Array, panels: Array, sizes: Sequence[int]) -> Array:
        rank, channels = len(self.tile), padded.shape[-1]
        spare = [
            (0, axis.outputs + -n % axis.outputs) for n, axis in zip(sizes, self.axes, strict=True)
        ]
        padded = np.pad(padded, [(0, 0), *spare, (0, 0)])
        spatial = tuple(range(1, rank + 1))
        patches = sliding_window_view(padded, [axis.size for axis in self.axes], spatial)
        patches = patches[(slice(None), *(slice(None, None, step) for step in self.tile))]
        patches = np.moveaxis(patches, range(-rank, 0), range(rank))
        counts = patches.shape[rank:-1]
        inputs = _along_leading_axes([axis.input_matrix() for axis in self.axes], patches)
        rows = inputs.reshape(*inputs.shape[:rank], math.prod(counts), channels)
        products = rows @ unpack_panels(panels, self.columns)
        tiles = _along_leading_axes([axis.output_matrix() for axis in self.axes], products)
        tiles = tiles.reshape(*self.tile, *counts, self.columns)
        woven = tiles.transpose(rank, *(n for a in range(rank) for n in (rank + 1 + a, a)), -1)
        whole = woven.reshape(counts[0], *np.multiply(counts[1:], self.tile), self.columns)
        return whole[(slice(None), *map(slice, sizes))]

    def traversal(self, shape: Shape) -> Traversal:
        """`[tiles, *within a tile, columns]`. A last tile may overhang."""
        counts = self._tile_counts(shape)

        def index(point: Shape) -> Shape:
            return (*self._position(counts, point[0], point[1:-1]), point[-1])

        def is_inside(point: Shape) -> Dim:
            axes = zip(index(point)[1:-1], shape[1:-1], strict=True)
            return sym.product(sym.at_least(size - 1, at) for at, size in axes)

        return Traversal((sym.product(counts), *self.tile, shape[-1]), index, is_inside)

    def define(self, kernel: StageBuilder, x: Operand, panels: Operand) -> Element:
        counts = self._tile_counts((x.shape[0], *self.window.positions(x.shape), self.columns))
        image, rank = kernel.materialize("image", x), len(self.tile)

        def patch(index: Shape) -> Scalar:
            """With no branch, a transform's rows share their loads."""
            batch, *padded = self._position(counts, index[-2], index[:-2])
            source = [at - before for at, before in zip(padded, self.window.before, strict=True)]
            pairs = list(zip(source, x.shape[1:-1], strict=True))
            inside = sym.product(sym.at_least(at, 0) * sym.at_least(n - 1, at) for at, n in pairs)
            nearest = (sym.maximum(sym.minimum(at, size - 1), 0) for at, size in pairs)
            bits = bitcast(image[(batch, *nearest, index[-1])], I32)
            return bitcast(bits & -cast(index_value(inside), I32), F32)

        shape = (*(axis.size for axis in self.axes), sym.product(counts), x.shape[-1])
        rows = Operand(F32, shape, patch)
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

        def element(index: Shape) -> Scalar:
            corner, within = [index[0]], []
            for at, step, apart in zip(index[1:-1], self.tile, self.window.dilations, strict=True):
                # In two divisions, each of which cancels against the traversal's index.
                place = sym.floordiv(at, apart)
                corner += [sym.floordiv(place, step), sym.mod(at, apart)]
                within.append(sym.mod(place, step))
            return tiles[(*within, sym.flatten(corner, counts), index[-1])]

        return element

    def _tile_counts(self, result: Shape) -> Shape:
        """The batch, and for each axis its stretches and the tiles that interleave in one."""
        axes = zip(result[1:-1], self.tile, self.window.dilations, strict=True)
        pairs = ((sym.ceildiv(size, step * apart), apart) for size, step, apart in axes)
        return (result[0], *(count for pair in pairs for count in pair))

    def _position(self, counts: Shape, tile: Dim, within: Shape) -> Shape:
        batch, *corner = sym.unflatten(tile, counts)
        axes = zip(corner[::2], corner[1::2], self.tile, self.window.dilations, within, strict=True)
        return (batch, *((n * step + at) * apart + phase for n, phase, step, apart, at in axes))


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


def _along_leading_axes(matrices: Sequence[Array], array: Array) -> Array:
    for axis, matrix in enumerate(matrices):
        with BLAS_LOCK:
            array = np.moveaxis(np.tensordot(matrix, array, (1, axis)), 0, axis)
    return array
