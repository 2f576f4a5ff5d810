"""Discrete Fourier transforms along the axis before the last, which holds the parts of a number.

That last axis has size 1 for real numbers and 2 for complex ones. Within this module, signals are
`[rows, length, parts]`.

The primitive `Fourier` transforms many short signals at once. A long signal becomes a matrix, whose
columns and rows are such batches (the four-step algorithm). A length with a large prime factor
becomes a convolution (Bluestein's algorithm).
"""

from __future__ import annotations

from collections.abc import Callable

from lissom.compiler import sym
from lissom.compiler.graph.types import concrete
from lissom.compiler.loop.scalar import F64, DType, Fn
from lissom.compiler.ops import Fourier, Frames
from lissom.compiler.sym import Dim, Shape
from lissom.frontend.diagnostics import NotStaticError, ShapeError
from lissom.frontend.tensors.arithmetic import equal, where
from lissom.frontend.tensors.control import choose
from lissom.frontend.tensors.creation import iota, positions
from lissom.frontend.tensors.fourier_lengths import fast_length, is_smooth, two_factors
from lissom.frontend.tensors.indexing import flip, narrow, pad
from lissom.frontend.tensors.items import only_tensors
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.shaping import concat, conform, move_axis, unsqueeze, view
from lissom.frontend.tensors.sizes import checked_size, size_as, size_scalar
from lissom.frontend.tensors.tables import cos_of_turns, tabulated
from lissom.frontend.tensors.tensor import Tensor, constant, elementwise
from lissom.frontend.tensors.tracer import Tracer

_MAX_DIRECT = 16
"""Up to this many numbers in a signal, one matrix product is faster than `Fourier`."""
_MAX_AWKWARD_DIRECT = 256
"""The same, where the length has a large prime factor, or is odd for a real signal."""
_MAX_LONE_POINTS = 240
"""Up to this many complex numbers, `Fourier` is fastest even if most of its lanes are idle."""
_MAX_POINTS = 4096
"""Up to this many, a vector of signals fits in the second level of cache."""
_MIN_ROWS = 8
"""With fewer, it is faster to fill the lanes from within each signal."""
_SHORT_FRAME = 128


def fft(x: Tensor, length: Dim, *, inverse: bool = False) -> Tensor:
    """Transforms `x`, cut or zero-padded to `length`. The inverse divides by the length."""
    return _transform_rows(x, Fourier(_checked_length(x.tracer, length), inverse))


def rfft(x: Tensor, length: Dim) -> Tensor:
    """The first `length // 2 + 1` results of `fft`, for a real `x`."""
    return _transform_rows(x, Fourier(_checked_length(x.tracer, length), real=True))


def irfft(x: Tensor, length: Dim) -> Tensor:
    """The real signal of that `length` whose `rfft` is `x`."""
    return _transform_rows(x, Fourier(_checked_length(x.tracer, length), inverse=True, real=True))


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
    dtype = F64 if sym.bounds(length)[1] <= _SHORT_FRAME else x.dtype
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


def _resized(x: Tensor, axis: int, size: Dim) -> Tensor:
    after = [size - old if other == x.axis(axis) else 0 for other, old in enumerate(x.shape)]
    return pad(x, [0] * x.rank, after, x.scalar(0))


def _either(
    tracer: Tracer,
    holds: Dim,
    shape: Shape,
    then: Callable[[], Tensor],
    otherwise: Callable[[], Tensor],
) -> Tensor:
    """One of two ways to compute a tensor of that `shape`."""
    results = choose(
        tracer, holds, lambda: [view(then(), shape)], lambda: [view(otherwise(), shape)]
    )
    return view(only_tensors(results, "a transform")[0], shape)


def _transform_rows(x: Tensor, op: Fourier) -> Tensor:
    parts, leading = _parts(x), x.shape[:-2]
    (points, wanted_parts), result_shape = op.row_shapes
    rows = view(_resized(x, -2, points), (sym.product(leading), points, parts))
    if parts != wanted_parts and not op.real:
        result = _mirrored(_transform(rows, Fourier(op.length, real=True)), op)
    else:
        result = _transform(_resized(rows, 2, wanted_parts), op)
    return view(result, (*leading, *result_shape))


