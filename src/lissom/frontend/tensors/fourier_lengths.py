"""The arithmetic on a Fourier transform's length that chooses its algorithm.

A fixed length gives integers. Any other gives sizes that small kernels compute at run time.
"""

from __future__ import annotations

import numpy as np

from lissom.compiler.loop.scalar import F64, I64, Fn
from lissom.compiler.loop.stage import PANEL
from lissom.compiler.ops.fourier.butterflies import prime_factors
from lissom.compiler.ops.fourier.stockham import RUN_TIME_PRIMES
from lissom.compiler.sym import MAX_SIZE, Dim
from lissom.frontend.tensors.arithmetic import equal, sqrt, where
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.sizes import checked_size, read_elements, size_as, size_scalar
from lissom.frontend.tensors.tables import tabulated
from lissom.frontend.tensors.tensor import Tensor, constant, elementwise
from lissom.frontend.tensors.tracer import Tracer

_FIXED_PRIMES = [n for n in range(2, 32) if prime_factors(n) == [n]]
"""The factors that a fixed length may have. The code for a butterfly grows with their square."""
_BITS = MAX_SIZE.bit_length()
_FAST_LENGTHS = sorted({odd << bits for odd in (1, 3, 5, 9, 25) for bits in range(4, _BITS + 2)})
_COST_OF_SIDES = 4
"""Favours two transforms of similar length, which keeps each of them in the cache."""


def is_smooth(tracer: Tracer, length: Dim) -> Dim:
    """Whether `Fourier` has a butterfly for each prime factor of `length`."""
    primes = _FIXED_PRIMES if isinstance(length, int) else RUN_TIME_PRIMES
    powers = [[p**n if p**n <= MAX_SIZE else 1 for n in range(_BITS)] for p in primes]
    table, size = constant(tracer, powers, I64), size_scalar(tracer, length)
    dividing = reduce(Fn.MAX, where(_divides(table, size), table, 1), [1])
    return read_elements(tabulated(equal(reduce(Fn.MUL, dividing, [0]), size)))[0]


def fast_length(tracer: Tracer, least: Dim) -> Dim:
    """A smooth length that is a little longer than `least`, or equal to it."""
    table = constant(tracer, _FAST_LENGTHS, I64)
    enough = where(table >= size_scalar(tracer, least), table, _FAST_LENGTHS[-1])
    return _size(reduce(Fn.MIN, enough, [0]))


def two_factors(tracer: Tracer, length: Dim) -> tuple[Dim, Dim]:
    """The sides of a matrix with `length` elements, whose rows and columns fill vectors best."""
    size = size_scalar(tracer, length)
    heights = iota(tracer, _size(sqrt(size_as(tracer, length, F64)).astype(I64))) + 1
    widths = size / heights
    padded = _whole_vectors(widths) * heights + _whole_vectors(heights) * widths
    cost = padded + (widths + heights) * _COST_OF_SIDES
    cost = where(_divides(heights, size), cost, np.iinfo(I64).max)
    height = reduce(Fn.MAX, where(equal(cost, reduce(Fn.MIN, cost, [0])), heights, 1), [0])
    return _size(height), _size(size / height)


def _divides(divisors: Tensor, size: Tensor) -> Tensor:
    return equal(elementwise(Fn.REM, size, divisors), 0)


def _whole_vectors(sizes: Tensor) -> Tensor:
    return (sizes + (PANEL - 1)) & -PANEL


def _size(x: Tensor) -> Dim:
    return checked_size(x.tracer, *read_elements(tabulated(x)))
