"""Softmax and the normalisations, in the forms that fusion turns into one kernel each."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import Pool, Window
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.tensors.arithmetic import equal, exp, log1p, maximum, power, sqrt, where
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import narrow, pad, take
from lissom.frontend.tensors.reductions import mean, reduce, total
from lissom.frontend.tensors.shaping import broadcast_to, conform, merge_trailing, view
from lissom.frontend.tensors.tensor import Tensor

_MAX_UNROLLED_CHANNELS = 9


def softmax(x: Tensor, axis: int) -> Tensor:
    powers = exp(x - reduce(Fn.MAX_NUMBER, x, [axis]))
    return powers * (1 / total(powers, [axis]))


def softmax_or_zeros(x: Tensor, axis: int, sink: Tensor | None = None) -> Tensor:
    """A softmax, but of 0 throughout a row of -inf. `sink` is one more term, which is left out."""
    floor = float(np.finfo(x.dtype).min) if sink is None else sink
    peak = maximum(reduce(Fn.MAX_NUMBER, x, [axis]), floor)
    powers = exp(x - peak)
    sums = total(powers, [axis])
    # Any other row's powers add up to at least 1.
    return powers * (1 / (maximum(sums, 1) if sink is None else sums + exp(sink - peak)))


def log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = x - reduce(Fn.MAX_NUMBER, x, [axis])
    # The peak's own 1 stays out of the sum, where it would round away a confident answer's loss.
    is_peak = equal(shifted, 0)
    ties = total(is_peak.astype(x.dtype), [axis]) - 1
    others = total(where(is_peak, 0, exp(shifted)), [axis]) + ties
    return shifted - log1p(others)


class Standardized(NamedTuple):
    result: Tensor
    mean: Tensor
    inverse_deviation: Tensor


def standardize(x: Tensor, axis: int, epsilon: float) -> Standardized:
    """`x` with mean 0 and variance 1 over the axes from `axis` on."""
    rows = merge_trailing(x, axis)
    center = mean(rows, [-1])
    deviations = rows - center
    scale = _inverse_root_mean_square(deviations, epsilon)
    kept = (*x.shape[:axis], *[1] * (x.rank - axis))
    return Standardized(view(deviations * scale, x.shape), view(center, kept), view(scale, kept))


def rms_normalize(x: Tensor, axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """`x` with a mean square of 1 over the axes from `axis` on, and the factor that scaled it."""
    rows = merge_trailing(x, axis)
    scale = _inverse_root_mean_square(rows, epsilon)
    return view(rows * scale, x.shape), view(scale, (*x.shape[:axis], *[1] * (x.rank - axis)))


def _inverse_root_mean_square(rows: Tensor, epsilon: float) -> Tensor:
    return 1 / sqrt(mean(rows * rows, [-1]) + epsilon)


def standardize_groups(x: Tensor, groups: int, epsilon: float) -> Standardized:
    """`[batch, channels, ...]` standardised in groups of channels, with statistics for each group.

    A group's mean is that of its channels' means. Those suit either layout, so a network stays
    channels-last.
    """
    if groups < 1:
        raise CompileError(f"the number of groups must be positive, not {groups}")
    channels = x.shape[x.axis(1)]
    message = f"{{0}} channels do not divide into {groups} groups"
    x.tracer.require(sym.equal(sym.mod(channels, groups), 0), message, channels)
    grouped = (x.shape[0], groups, sym.floordiv(channels, groups))

    def group_mean(values: Tensor) -> Tensor:
        return mean(view(mean(values, [2]), grouped), [2])

    planes = merge_trailing(x, 2)
    center = group_mean(planes)
    deviations = planes - for_each_channel(center, 1, channels)
    scale = 1 / sqrt(group_mean(deviations * deviations) + epsilon)
    result = deviations * for_each_channel(scale, 1, channels)
    return Standardized(view(result, x.shape), center, scale)


def for_each_channel(values: Tensor, axis: int, channels: Dim) -> Tensor:
    """`values`, which are one for each group along `axis`, repeated for the group's channels."""
    groups = values.shape[axis]
    numbers = view(iota(values.tracer, groups), (groups, 1))
    owners = broadcast_to(numbers, (groups, sym.floordiv(channels, groups)))
    return take(values, view(owners, (channels,)), axis)


def per_channel(values: Tensor, x: Tensor, name: str, covered: int = 1) -> Tensor:
    """`values`, which run along the `covered` axes of `x` after the batch, ready to broadcast."""
    shape = x.shape[x.axis(1) : 1 + covered]
    values = conform(values, shape, name)
    return view(values, (1, *shape, *[1] * (x.rank - 1 - covered))).astype(x.dtype)


def batch_norm(x: Tensor, statistics: Sequence[Tensor], epsilon: float) -> Tensor:
    """`statistics` are the scale, the bias, the mean and the variance. They broadcast to `x`."""
    scale, bias, center, variance = statistics
    factor = scale / sqrt(variance + epsilon)
    return x * factor + (bias - center * factor)


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    """`x` over a power of the mean square of `size` neighbouring channels."""
    if not 1 <= size <= sym.MAX_SIZE:
        raise CompileError(f"a neighbourhood cannot have {size} channels")
    channels, before, after = x.shape[x.axis(1)], (size - 1) // 2, size // 2
    if size <= _MAX_UNROLLED_CHANNELS:
        # Slices suit either layout, so a network stays channels-last.
        rest = [0] * (x.rank - 2)
        padded = pad(x, [0, before, *rest], [0, after, *rest], x.scalar(0))
        neighbours = [narrow(padded, 1, start, channels) for start in range(size)]
        sums = functools.reduce(operator.add, [other * other for other in neighbours])
    else:
        window = Window((size,), (1,), (1,), (before,), (after,))
        sums = view(merge_trailing(x * x, 2).apply(Pool(Fn.ADD, window)), x.shape)
    base = sums * (alpha / size) + bias
    if beta == 0.75:
        # The usual exponent: two roots cost much less than a power.
        root = sqrt(base)
        return x / (root * sqrt(root))
    return x / power(base, x.scalar(beta))
