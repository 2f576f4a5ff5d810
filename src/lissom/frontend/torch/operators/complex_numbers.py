"""The operators that take or give complex tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, F64, Fn
from lissom.compiler.sym import Dim
from lissom.errors import UnsupportedError
from lissom.frontend.tensors import Tensor, fourier
from lissom.frontend.tensors.arithmetic import exp, hypot, power
from lissom.frontend.tensors.indexing import pad
from lissom.frontend.tensors.shaping import expand, move_axis, unsqueeze
from lissom.frontend.tensors.tensor import elementwise
from lissom.frontend.tensors.trigonometry import atan2
from lissom.frontend.torch.call import Call, Operand
from lissom.frontend.torch.complex_numbers import Complex, part_by_part
from lissom.frontend.torch.operators.arithmetic import scaled
from lissom.frontend.torch.operators.indexing import select
from lissom.frontend.torch.registry import CONVERTERS, converts, converts_complex
from lissom.frontend.torch.scalars import Scalar

_LINEAR = """
    _unsafe_view alias cat chunk clone contiguous detach detach_ expand expand_as flatten.using_ints
    flip index.Tensor index_select lift_fresh_copy mean mean.dim narrow neg permute repeat reshape
    roll select.int select_scatter slice.Tensor slice_scatter split.Tensor split_with_sizes squeeze
    squeeze.dim squeeze.dims stack sum sum.dim_IntList t transpose.int unbind.int unflatten.int
    unsqueeze view where.self zeros zeros_like new_zeros empty.memory_format
