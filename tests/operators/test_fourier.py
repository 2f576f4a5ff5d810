"""Each algorithm for Fourier transforms, its accuracy, and the size of its tables."""

import numpy as np
import pytest

import lissom
from support.fourier import assert_transforms, check_fixed_length, dft_model, signals

RUN_TIME_LENGTHS = [*range(1, 34), 45, 400, 486, 882, 1001, 1024, 3375, 4099, 8192, 16000, 20014]


@pytest.mark.parametrize(
    ("kind", "length", "dtype", "parts"),
    [
        ("rfft", 400, "float", 1),
        ("irfft", 2 * 3 * 7 * 11, "float", 2),
        ("rfft", 1024, "double", 1),
        ("irfft", 1024, "float", 2),
        ("ifft", 3 * 3 * 3 * 17, "float", 2),
        ("rfft", 441, "float", 1),
        ("irfft", 441, "double", 2),
        ("irfft", 2 * 521, "float", 2),
        ("fft", 100, "float", 1),
        ("ifft", 131, "float", 1),
    ],
)
def test_fixed_length(target, kind, length, dtype, parts):
    check_fixed_length(target, kind, length, dtype, parts)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rfft", "irfft", "fft", "ifft"])
def test_length_at_run_time(kind):
    vm = lissom.VirtualMachine(lissom.compile(dft_model(kind)))
    for length in RUN_TIME_LENGTHS:
        for rows in (1, 19):
            x = signals(kind, length, rows)
            assert_transforms(kind, length, x, vm.run(x, np.array(length)).numpy())


@pytest.mark.parametrize("length", [1 << 18, 100_003])
def test_a_long_signal_is_accurate_and_its_file_is_linear(length, tmp_path):
    exe = lissom.compile(dft_model("rfft", length))
    x = signals("rfft", length, 1)
    assert_transforms("rfft", length, x, lissom.VirtualMachine(exe).run(x).numpy())
    lissom.save(exe, tmp_path / "model.lsm")
    assert (tmp_path / "model.lsm").stat().st_size < 16 * x.nbytes


@pytest.mark.parametrize("length", [12, 400, 441, 521, 1024])
def test_rows_are_independent_and_real_bins_have_a_phase_of_0_or_pi(length):
    vm = lissom.VirtualMachine(lissom.compile(dft_model("rfft", length)))
    for rows in (5, 20):
        x = signals("rfft", length, rows)
        x[1] = np.nan
        x[2] *= 1e20
        x, y = (np.delete(array, 1, 0) for array in (x, vm.run(x).numpy()))
        assert_transforms("rfft", length, x, y)
        imaginary = y[:, [0] if length % 2 else [0, -1], 1]
        assert not imaginary.any()
        assert not np.signbit(imaginary).any()
