"""Random tensors. Each call draws a key at run time, and hashes it with the elements' indices.

With a `seed`, the keys come from a stream of the call's own instead of the machine's.
"""

from __future__ import annotations

import math

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.random_streams import INCREMENT, ROUNDS
from lissom.compiler.graph.structure import RandomKey
from lissom.compiler.loop.narrow import number_limits
from lissom.compiler.loop.scalar import F32, F64, DType, Fn
from lissom.compiler.sym import Dim, Shape
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.arithmetic import equal, exp, log, sqrt, where
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.cumulative import running_sum
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.searching import first_reaching
from lissom.frontend.tensors.shaping import view
from lissom.frontend.tensors.sizes import require_true
from lissom.frontend.tensors.tensor import Tensor, elementwise, emit
from lissom.frontend.tensors.tracer import Tracer


def uniform(tracer: Tracer, shape: Shape, dtype: DType, seed: int | None = None) -> Tensor:
    """Floats in [0, 1), on the finest even grid that `dtype` holds."""
    digits = number_limits(dtype).nmant + 1
    whole = _leading(_bits(_key(tracer, seed), shape), digits)
    return view((whole * 2.0**-digits).astype(dtype), shape)


def normal(tracer: Tracer, shape: Shape, dtype: DType, seed: int | None = None) -> Tensor:
    """With mean 0 and variance 1, by the Box-Muller transform."""
    key = _key(tracer, seed)
    bits = _bits(key, shape)
    if dtype == F64:
        height = (_leading(bits, 53) + 0.5) * 2.0**-53
        turn = _leading(_bits(_scramble(key), shape), 53) * 2.0**-53
    else:
        height = (_leading(bits, 31) + 0.5) * 2.0**-31
        turn = _leading(bits * 2**40, 24) * 2.0**-24
    result = sqrt(log(height) * -2) * elementwise(Fn.COS, turn * math.tau)
    return view(result.astype(dtype), shape)


def bernoulli(probability: Tensor, seed: int | None = None) -> Tensor:
    """Bools that are true with that `probability`."""
    dtype = F64 if probability.dtype == F64 else F32
    return uniform(probability.tracer, probability.shape, dtype, seed) < probability.astype(dtype)


def dropout(x: Tensor, ratio: Tensor, seed: int | None = None) -> tuple[Tensor, Tensor]:
    """`x` with the scalar `ratio` of its elements zeroed and the others scaled up, and the mask."""
    require_true((ratio >= 0) & (ratio < 1), "the ratio must be at least 0 and less than 1")
    kept = uniform(x.tracer, x.shape, F32, seed) >= ratio.astype(F32)
    return x * kept.astype(x.dtype) * (1 / (1 - ratio.astype(x.dtype))), kept


def categorical(logits: Tensor, samples: Dim, seed: int | None = None) -> Tensor:
    """`samples` int64 classes for each row of the `logits`. NaN counts as -inf."""
    if logits.rank != 2:
        raise ShapeError(f"{logits.type} is not a matrix")
    peak = reduce(Fn.MAX_NUMBER, logits, [1])
    weights = where(logits < peak, exp(logits - peak), equal(logits, peak).astype(logits.dtype))
    return multinomial(weights, samples, seed)


def multinomial(weights: Tensor, samples: Dim, seed: int | None = None) -> Tensor:
    """`samples` int64 columns for each row, with replacement, in proportion to the `weights`."""
    tracer, (rows, classes) = weights.tracer, weights.shape
    tracer.require(sym.at_least(classes, 1), "there are no classes to choose from")
    sums = running_sum(weights.astype(F64), 1)
    goals = uniform(tracer, (rows, samples), F64, seed) * narrow(sums, 1, classes - 1, 1)
    return first_reaching(sums, goals, strictly=True)


def _key(tracer: Tracer, seed: int | None) -> Tensor:
    return emit(tracer, RandomKey(seed))


def _bits(key: Tensor, shape: Shape) -> Tensor:
    """A vector with a uint64 for each element of `shape`."""
    counter = iota(key.tracer, sym.product(shape), key.dtype)
    return _scramble(counter * INCREMENT + key)


def _scramble(bits: Tensor) -> Tensor:
    for shift, factor in ROUNDS:
        bits = (bits ^ (bits / 2**shift)) * factor
    return bits


def _leading(bits: Tensor, count: int) -> Tensor:
    """The `count` highest bits as a float. Most CPUs convert only vectors of int32 quickly."""
    whole = bits / (1 << (64 - count))
    return whole.astype(np.dtype(np.int32)).astype(F32) if count < 32 else whole.astype(F64)