def _mirrored(half: Tensor, op: Fourier) -> Tensor:
    """The result of the complex `op` for a real signal, from the first half of its spectrum."""
    bins = half.shape[1]
    others = narrow(half, 1, op.length - bins, op.length - bins, -1)
    if not op.inverse:
        return concat([half, _conjugate(others)], 1)
    length = size_as(half.tracer, op.length, half.dtype)
    return concat([_conjugate(half) / length, others / length], 1)


def _transform(x: Tensor, op: Fourier) -> Tensor:
    """What `op` means for the rows of `x`, at any length."""
    tracer, rows, length = x.tracer, x.shape[0], op.length
    shape = (rows, *op.row_shapes[1])
    fits = is_smooth(tracer, length) * (1 - sym.mod(length, 2) if op.real else 1)
    numbers = length if op.real else 2 * length
    if isinstance(numbers, int) and numbers <= (_MAX_DIRECT if fits else _MAX_AWKWARD_DIRECT):
        flat = view(x, (rows, sym.product(x.shape[1:])))
        return view(matmul(flat, constant(tracer, op.matrix(), x.dtype), exact=True), shape)
    if not op.real:
        return _complex_transform(x, length, op.inverse)
    return _either(
        tracer,
        fits * _suits_primitive(rows, numbers),
        shape,
        lambda: _primitive(unsqueeze(x, [0]), op),
        lambda: _through_complex(x, op),
    )


def _suits_primitive(rows: Dim, numbers: Dim) -> Dim:
    is_batch = sym.at_least(rows, _MIN_ROWS) * sym.at_least(2 * _MAX_POINTS, numbers)
    return sym.either(sym.at_least(2 * _MAX_LONE_POINTS, numbers), is_batch)


def _primitive(x: Tensor, op: Fourier) -> Tensor:
    turns = iota(x.tracer, op.length, F64) / -size_as(x.tracer, op.length)
    roots = view(_unit(turns, x.dtype), (op.length, 2))
    return view(x, (*x.shape[:2], *op.row_shapes[0])).apply(op, roots)


def _through_complex(x: Tensor, op: Fourier) -> Tensor:
    """A real transform. If its length is even, each pair of samples is one complex number."""
    tracer, rows, length = x.tracer, x.shape[0], op.length
    half, is_odd = sym.floordiv(length, 2), sym.mod(length, 2)
    points = half + is_odd * (half + 1)
    points = points if isinstance(points, int) else tracer.name_size(points)
    bins = points if op.inverse else sym.minimum(points, half + 1)
    shape = (rows, *op.row_shapes[1])

    def transformed(if_odd: Callable[[], Tensor], if_even: Callable[[], Tensor]) -> Tensor:
        z = _either(tracer, is_odd, (rows, points, 2), if_odd, if_even)
        if is_odd == 0 and is_smooth(tracer, points) == 1:
            return _four_step(z, op.inverse)  # The caller has ruled out the primitive.
        return _complex_transform(z, bins, op.inverse)

    if op.inverse:
        x = _with_real_ends(x, length)
        # With an odd length, each bin but the first also stands for its mirror image.
        z = transformed(
            lambda: _resized(where(equal(positions(x, 1), 0), x, x * 2), 1, length),
            lambda: narrow(_untangled(x, op), 1, 0, half),
        )
        return _either(tracer, is_odd, shape, lambda: narrow(z, 2, 0, 1), lambda: z)
    z = transformed(lambda: _resized(x, 2, 2), lambda: x)
    return _either(
        tracer,
        is_odd,
        shape,
        lambda: _with_real_ends(z, length),
        lambda: _untangled(view(concat([z, narrow(z, 1, 0, 1)], 1), shape), op),
    )


def _with_real_ends(spectrum: Tensor, length: Dim) -> Tensor:
    """A bin that is its own mirror image has no imaginary part."""
    bins = positions(spectrum, 1)
    is_own_mirror = equal(bins, 0) | equal(bins * 2, size_scalar(bins.tracer, length))
    return where(is_own_mirror & equal(positions(spectrum, 2), 1), 0, spectrum)


def _untangled(z: Tensor, op: Fourier) -> Tensor:
    """Between a real signal's spectrum, and that of its pairs of samples as complex numbers.

    The latter has its first bin again at its end.
    """
    tracer, mirror = z.tracer, flip(z, 1)
    turns = iota(tracer, z.shape[1], F64) / size_as(tracer, op.length) + 0.25
    cosine, sine = _parts_of(_unit(turns if op.inverse else -turns, z.dtype))
    even, odd = z + _conjugate(mirror), z - _conjugate(mirror)
    return (even + odd * cosine + (_times_i(z) - flip(mirror, 2)) * sine) * 0.5


