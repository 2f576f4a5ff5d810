"""Results that are right in a norm, but on whose exact zeros or order a model depends."""

import numpy as np
import pytest

import lissom
from support.onnx_models import parse


def test_no_bin_of_a_short_steady_frame_is_exactly_zero():
    window = (0.5 - 0.5 * np.cos(np.arange(20, dtype=np.float32) * (np.pi / 10))).astype(np.float32)
    model = parse("(float[n, 20, 1] x) => (y) { y = STFT(x, step, w) }", step=5, w=window)
    levels = np.linspace(0.01, 1, 500, dtype=np.float32)
    x = np.repeat(levels, 20).reshape(-1, 20, 1)
    spectra = lissom.VirtualMachine(lissom.compile(model)).run(x).numpy()
    assert spectra.any(axis=-1).all()


@pytest.mark.parametrize("dtype", ["float", "double", "int8", "uint16", "int64", "uint64"])
def test_long_rows_sort_stably_over_the_whole_range(dtype):
    model = parse(
        f"({dtype}[1, n] x) => (i) {{ n = Shape<start = 1>(x) v, i = TopK<largest = 0>(x, n) }}"
    )
    vm = lissom.VirtualMachine(lissom.compile(model))
    kind = np.dtype({"float": "f4", "double": "f8"}.get(dtype, dtype))
    for length in (256, 257, 3000):
        bits = np.random.default_rng(length).bytes(500 * kind.itemsize)
        x = np.resize(np.frombuffer(bits, kind), (1, length))
        np.testing.assert_array_equal(vm.run(x), np.argsort(x, kind="stable"))
