"""Quotients and roots are rounded exactly, also by a driver whose own are a few units off."""

import dataclasses

import numpy as np
import pytest

import lissom
from lissom.runtime.assembler import assemble
from support.onnx_models import compilation, parse

MODEL = parse("(float[n] a, float[n] b) => (q, r) { q = Div(a, b) r = Sqrt(a) }")
SLOPPY = b"""\
#undef DIVIDES_EXACTLY
static inline float off(float x) {
  return isnormal(x) && fabs(x) < 1e38f ? as_float(as_int(x) + (as_int(x) & 4 ? 2 : -2)) : x;
}
"""
ROUGH_OPERATIONS = [b"a / b", b"x / y", b"fma(-q, y, x) / y", b"sqrt(y)"]


def sloppy(source):
    """Each division and root of the source is two units in the last place off."""
    for operation in ROUGH_OPERATIONS:
        assert operation in source
        source = source.replace(b"= " + operation + b";", b"= off(" + operation + b");")
    return SLOPPY + source


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("driver", [lambda source: source, sloppy], ids=["real", "sloppy"])
def test_quotients_and_roots_have_the_bits_of_ieee(driver):
    program = compilation(MODEL, "opencl").program()
    build = dataclasses.replace(program.device_build, code=driver(program.device_build.code))
    vm = lissom.VirtualMachine(assemble(dataclasses.replace(program, device_build=build)))

    rng = np.random.default_rng(0)
    whole = rng.integers(1, 4000, (2, 50_000))
    specials = [0, -0.0, 1, -3, 1e-38, 3e38, np.inf, -np.inf, np.nan]
    pairs = [
        [whole[0] * whole[1], whole[1]],
        [whole[0] ** 2, whole[1]],
        rng.standard_normal((2, 50_000)) * 10.0 ** rng.integers(-18, 18, (2, 50_000)),
        np.reshape(np.meshgrid(specials, specials), (2, -1)),
    ]
    a, b = np.concatenate(pairs, axis=1).astype(np.float32)
    quotient, root = (x.numpy() for x in vm.run(a, b))
    is_subnormal = np.abs(a / b) < np.finfo(np.float32).tiny
    np.testing.assert_array_equal(quotient[~is_subnormal], (a / b)[~is_subnormal])
    np.testing.assert_allclose(quotient[is_subnormal], (a / b)[is_subnormal], atol=2e-45)
    np.testing.assert_array_equal(root, np.sqrt(a))
