"""Convolution of channels-last tensors, `[batch, *spatial, channels]`."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import Access, PureOp, TensorOp
from lissom.compiler.graph.types import Array, TensorType, concrete, is_concrete
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.loop.stage import Element, Operand, StageBuilder
from lissom.compiler.ops.encodings import PLAIN, Encoding
from lissom.compiler.ops.matmul import (
    PackPanels,
    contract,
    matmul_in_steps,
    product_dtype,
    unpack_panels,
)
from lissom.compiler.ops.window import Window
from lissom.compiler.sym import Shape


@dataclass(frozen=True)
class Conv(PureOp):
    """The weights, of fixed shape, are `[*taps, input channels of a group, output channels]`."""

    window: Window
    groups: int = 1

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        self.expect(is_concrete(weights.shape), f"the weights' shape must be fixed, not {weights}")
        self.expect(
            x.dtype == weights.dtype
            and x.dtype.kind in "iuf"
            and self.groups > 0
            and self.window.fits(x.rank)
            and weights.shape[:-2] == self.window.taps
            and x.shape[-1] == weights.shape[-2] * self.groups
            and sym.mod(weights.shape[-1], self.groups) == 0,
            f"channels-last {x} cannot be convolved with {weights} in {self.groups} groups",
        )
        return x.with_shape((x.shape[0], *self.window.positions(x.shape), weights.shape[-1]))

    def evaluate(self, x: Array, weights: Array) -> Array:
        *_, inputs, outputs = weights.shape
        shape = (x.shape[0], *concrete(self.window.positions(x.shape)))
        result = np.zeros((self.groups, math.prod(shape), outputs // self.groups), x.dtype)
        for tap, view in self.window.shifted(x, 0):
            rows = view.reshape(math.prod(shape), self.groups, inputs).swapaxes(0, 1)
            matrices = weights[tap].reshape(inputs, self.groups, -1).swapaxes(0, 1)
            result += matmul_in_steps(rows, matrices, x.dtype)
        return result.swapaxes(0, 1).reshape(*shape, outputs)


@dataclass(frozen=True)
class PackedConv(TensorOp):
    """A convolution as the matrix product `[groups, batch * positions, columns]`.

    The weights are `[groups, taps * input channels of a group, columns]`, encoded and through
    `PackPanels`. A group's channels fill whole terms. The padding is zeros, and so are its scales.
    """

    window: Window
    columns: int
    encoding: Encoding = PLAIN
    access = Access.CONTRACTION

    def infer(self, x: TensorType, panels: TensorType, *scales: TensorType) -> TensorType:
        dtype, groups = product_dtype(self, self.encoding, x, panels, scales), panels.shape[0]
        channels = sym.floordiv(x.shape[-1], groups)
        terms, *inner = self.encoding.loops(channels, x.dtype)
        fits = not inner and terms * self.encoding.term(x.dtype).products == channels
        self.expect(fits, f"{self.encoding} cannot take {channels} channels")
        lines = self.encoding.lines(math.prod(self.window.taps) * channels, x.dtype)
        matrix = panels.with_shape((groups, lines, self.columns))
        self.expect(PackPanels().infer(matrix) == panels, f"{panels} is not a packed {matrix}")
        rows = x.shape[0] * sym.product(self.window.positions(x.shape))
        return TensorType(dtype, (groups, rows, self.columns))

    def evaluate(self, x: Array, panels: Array, *scales: Array) -> Array:
        groups = panels.shape[0]
        shape = (*self.window.taps, x.shape[-1] // groups, groups * self.columns)
        matrices = self.encoding.weights(unpack_panels(panels, self.columns), x.dtype)
        weights = matrices.swapaxes(0, 1).reshape(shape)
        result = Conv(self.window, groups).evaluate(self.encoding.rows(x, *scales), weights)
        return result.reshape(math.prod(result.shape[:-1]), groups, self.columns).swapaxes(0, 1)

    def define(
        self, kernel: StageBuilder, x: Operand, panels: Operand, *scales: Operand
    ) -> Element:
        window, groups = self.window, panels.shape[0]
        positions = (x.shape[0], *window.positions(x.shape))
        terms = sym.floordiv(x.shape[-1], groups * self.encoding.term(x.dtype).products)
        padded = (window.padding().applied_to(kernel, operand) for operand in (x, *scales))
        images = [kernel.materialize("image", image, dense_axes=2) for image in padded]
        taps_and_terms = (*window.taps, terms)
        # Where the last axis's taps are neighbours in memory, one long loop covers them all.
        adjacent = groups == 1 and window.dilations[-1] == 1
        extents = (*window.taps[:-1], window.taps[-1] * terms) if adjacent else taps_and_terms

        def locate(row: Shape, offsets: Shape) -> Shape:
            batch, *position = sym.unflatten(row[1], positions)
            *tap, term = sym.reshape_index(offsets, extents, taps_and_terms)
            return batch, *window.padded_source(tuple(position), tuple(tap)), row[0] * terms + term

        rows = (groups, sym.product(positions))
        return contract(kernel, rows, extents, locate, images, panels, self.encoding)


@dataclass(frozen=True)
class DepthwiseConv(TensorOp):
    """A convolution of each channel by itself. The weights are `[*taps, channels]`."""

    window: Window
    access = Access.WINDOW

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        [channels] = concrete(weights.shape[-1:])
        grouped = weights.with_shape((*weights.shape[:-1], 1, channels))
        return Conv(self.window, channels).infer(x, grouped)

    def evaluate(self, x: Array, weights: Array) -> Array:
        products: list[Array] = [view * weights[tap] for tap, view in self.window.shifted(x, 0)]
        return functools.reduce(np.add, products)

    def define(self, kernel: StageBuilder, x: Operand, weights: Operand) -> Element:
        weights = kernel.materialize("weights", weights)
        return self.window.combine(
            kernel, "depthwise", Fn.ADD, x, lambda value, i, tap: value * weights[(*tap, i[-1])]
        )