"""
_UNSCALED, _BY_ROOT, _BY_LENGTH = range(3)


def _linear(name: str, call: Call, *arguments: object) -> object:
    return part_by_part(functools.partial(CONVERTERS[name], call), *arguments)


for _name in _LINEAR.split():
    converts_complex(_name)(functools.partial(_linear, _name))


def _promoted(call: Call, x: Complex | Operand | complex) -> Complex:
    if isinstance(x, Complex):
        return x.map(call.operand)
    if isinstance(x, complex):
        return Complex(call.operand(x.real), call.operand(x.imag))
    real = call.operand(x)
    return Complex(real, call.full(real.shape, 0, real.dtype))


@converts_complex("_to_copy to.dtype to.device to.dtype_layout type_as")
def _cast(call: Call, x: Complex | Tensor, other: object = None) -> Complex | Tensor:
    if call.gives_complex:
        return _promoted(call, x)
    assert isinstance(x, Complex)
    return call.tensor(x.real) | call.tensor(x.imaginary) if call.dtype == BOOL else x.real


@converts_complex("copy")
def _copy(call: Call, x: Complex | Tensor, source: Complex | Tensor) -> Complex | Tensor:
    z = _cast(call, source)
    return (
        z.map(lambda part: expand(part, x.shape)) if isinstance(z, Complex) else expand(z, x.shape)
    )


@converts_complex("constant_pad_nd")
def _pad(call: Call, z: Complex, amounts: Sequence[Dim], fill: Scalar | complex) -> Complex:
    padded, value = functools.partial(CONVERTERS["constant_pad_nd"], call), _promoted(call, fill)
    return Complex(
        padded(z.real, amounts, value.real), padded(z.imaginary, amounts, value.imaginary)
    )


@converts_complex("polar")
def _polar(call: Call, radius: Tensor, angle: Tensor) -> Complex:
    return Complex(radius * elementwise(Fn.COS, angle), radius * elementwise(Fn.SIN, angle))


@converts_complex("mul.Tensor mul.Scalar")
def _multiply(call: Call, x: Complex | Operand, y: Complex | Operand) -> Complex:
    a, b = _promoted(call, x), _promoted(call, y)
    return Complex(
        a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real
    )


@converts_complex("div.Tensor div.Scalar")
def _divide(call: Call, x: Complex | Operand, y: Complex | Operand) -> Complex:
    b = _promoted(call, y)
    size = hypot(b.real, b.imaginary)
    return _multiply(call, x, b.conjugate().map(lambda part: part / size)).map(
        lambda part: part / size
    )


def _add(
    sign: int, call: Call, x: Complex | Operand, y: Complex | Operand, alpha: Scalar
) -> Complex:
    a, b = _promoted(call, x), _promoted(call, y) if alpha == 1 else _multiply(call, y, alpha)
    b = b.map(lambda part: scaled(part, part.scalar(sign)))
    return Complex(a.real + b.real, a.imaginary + b.imaginary)


converts_complex("add.Tensor add.Scalar")(functools.partial(_add, 1))
converts_complex("sub.Tensor sub.Scalar")(functools.partial(_add, -1))
converts_complex("complex")(lambda call, a, b: Complex(expand(a, b.shape), expand(b, a.shape)))
converts_complex("view_as_complex")(lambda call, x: Complex.of_pairs(x))
converts_complex("view_as_real")(lambda call, z: z.pairs())
converts_complex("real")(lambda call, z: z.real)
converts_complex("imag")(lambda call, z: z.imaginary)
converts_complex("conj _conj conj_physical _conj_physical")(lambda call, z: z.conjugate())
converts_complex("resolve_conj resolve_neg")(lambda call, z: z)
converts_complex("abs")(lambda call, z: hypot(z.real, z.imaginary))
converts_complex("angle")(lambda call, z: atan2(z.imaginary, z.real))
converts_complex("exp")(lambda call, z: _polar(call, exp(z.real), z.imaginary))
converts_complex("operator::getitem")(lambda call, results, position: results[position])
converts_complex("_assert_tensor_metadata")(lambda call, *arguments: None)
converts_complex("sym_size.int")(lambda call, z, axis: z.shape[axis])


def _along(
    transform: Callable[[Tensor, Dim], Tensor], pairs: Tensor, axis: int, length: Dim
) -> Tensor:
    return move_axis(transform(move_axis(pairs, axis, -2), length), -2, axis)


def _normalized(call: Call, x: Tensor, count: Dim, normalization: int, *, inverse: bool) -> Tensor:
    """An `inverse` transform has already divided by the `count`."""
    halves = _BY_LENGTH * inverse - normalization
    if halves == 0:
        return x
    return x * call.tensor(power(call.tensor(count, F64), call.tensor(halves / 2, F64)))


@converts_complex("_fft_c2c")
def _transform(
    call: Call, z: Complex, axes: Sequence[int], normalization: int, forward: bool
) -> Complex:
    pairs = z.pairs()
    for axis in map(z.real.axis, axes):
        pairs = _along(
            functools.partial(fourier.fft, inverse=not forward), pairs, axis, z.shape[axis]
        )
    count = sym.product(z.shape[axis] for axis in axes)
    return Complex.of_pairs(_normalized(call, pairs, count, normalization, inverse=not forward))


@converts_complex("_fft_r2c")
def _real_transform(
    call: Call, x: Tensor, axes: Sequence[int], normalization: int, onesided: bool
) -> Complex:
    last = x.axis(axes[-1])
    pairs = _along(
        fourier.rfft if onesided else fourier.fft, unsqueeze(x, [-1]), last, x.shape[last]
    )
    pairs = _normalized(call, pairs, x.shape[last], normalization, inverse=False)
    return _transform(call, Complex.of_pairs(pairs), axes[:-1], normalization, True)


@converts_complex("_fft_c2r")
def _inverse_real_transform(
    call: Call, z: Complex, axes: Sequence[int], normalization: int, length: Dim
) -> Tensor:
    pairs = _transform(call, z, axes[:-1], normalization, False).pairs()
    signal = select(_along(fourier.irfft, pairs, z.real.axis(axes[-1]), length), -1, 0)
    return _normalized(call, signal, length, normalization, inverse=True)


@converts_complex("stft")
def _short_time_transform(
    call: Call,
    x: Complex | Tensor,
    length: Dim,
    step: Dim | None,
    window_length: Dim | None,
    window: Complex | Tensor | None,
    normalized: bool,
    onesided: bool | None,
    as_complex: bool | None,
    align_to_window: bool | None,
) -> Complex | Tensor:
    if isinstance(window, Complex) or align_to_window:
        raise UnsupportedError("a complex window, or align_to_window, is not supported")
    if window is None:
        window = call.full([length if window_length is None else window_length], 1)
    spare = length - window.shape[0]
    window = pad(
        call.tensor(window), [sym.floordiv(spare, 2)], [sym.ceildiv(spare, 2)], call.tensor(0)
    )
    pairs = x.pairs() if isinstance(x, Complex) else unsqueeze(x, [-1])
    step = sym.floordiv(length, 4) if step is None else step
    onesided = isinstance(x, Tensor) if onesided is None else onesided
    pairs = move_axis(
        fourier.stft(call.tensor(pairs), length, step, window, onesided=onesided), -2, -3
    )
    pairs = _normalized(call, pairs, length, _BY_ROOT if normalized else _UNSCALED, inverse=False)
    return Complex.of_pairs(pairs) if call.gives_complex else pairs


converts("stft")(_short_time_transform)
