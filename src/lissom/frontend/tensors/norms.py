"""Softmax and the normalisations, in the forms that fusion turns into one kernel each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lissom.compiler import sym
from lissom.compiler.loop.scalar import Fn
from lissom.errors import CompileError
from lissom.frontend.tensors.arithmetic import exp, log, sqrt
from lissom.frontend.tensors.reductions import mean, reduce, total
from lissom.frontend.tensors.shaping import merge_trailing, view
from lissom.frontend.tensors.tensor import Tensor


def softmax(x: Tensor, axis: int) -> Tensor:
    powers = exp(x - reduce(Fn.MAX_NUMBER, x, [axis]))
    return powers * (1 / total(powers, [axis]))


def log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = x - reduce(Fn.MAX_NUMBER, x, [axis])
    return shifted - log(total(exp(shifted), [axis]))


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


def rms_normalize(x: Tensor, axis: int, epsilon: float) -> Tensor:
    """`x` with a mean square of 1 over the axes from `axis` on."""
    rows = merge_trailing(x, axis)
    return view(rows * _inverse_root_mean_square(rows, epsilon), x.shape)


def _inverse_root_mean_square(rows: Tensor, epsilon: float) -> Tensor:
    return 1 / sqrt(mean(rows * rows, [-1]) + epsilon)


def split_channels(x: Tensor, groups: int) -> Tensor:
    """`[batch, channels, ...]` as `[batch, groups, channels of a group, ...]`."""
    if groups < 1:
        raise CompileError(f"the number of groups must be positive, not {groups}")
    channels = x.shape[x.axis(1)]
    message = f"{{0}} channels do not divide into {groups} groups"
    x.tracer.require(sym.equal(sym.mod(channels, groups), 0), message, channels)
    return view(x, (x.shape[0], groups, sym.floordiv(channels, groups), *x.shape[2:]))


def batch_norm(x: Tensor, statistics: Sequence[Tensor], epsilon: float) -> Tensor:
    """`statistics` are the scale, the bias, the mean and the variance. They broadcast to `x`."""
    scale, bias, center, variance = statistics
    factor = scale / sqrt(variance + epsilon)
    return x * factor + (bias - center * factor)