def _complex_transform(x: Tensor, bins: Dim, inverse: bool) -> Tensor:
    """Only the first `bins`, which shortens Bluestein's convolution."""
    rows, length, _ = x.shape
    return _either(
        x.tracer,
        is_smooth(x.tracer, length),
        (rows, bins, 2),
        lambda: narrow(_smooth_transform(x, inverse), 1, 0, bins),
        lambda: _bluestein(x, bins, inverse),
    )


def _smooth_transform(x: Tensor, inverse: bool = False) -> Tensor:
    rows, length, _ = x.shape
    return _either(
        x.tracer,
        _suits_primitive(rows, 2 * length),
        x.shape,
        lambda: _primitive(unsqueeze(x, [0]), Fourier(length, inverse)),
        lambda: _four_step(x, inverse),
    )


def _four_step(x: Tensor, inverse: bool) -> Tensor:
    """Transforms the columns of a matrix, rotates each result, and transforms the rows."""
    tracer, (rows, length, _) = x.tracer, x.shape
    height, width = two_factors(tracer, length)
    y = _primitive(move_axis(view(x, (rows, height, width, 2)), 1, 2), Fourier(height, inverse))
    steps = unsqueeze(iota(tracer, width, F64), [1]) * iota(tracer, height, F64)
    turns = view(steps, (length,)) / size_as(tracer, length)
    y = _times(view(y, x.shape), _unit(turns if inverse else -turns, x.dtype))
    y = move_axis(view(y, (rows, width, height, 2)), 1, 2)
    return view(_primitive(y, Fourier(width, inverse, transposed=True)), x.shape)


def _bluestein(x: Tensor, bins: Dim, inverse: bool) -> Tensor:
    """As `2jk = j**2 + k**2 - (k - j)**2`, it is a convolution with a chirp between two more."""
    tracer, length = x.tracer, x.shape[1]
    size = fast_length(tracer, length + bins - 1)

    def chirp(index: Tensor, dtype: DType) -> Tensor:
        phase = elementwise(Fn.REM, index * index, size_scalar(tracer, 2 * length))
        turns = phase.astype(F64) / size_as(tracer, 2 * length)
        return _unit(turns if inverse else -turns, dtype)

    index = iota(tracer, size)
    lag = where(index < size_scalar(tracer, bins), index, size_scalar(tracer, size) - index)
    # A table that is computed at compile time can afford float64.
    dtype = F64 if isinstance(size, int) else x.dtype
    response = _smooth_transform(unsqueeze(_conjugate(chirp(lag, dtype)), [0]))
    response = response / size_as(tracer, size, dtype)
    response = response / size_as(tracer, length, dtype) if inverse else response
    signal = _resized(_times(x, chirp(iota(tracer, length), x.dtype)), 1, size)
    product = _times(_smooth_transform(signal), response.astype(x.dtype))
    # Between conjugates a forward transform is an inverse one, so both share their kernels.
    convolved = narrow(_smooth_transform(_conjugate(product)), 1, 0, bins)
    return _conjugate(_times(convolved, _conjugate(chirp(iota(tracer, bins), x.dtype))))


def _unit(turns: Tensor, dtype: DType) -> Tensor:
    """The complex numbers at a vector of angles."""
    both = turns - constant(turns.tracer, [[0.0], [0.25]], F64)
    rounded = move_axis(cos_of_turns(both, F64).astype(dtype), 0, 1)
    if (table := tabulated(rounded)) is not rounded:
        return table
    # At run time, sines in float64 would take longer than the transform.
    return move_axis(cos_of_turns(both, dtype), 0, 1)


def _parts_of(table: Tensor) -> tuple[Tensor, Tensor]:
    table = tabulated(table)
    return tabulated(narrow(table, -1, 0, 1)), tabulated(narrow(table, -1, 1, 1))


def _times(z: Tensor, table: Tensor) -> Tensor:
    """The product with complex numbers that depend on sizes alone."""
    real, imaginary = _parts_of(table)
    return z * real + _times_i(z) * imaginary


def _times_i(z: Tensor) -> Tensor:
    return flip(z, -1) * constant(z.tracer, [-1, 1], z.dtype)


def _conjugate(z: Tensor) -> Tensor:
    return z * constant(z.tracer, [1, -1], z.dtype)
