"""ONNX's DFT against NumPy's transforms in float64."""

import numpy as np

import lissom
from support.onnx_models import parse

_MAX_ERROR = 4
"""In units of the dtype's epsilon, relative to the norm of a row. NumPy's own is about 1."""


def dft_model(kind, length=None, dtype="float", parts=None):
    """`kind` names a function of `np.fft`. Without a `length`, that is the second input."""
    parts = parts or (1 if kind == "rfft" else 2)
    attributes = f"inverse={int(kind.startswith('i'))}, onesided={int('r' in kind)}"
    body = f"=> (y) {{ y = DFT<{attributes}>(x, length) }}"
    if length is None:
        return parse(f"({dtype}[rows, n, {parts}] x, int64 length) {body}")
    return parse(f"({dtype}[rows, {_points(kind, length)}, {parts}] x) {body}", length=length)


def signals(kind, length, rows, dtype="float", parts=None):
    shape = (rows, _points(kind, length), parts or (1 if kind == "rfft" else 2))
    return np.random.default_rng(length).standard_normal(shape).astype(dtype[0])


def assert_transforms(kind, length, x, y):
    z = _numbers(x)
    expected = getattr(np.fft, kind)(z.real if kind == "rfft" else z, length)
    assert y.dtype == x.dtype
    assert y.shape[:2] == expected.shape
    errors, norms = (np.linalg.norm(a, axis=1) for a in (_numbers(y) - expected, expected))
    assert (errors <= _MAX_ERROR * np.finfo(x.dtype).eps * norms).all(), (length, errors / norms)


def check_fixed_length(target, kind, length, dtype="float", parts=None):
    """Its counts of rows take each algorithm, with whole and partial vectors."""
    exe = lissom.compile(dft_model(kind, length, dtype, parts), target)
    vm = lissom.VirtualMachine(exe)
    for rows in (0, 1, 9, 35):
        x = signals(kind, length, rows, dtype, parts)
        assert_transforms(kind, length, x, vm.run(x).numpy())
    return exe


def _points(kind, length):
    return length // 2 + 1 if kind == "irfft" else length


def _numbers(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]
