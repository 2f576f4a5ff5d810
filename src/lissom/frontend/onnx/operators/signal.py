"""Fourier transforms, and the windows and filter banks that go with them."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop.scalar import F64, Fn
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor, fourier
from lissom.frontend.tensors.arithmetic import equal, exp, log, where
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.shaping import move_axis, view
from lissom.frontend.tensors.sizes import checked_size, require_true, size_as
from lissom.frontend.tensors.tables import cos_of_turns, tabulated
from lissom.frontend.tensors.tensor import elementwise

_MEL_BREAK_HERTZ = 700


@converts("DFT")
def _dft(node: Node) -> Tensor:
    x, inverse, onesided = node.input(), node.flag("inverse"), node.flag("onesided")
    axis = node.integer("axis", -2)
    if node.optional(2) is not None:
        node.scalar(2)
        axis = int(node.fixed(2).item())
    if x.axis(axis) == x.rank - 1:
        raise ShapeError(f"the last axis of {x.type} holds the parts of a number, not a signal")
    x = move_axis(x, axis, -2)
    length = 2 * x.shape[-2] - 2 if inverse and onesided else x.shape[-2]
    if node.optional(1) is not None:
        length = node.size(1)
    if not onesided:
        return move_axis(fourier.fft(x, length, inverse=inverse), -2, axis)
    _require_parts(x, 2 if inverse else 1)
    return move_axis((fourier.irfft if inverse else fourier.rfft)(x, length), -2, axis)


@converts("STFT")
def _stft(node: Node) -> Tensor:
    x, window, onesided = node.input(), node.optional(2), node.flag("onesided")
    # PyTorch's exporter leaves out the last axis of a real signal.
    x = view(x, (*x.shape, 1)) if x.rank == 2 else x
    if x.rank != 3:
        raise ShapeError(f"the signal must have rank 3, not {x.rank}")
    if onesided:
        _require_parts(x, 1)
    length = x.shape[1] if window is None else window.type.size
    if node.optional(3) is not None:
        length = node.size(3)
    return fourier.stft(x, length, node.size(1), window, onesided=onesided)


def _require_parts(x: Tensor, parts: int) -> None:
    kind = "real" if parts == 1 else "complex"
    message = f"this one-sided transform needs a {kind} input, with a last size of {{1}}, not {{0}}"
    x.tracer.require_equal(x.shape[-1], parts, message)


@converts("HannWindow")
def _hann_window(node: Node) -> Tensor:
    return _cosine_window(node, 0.5, -0.5)


@converts("HammingWindow")
def _hamming_window(node: Node) -> Tensor:
    if node.version < 29:
        return _cosine_window(node, 25 / 46, -21 / 46)
    return _cosine_window(node, node.number("alpha"), -node.number("beta"))


@converts("BlackmanWindow")
def _blackman_window(node: Node) -> Tensor:
    return _cosine_window(node, 0.42, -0.5, 0.08)


def _cosine_window(node: Node, mean: float, *harmonics: float) -> Tensor:
    tracer, dtype = node.tracer, node.dtype("output_datatype")
    size = checked_size(tracer, node.size(0))
    turns = iota(tracer, size, F64) / size_as(tracer, size if node.flag("periodic") else size - 1)
    result = turns.scalar(mean)
    for multiple, weight in enumerate(harmonics, 1):
        result = result + cos_of_turns(turns * multiple, F64) * weight
    return tabulated(result.astype(dtype))


@converts("MelWeightMatrix")
def _mel_weight_matrix(node: Node) -> Tensor:
    tracer, dtype = node.tracer, node.dtype("output_datatype")
    bands, length = (checked_size(tracer, node.size(index)) for index in range(2))
    bins, rate = sym.floordiv(length, 2) + 1, node.scalar(2).astype(F64)
    edges = [node.scalar(index).astype(F64) for index in (3, 4)]

    def bin_of(hertz: Tensor) -> Tensor:
        return elementwise(Fn.FLOOR, hertz * size_as(tracer, length + 1) / rate)

    for edge in map(bin_of, edges):
        is_inside = (edge >= 0) & (edge < size_as(tracer, bins))
        require_true(is_inside, "the edges must lie between 0 and half the sample rate")
    # The mel scale's factor cancels. As in ONNX's reference, the last corner stops a step short.
    low, high = (edge + _MEL_BREAK_HERTZ for edge in edges)
    shares = iota(tracer, bands + 2, F64) / size_as(tracer, bands + 2)
    corners = bin_of(low * exp(shares * log(high / low)) - _MEL_BREAK_HERTZ)
    left, peak, right = (narrow(corners, 0, start, bands) for start in range(3))
    row = view(iota(tracer, bins, F64), (bins, 1))
    slope = where(row < peak, (row - left) / (peak - left), (right - row) / (right - peak))
    weights = where(equal(row, peak), 1, where((left < row) & (row < right), slope, 0))
    return tabulated(weights.astype(dtype))
