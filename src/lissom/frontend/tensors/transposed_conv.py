"""Transposed convolution, as ordinary convolutions whose results interleave.

The positions of the result that are equal modulo the stride, a *phase*, use the same few taps.
Neighbouring phases that read the same inputs share a convolution, as more output channels.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.graph.types import concrete
from lissom.compiler.ops import Conv, Window
from lissom.compiler.sym import Shape
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import narrow, pad
from lissom.frontend.tensors.shaping import concat, conform, move_axis, transpose, view
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.tensors.tensor import Tensor


@dataclass(frozen=True)
class _Phases:
    """`count` phases of one axis from `start` on. Each has `taps` taps, or none."""

    start: int
    count: int
    taps: int = 0
    first_tap: int = 0
    delay: int = 0
    """How many whole strides the first tap moves an input."""


@dataclass(frozen=True)
class _Axis:
    taps: int
    stride: int
    dilation: int

    @property
    def period(self) -> int:
        """How far apart in the filter the taps of one phase are."""
        return min(self.stride // math.gcd(self.stride, self.dilation), self.taps)

    @property
    def spacing(self) -> int:
        """How far apart in the input the taps of one phase are."""
        return self.dilation // math.gcd(self.stride, self.dilation)

    @property
    def overhang(self) -> int:
        return (self.taps - 1) * self.dilation // self.stride

    def phases(self) -> list[_Phases]:
        """All phases, in order."""
        used: list[_Phases] = []
        for tap in range(self.period):
            delay, start = divmod(tap * self.dilation, self.stride)
            taps = -((tap - self.taps) // self.period)
            if used and self.dilation == 1 and used[-1].taps == taps:
                used[-1] = dataclasses.replace(used[-1], count=used[-1].count + 1)
            else:
                used.append(_Phases(start, 1, taps, tap, delay))
        result, end = [], 0
        for run in sorted(used, key=lambda run: run.start):
            result += [_Phases(end, run.start - end), run]
            end = run.start + run.count
        return [run for run in (*result, _Phases(end, self.stride - end)) if run.count]


def conv_transpose(
    x: Tensor, weights: Tensor, bias: Tensor | None, window: Window, groups: int
) -> Tensor:
    """The weights, of fixed shape, are `[input channels, output channels of a group, *taps]`.

    The window's padding is cut from the result. A negative amount adds to it.
    """
    if weights.shape[2:] != window.taps:
        raise ShapeError(f"the weights {weights.type} do not fit a window of {list(window.taps)}")
    inputs, outputs = concrete(weights.shape[:2])
    if groups < 1 or inputs % groups:
        raise ShapeError(f"{inputs} input channels do not divide into {groups} groups")
    message = "the input has {0} channels, but the weights are for {1}"
    x.tracer.require_equal(x.shape[1], inputs, message)
    for axis in range(2, x.rank):
        x.tracer.require(sym.at_least(x.shape[axis], 1), f"axis {axis} of the input is empty")
    axes = list(map(_Axis, window.taps, window.strides, window.dilations))
    image = move_axis(view(x, (x.shape[0], inputs, *x.shape[2:])), 1, -1)
    whole = _interleaved(image, _by_phase(weights, axes, groups), axes)
    spans = zip(uncut_sizes(x, window), whole.shape[1:-1], window.after, strict=True)
    after = [size - length - cut for size, length, cut in spans]
    result = pad(whole, [0, *(-cut for cut in window.before), 0], [0, *after, 0], x.scalar(0))
    if bias is not None:
        result = result + conform(bias, [groups * outputs], "the bias")
    return move_axis(result, -1, 1)


def uncut_sizes(x: Tensor, window: Window) -> Shape:
    """The spatial sizes of the result before its padding is cut."""
    axes = zip(x.shape[2:], window.taps, window.strides, window.dilations, strict=True)
    return tuple((size - 1) * stride + (taps - 1) * step + 1 for size, taps, stride, step in axes)


def _by_phase(weights: Tensor, axes: Sequence[_Axis], groups: int) -> Tensor:
    """As `[*taps of a phase, inputs of a group, groups, *first taps, outputs of a group]`."""
    inputs, outputs = concrete(weights.shape[:2])
    spare = [-axis.taps % axis.period for axis in axes]
    weights = pad(weights, [0] * weights.rank, [0, 0, *spare], weights.scalar(0))
    pairs = [size for a in axes for size in (sym.ceildiv(a.taps, a.period), a.period)]
    split = view(weights, (groups, inputs // groups, outputs, *pairs))
    return transpose(split, [*range(3, split.rank, 2), 1, 0, *range(4, split.rank, 2), 2])


def _interleaved(image: Tensor, weights: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """The channels-last result, uncut and rounded up to whole strides."""
    rank, batch, outputs = len(axes), image.shape[0], weights.shape[-1]
    groups = weights.shape[rank + 1]
    steps = [size + axis.overhang for size, axis in zip(image.shape[1:-1], axes, strict=True)]

    def block(chosen: Sequence[_Phases]) -> Tensor:
        if len(chosen) < rank:
            parts = [block([*chosen, run]) for run in axes[len(chosen)].phases()]
            return concat(parts, rank + 2 + len(chosen))
        shape = (batch, *steps, groups, *(run.count for run in chosen), outputs)
        if any(run.taps == 0 for run in chosen):
            return full(shape, image.scalar(0))
        return view(_convolve(image, weights, axes, chosen), shape)

    order = [position for axis in range(rank) for position in (1 + axis, rank + 2 + axis)]
    sizes = [checked_size(image.tracer, n * a.stride) for n, a in zip(steps, axes, strict=True)]
    woven = transpose(block([]), [0, *order, rank + 1, 2 * rank + 2])
    return view(woven, (batch, *sizes, groups * outputs))


def _convolve(
    image: Tensor, weights: Tensor, axes: Sequence[_Axis], chosen: Sequence[_Phases]
) -> Tensor:
    rank, pairs = len(axes), list(zip(axes, chosen, strict=True))
    for axis, run in enumerate(chosen):
        weights = narrow(weights, rank + 2 + axis, run.first_tap, run.count)
        weights = narrow(weights, axis, run.taps - 1, run.taps, -1)
    window = Window(
        taps=tuple(run.taps for run in chosen),
        strides=(1,) * rank,
        dilations=tuple(axis.spacing for axis in axes),
        before=tuple(run.delay + (run.taps - 1) * axis.spacing for axis, run in pairs),
        after=tuple(axis.overhang - run.delay for axis, run in pairs),
    )
    groups, *columns = concrete(weights.shape[rank + 1 :])
    matrix = view(weights, (*weights.shape[: rank + 1], groups * math.prod(columns)))
    return image.apply(Conv(window, groups), matrix)
