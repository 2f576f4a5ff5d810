"""Discrete Fourier transforms along the axis before the last, which holds the parts of a number.

That last axis has size 1 for real numbers and 2 for complex ones. Within this module, signals are
`[rows, parts, length]` instead, so that vectors run along the signal.

A transform is Stockham's form of the Cooley-Tukey algorithm, and each of its passes is a product
with a small matrix. A length without small factors becomes a convolution (Bluestein's algorithm).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.graph.types import concrete
from lissom.compiler.loop.scalar import F64, DType, Fn
from lissom.compiler.ops import Frames
from lissom.compiler.sym import Dim
from lissom.frontend.diagnostics import NotStaticError, ShapeError
from lissom.frontend.tensors.arithmetic import equal, where
from lissom.frontend.tensors.control import cond, scan
from lissom.frontend.tensors.creation import iota, positions
from lissom.frontend.tensors.indexing import narrow, pad
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.shaping import conform, move_axis, transpose, unsqueeze, view
from lissom.frontend.tensors.sizes import checked_size, read_elements, size_as, size_scalar
from lissom.frontend.tensors.tables import (
    cos_of_turns,
    doublings_to_reach,
    power_of_two,
    tabulated,
)
from lissom.frontend.tensors.tensor import Tensor, constant, elementwise
from lissom.frontend.tensors.tracer import Tracer

_RADIX_BITS = 4
_RADIX = 1 << _RADIX_BITS
"""The radix for a length that is known only at run time."""
_MAX_RADIX = 32
_MAX_DIRECT = 128
"""Up to this length or prime factor, one matrix product is faster than an FFT."""
_FORWARD, _INVERSE = -1, 1
"""The sign of the exponent."""


def fft(x: Tensor, length: Dim, *, inverse: bool = False) -> Tensor:
    """Transforms `x`, cut or zero-padded to `length`. The inverse divides by the length."""
    length = _checked_length(x.tracer, length)
    if inverse:
        return _spectrum(x, length, length, _INVERSE) / size_as(x.tracer, length, x.dtype)
    return _spectrum(x, length, length, _FORWARD)


def rfft(x: Tensor, length: Dim) -> Tensor:
    """The first `length // 2 + 1` results of `fft`."""
    length = _checked_length(x.tracer, length)
    return _spectrum(x, length, sym.floordiv(length, 2) + 1, _FORWARD)


def irfft(x: Tensor, length: Dim) -> Tensor:
    """The real signal of that `length` whose `rfft` is `x`."""
    length = _checked_length(x.tracer, length)
    half = _resized(x, -2, sym.floordiv(length, 2) + 1)
    # Each other bin also stands for its mirror image.
    is_alone = _is_own_mirror(positions(half, -2), length)
    return narrow(fft(where(is_alone, half, half * 2), length, inverse=True), -1, 0, 1)


def stft(x: Tensor, length: Dim, step: Dim, window: Tensor | None, *, onesided: bool) -> Tensor:
    """`[..., samples, parts]` as `[..., frames, bins, 2]`, without padding."""
    tracer, parts = x.tracer, _parts(x)
    length, samples = _checked_length(tracer, length), x.shape[-2]
    tracer.require(sym.at_least(step, 1), "the step must be positive, not {0}", step)
    message = "a signal of {0} samples is shorter than a frame of {1}"
    tracer.require(sym.at_least(samples, length), message, samples, length)
    step = checked_size(tracer, sym.minimum(step, sym.MAX_SIZE))
    count = checked_size(tracer, sym.floordiv(samples - length, step) + 1)
    # In a steady signal a bin is rounding noise, which in float32 often cancels to exactly 0.
    # Vocoders take the phases of short frames as atan(imaginary / real), and 0 / 0 would ruin them.
    dtype = F64 if sym.bounds(length)[1] <= _MAX_DIRECT else x.dtype
    frames = move_axis(x, -1, -2).apply(Frames(count, length, step)).astype(dtype)
    if window is not None:
        frames = frames * conform(window, [length], "the window").astype(dtype)
    frames = view(move_axis(frames, -3, -1), (*x.shape[:-2], count, length, parts))
    return (rfft if onesided else fft)(frames, length).astype(x.dtype)


def _checked_length(tracer: Tracer, length: Dim) -> Dim:
    tracer.require(sym.at_least(length, 1), "a transform cannot have the length {0}", length)
    return checked_size(tracer, length)


def _parts(x: Tensor) -> int:
    if x.rank >= 2 and not isinstance(x.shape[-1], int):
        raise NotStaticError(
            f"the last size of {x.type} says whether it is real or complex: fix it with shapes=",
            dimensions=sorted(symbol.name for symbol in sym.symbols(x.shape[-1])),
        )
    if x.rank < 2 or x.shape[-1] not in (1, 2):
        raise ShapeError(f"{x.type} needs a signal axis, and a last axis of size 1 or 2")
    return concrete(x.shape[-1:])[0]


def _is_own_mirror(bins: Tensor, length: Dim) -> Tensor:
    return equal(bins, 0) | equal(bins * 2, size_scalar(bins.tracer, length))


def _resized(x: Tensor, axis: int, size: Dim) -> Tensor:
    after = [size - old if other == x.axis(axis) else 0 for other, old in enumerate(x.shape)]
    return pad(x, [0] * x.rank, after, x.scalar(0))


def _spectrum(x: Tensor, length: Dim, bins: Dim, sign: int) -> Tensor:
    parts, leading = _parts(x), x.shape[:-2]
    rows = view(_resized(x, -2, length), (sym.product(leading), length, parts))
    result = _transform(move_axis(rows, 2, 1), bins, sign)
    return view(move_axis(result, 1, 2), (*leading, bins, 2))


def _transform(x: Tensor, bins: Dim, sign: int) -> Tensor:
    length = x.shape[2]
    if isinstance(length, int):
        # Real numbers halve the matrix, and so does a one-sided result.
        if sym.bounds(x.shape[1] * (bins - 1))[1] <= 2 * _MAX_DIRECT:
            return _last_pass(unsqueeze(x, [1]), bins, sign)
        return (_cooley_tukey if _radices(length) else _bluestein)(x, bins, sign)

    def is_power_of_two() -> Tensor:
        size = size_scalar(x.tracer, length)
        return equal(size & (size - 1), 0)

    def long() -> list[Tensor]:
        return cond(
            is_power_of_two(),
            lambda: [_cooley_tukey(x, bins, sign)],
            lambda: [_bluestein(x, bins, sign)],
        )

    is_short = size_scalar(x.tracer, length) <= _MAX_DIRECT
    return cond(is_short, lambda: [_last_pass(unsqueeze(x, [1]), bins, sign)], long)[0]


def _radices(length: int) -> list[int]:
    """A few factors of even size, the largest last. Empty if `length` has a large prime factor."""
    if length <= _MAX_DIRECT // 2:
        return [length]
    primes, rest = [], length
    for prime in range(2, _MAX_DIRECT + 1):
        while rest % prime == 0:
            primes.append(prime)
            rest //= prime
    if rest > 1:
        return []
    radices = [1] * math.ceil(math.log2(length) / math.log2(_MAX_RADIX))
    for prime in reversed(primes):
        radices = sorted([radices[0] * prime, *radices[1:]])
    return [radix for radix in radices if radix > 1]


def _cooley_tukey(x: Tensor, bins: Dim, sign: int) -> Tensor:
    """A length that is not fixed must be a power of two, and at least `_RADIX`."""
    tracer, (rows, _, length) = x.tracer, x.shape
    if isinstance(length, int):
        x = unsqueeze(x, [1])
        for radix in _radices(length)[:-1]:
            x = _pass(x, radix, sym.floordiv(x.shape[3], radix), sign)
        return _last_pass(x, bins, sign)
    x = _resized(x, 1, 2)
    doublings = doublings_to_reach(tracer, sym.floordiv(length, _RADIX))

    def size(exponent: Dim) -> Dim:
        return checked_size(tracer, *read_elements(power_of_two(tracer, exponent)))

    def step(number: Dim, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        before = number * _RADIX_BITS
        after = sym.minimum(before + _RADIX_BITS, doublings)
        done, radix, rest = size(before), size(after - before), size(doublings - after) * _RADIX
        following = _pass(view(states[0], (rows, done, 2, radix * rest)), radix, rest, sign)
        return [view(following, x.shape)], []

    [passed], _ = scan(tracer, sym.ceildiv(doublings, _RADIX_BITS), [x], step)
    return _last_pass(view(passed, (rows, size(doublings), 2, _RADIX)), bins, sign)


def _pass(x: Tensor, radix: Dim, rest: Dim, sign: int) -> Tensor:
    """`[rows, done, parts, radix * rest]` as the signals `[rows, radix * done, 2, rest]`.

    Bin `k` of signal `d` is bin `k * done + d` of the whole transform.
    """
    tracer, (rows, done, parts, length) = x.tracer, x.shape
    matrix = move_axis(_matrix(x, radix, radix, sign), 0, 1)
    product = matmul(tabulated(matrix), view(x, (rows, done, parts * radix, rest)), exact=True)
    product = transpose(view(product, (rows, done, 2, radix, rest)), [0, 3, 1, 2, 4])
    steps = view(iota(tracer, radix, F64), (radix, 1, 1, 1)) * iota(tracer, rest, F64)
    twiddled = _rotated(product, steps / size_as(tracer, length) * sign)
    return view(twiddled, (rows, radix * done, 2, rest))


def _last_pass(x: Tensor, bins: Dim, sign: int) -> Tensor:
    """`[rows, done, parts, radix]` as `[rows, 2, bins]`."""
    rows, done, parts, radix = x.shape
    needed = sym.ceildiv(bins, done) if isinstance(done, int) else radix
    matrix = tabulated(_matrix(x, radix, needed, sign))
    product = matmul(view(x, (rows, done, parts * radix)), matrix, exact=True)
    return narrow(view(move_axis(product, 1, 2), (rows, 2, needed * done)), 2, 0, bins)


def _matrix(x: Tensor, radix: Dim, bins: Dim, sign: int) -> Tensor:
    """`[parts * radix, 2 * bins]`: the first `bins` of a short transform, in real numbers."""
    tracer, parts = x.tracer, x.shape[2]
    steps = view(iota(tracer, radix, F64), (radix, 1, 1)) * iota(tracer, bins, F64)
    # An imaginary part is a quarter turn from a real one.
    quarters = view(iota(tracer, parts, F64), (parts, 1, 1, 1)) - view(iota(tracer, 2, F64), (2, 1))
    turns = steps / size_as(tracer, radix) * sign + quarters / 4
    return view(cos_of_turns(turns, x.dtype), (parts * radix, 2 * bins))


def _unit(turns: Tensor, dtype: DType) -> Tensor:
    """The complex numbers at those angles. `turns` has size 1 on the axis of their parts."""
    return cos_of_turns(turns - view(iota(turns.tracer, 2, F64), (2, 1)) / 4, dtype)


def _rotated(x: Tensor, turns: Tensor) -> Tensor:
    return _times(x, _unit(turns, x.dtype))


def _times(x: Tensor, table: Tensor) -> Tensor:
    """The product of `x`, real or complex, and complex numbers that depend on sizes alone."""
    if x.shape[-2] == 1:
        return x * tabulated(table)
    real, imaginary = narrow(table, -2, 0, 1), narrow(table, -2, 1, 1)
    signs = constant(x.tracer, [[-1], [1]], x.dtype)
    return x * tabulated(real) + narrow(x, -2, 1, 2, -1) * tabulated(imaginary * signs)


def _bluestein(x: Tensor, bins: Dim, sign: int) -> Tensor:
    """As `2jk = j**2 + k**2 - (k - j)**2`, it is a convolution with a chirp between two more."""
    tracer, length = x.tracer, x.shape[2]
    exponent = doublings_to_reach(tracer, length + bins - 1)
    size = checked_size(tracer, *read_elements(power_of_two(tracer, exponent)))

    def chirp(index: Tensor) -> Tensor:
        phase = elementwise(Fn.REM, index * index, size_scalar(tracer, 2 * length))
        return view(phase.astype(F64) / size_as(tracer, 2 * length), (1, 1, *index.shape)) * sign

    index = iota(tracer, size)
    lag = where(index < size_scalar(tracer, bins), index, size_scalar(tracer, size) - index)
    response = _cooley_tukey(_unit(-chirp(lag), x.dtype), size, _FORWARD)
    signal = _resized(_rotated(x, chirp(iota(tracer, length))), 2, size)
    spectrum = _cooley_tukey(signal, size, _FORWARD)
    product = _times(spectrum, response / size_as(tracer, size, x.dtype))
    return _rotated(_cooley_tukey(product, bins, _INVERSE), chirp(iota(tracer, bins)))
