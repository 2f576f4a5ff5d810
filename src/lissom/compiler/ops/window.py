"""The sliding window that convolution and pooling share."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.graph.types import Array, concrete
from lissom.compiler.loop.scalar import Fn, Scalar, identity
from lissom.compiler.loop.stage import Element, Operand, StageBuilder
from lissom.compiler.ops.join import Pad
from lissom.compiler.sym import Dim, Shape


@dataclass(frozen=True)
class Window:
    """One entry for each spatial axis of a channels-last tensor, `[batch, *spatial, channels]`."""

    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    def fits(self, rank: int) -> bool:
        entries = (self.taps, self.strides, self.dilations, self.before, self.after)
        return all(len(entry) == rank - 2 for entry in entries) and all(
            number > 0 for number in (*self.taps, *self.strides, *self.dilations)
        )

    def padding(self, value: float = 0) -> Pad:
        return Pad((0, *self.before, 0), (0, *self.after, 0), value)

    def without_padding(self) -> Window:
        none = (0,) * len(self.taps)
        return dataclasses.replace(self, before=none, after=none)

    def split(self, first: int) -> tuple[Window, Window]:
        """Two windows: one acts only on the axes before `first`, and one only on the rest."""
        rank = len(self.taps)
        none = Window((1,) * rank, (1,) * rank, (1,) * rank, (0,) * rank, (0,) * rank)

        def joined(head: Window, tail: Window) -> Window:
            names = (field.name for field in dataclasses.fields(Window))
            return Window(*(getattr(head, x)[:first] + getattr(tail, x)[first:] for x in names))

        return joined(self, none), joined(none, self)

    def positions(self, shape: Shape) -> Shape:
        """The result's spatial sizes. Unless they are provably not negative, require it first."""
        padded = self.padding().padded(shape)[1:-1]
        axes = zip(padded, self.taps, self.strides, self.dilations, strict=True)
        return tuple(
            sym.floordiv(size - (taps - 1) * dilation - 1, stride) + 1
            for size, taps, stride, dilation in axes
        )

    def padded_source(self, position: Shape, tap: Shape) -> Shape:
        """The spatial index, in the padded input, that `tap` reads for the result's `position`."""
        axes = zip(position, tap, self.strides, self.dilations, strict=True)
        return tuple(i * stride + offset * dilation for i, offset, stride, dilation in axes)

    def source(self, index: Shape, tap: Shape) -> Shape:
        """The index in the input, perhaps outside it, that `tap` reads for the result's `index`."""
        padded = self.padded_source(index[1:-1], tap)
        return (index[0], *(i - b for i, b in zip(padded, self.before, strict=True)), index[-1])

    def inside(self, index: Shape, tap: Shape, shape: Shape) -> Dim:
        """The condition that `source` is not in the padding."""
        return self.padding().inside(self.source(index, tap), shape)

    def combine(
        self,
        kernel: StageBuilder,
        name: str,
        reducer: Fn,
        x: Operand,
        term: Callable[[Scalar, Shape, Shape], Scalar],
    ) -> Element:
        """`term(element, index, tap)` over each window of each channel, without the padding."""
        window, shape = self, (x.shape[0], *self.positions(x.shape), x.shape[-1])
        if x.shape[-1] == 1:
            # Vectors will run along a row, where they cannot skip the padding.
            x = self.padding(identity(reducer, x.dtype).value).applied_to(kernel, x)
            window = self.without_padding()
        image = kernel.materialize("image", x)
        return kernel.reduce(
            name,
            shape,
            reducer,
            self.taps,
            lambda index, tap: term(image[window.source(index, tap)], index, tap),
            lambda index, tap: window.inside(index, tap, image.shape),
        ).element

    def shifted(self, x: Array, fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For NumPy references: each tap, and what it reads at every position."""
        padded = self.padding(fill).evaluate(x)
        sizes = concrete(self.positions(x.shape))
        for tap in itertools.product(*map(range, self.taps)):
            axes = zip(tap, self.dilations, self.strides, sizes, strict=True)
            spans = [slice(t * d, t * d + size * stride, stride) for t, d, stride, size in axes]
            yield tap, padded[(slice(None), *spans)]
