"""Fourier transforms. A complex number is a pair on the last axis."""

from __future__ import annotations

from lissom import ops
from lissom.compiler.sym import Dim
from lissom.frontend.script.arrays.arguments import dim_of, real
from lissom.frontend.script.arrays.tables import implements
from lissom.frontend.script.values import Value
from lissom.frontend.tensors import ShapeError, Tensor, Tracer, fourier
from lissom.frontend.tensors.shaping import conform, squeeze, unsqueeze


def _pairs(tracer: Tracer, z: Value) -> Tensor:
    x = real(tracer, z)
    if x.rank < 2:
        raise ShapeError(f"complex signals have the shape [..., points, 2], not {x.type}")
    return conform(x, [*x.shape[:-1], 2], "a complex signal")


def _length(tracer: Tracer, n: Value, default: Dim) -> Dim:
    return default if n is None else dim_of(tracer, n)


@implements(ops.fft)
def _fft(tracer: Tracer, z: Value, n: Value = None) -> Tensor:
    x = _pairs(tracer, z)
    return fourier.fft(x.widened(), _length(tracer, n, x.shape[-2])).astype(x.dtype)


@implements(ops.ifft)
def _ifft(tracer: Tracer, z: Value, n: Value = None) -> Tensor:
    x = _pairs(tracer, z)
    return fourier.fft(x.widened(), _length(tracer, n, x.shape[-2]), inverse=True).astype(x.dtype)


@implements(ops.rfft)
def _rfft(tracer: Tracer, x: Value, n: Value = None) -> Tensor:
    signal = real(tracer, x)
    length = _length(tracer, n, signal.shape[signal.axis(-1)])
    return fourier.rfft(unsqueeze(signal.widened(), [-1]), length).astype(signal.dtype)


@implements(ops.irfft)
def _irfft(tracer: Tracer, z: Value, n: Value = None) -> Tensor:
    x = _pairs(tracer, z)
    signal = fourier.irfft(x.widened(), _length(tracer, n, 2 * x.shape[-2] - 2))
    return squeeze(signal, [-1]).astype(x.dtype)
