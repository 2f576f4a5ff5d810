"""Quantised models: which kernels they get, and that those are exact."""

import ml_dtypes
import numpy as np
import pytest

import lissom
from lissom import _core
from lissom.measure.comparison import relative_error
from support.graphs import kernels_of
from support.onnx_models import (
    assert_same,
    compilation,
    engine_of,
    imported,
    interpreter,
    onnx_runtime,
    parse,
)
from support.products import INTEGER_PRODUCTS, edges

RNG = np.random.default_rng(0)


def assert_exact(products, target):
    model, feeds = products()
    engine = engine_of(lissom.compile(model, target))
    for feed in feeds:
        assert_same(engine(feed), interpreter(model)(feed))


@pytest.mark.parametrize("products", INTEGER_PRODUCTS)
def test_extreme_values_give_the_bits_of_the_interpreter(products, any_width):
    assert_exact(products, any_width)


@pytest.mark.skipif(not _core.host_has_feature("avxvnni"), reason="qemu lacks AVX-VNNI too")
@pytest.mark.parametrize("products", INTEGER_PRODUCTS)
def test_extreme_values_with_avx_vnni(products):
    assert_exact(products, "x86-64-v3+avxvnni")


@pytest.mark.parametrize(
    ("target", "precision", "instruction"),
    [
        ("x86-64-v3", "int8", "vpmaddwd"),
        ("x86-64-v3+avxvnni", "int8", "{vex}\tvpdpbusd"),
        ("x86-64-v4+avx512vnni", "int4", "vpdpbusd"),
        ("x86-64-v4+avx512bf16", "bf16", "vdpbf16ps"),
        ("aarch64+dotprod", "int8", "sdot"),
        ("aarch64+bf16", "bf16", "bfdot"),
    ],
)
def test_a_target_uses_its_dot_product(target, precision, instruction):
    weights = RNG.standard_normal((64, 64), np.float32)
    model = parse("(float[12, 64] x) => (y) { y = MatMul(x, w) }", w=weights)
    names = lissom.compile(model, target, precision=precision).primitive_ops
    code = "".join(compilation(model, target, precision=precision).assembly(x) for x in names)
    assert instruction in code
    assert "maddubsw" not in code, "it saturates"


def qdq_block(dtype):
    """Scales are powers of two, so that no rounding depends on the order of a sum."""
    text = """(float[n, 8, 9, 9] x) => (y) {
        q0 = QuantizeLinear(x, s0, z)  d0 = DequantizeLinear(q0, s0, z)
        f1 = DequantizeLinear<axis=0>(w1, ws, wz)  b1 = DequantizeLinear<axis=0>(bias, bs)
        c1 = Conv<pads=[1, 1, 1, 1]>(d0, f1, b1)  r1 = Relu(c1)
        q1 = QuantizeLinear(r1, s1, z)  d1 = DequantizeLinear(q1, s1, z)
        p = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(d1)
        q2 = QuantizeLinear(p, s1, z)  d2 = DequantizeLinear(q2, s1, z)
        f2 = DequantizeLinear<axis=0>(w2, ws, wz)  c2 = Conv(d2, f2)  sum = Add(c2, d2)
        q3 = QuantizeLinear(sum, s2, z)  y = DequantizeLinear(q3, s2, z)
    }"""
    scales = RNG.choice(np.float32([2**-8, 2**-9]), 20)
    return parse(
        text,
        s0=2.0**-5,
        s1=2.0**-4,
        s2=2.0**-3,
        ws=scales,
        bs=scales / 32,
        z=np.array(37, dtype),
        wz=np.zeros(20, np.int8),
        w1=edges(RNG, (20, 8, 3, 3), "int8"),
        w2=edges(RNG, (20, 20, 1, 1), "int8"),
        bias=RNG.integers(-9000, 9000, 20, np.int32),
    )


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_qdq_pairs_fuse_into_integer_products(dtype, target):
    model, feed = qdq_block(dtype), {"x": RNG.standard_normal((2, 8, 9, 9), np.float32)}
    exe = lissom.compile(model, target)
    assert_same(engine_of(exe)(feed), onnx_runtime(model)(feed), 0)
    calls = lissom.VirtualMachineProfiler(exe).profile(feed).calls
    written = [x.partition("[")[0][1:] for row in calls for x in row["outputs"]]
    assert written == ["8", "8", "32", "32"], "two products, a pool and the last transpose"


def test_dynamic_quantisation_rescales_in_the_product():
    text = """(float[n, 64] x) => (y) {
        q, s, z = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, z, wz)
        f = Cast<to=1>(sums)  both = Mul(s, ws)  scaled = Mul(f, both)  y = Relu(scaled)
    }"""
    model = parse(text, w=edges(RNG, (64, 40), "int8"), wz=np.int8(0), ws=0.01)
    assert "packed_mat_mul" in kernels_of(imported(model))[-1]
    feed = {"x": RNG.standard_normal((7, 64), np.float32)}
    # Without VNNI, ONNX Runtime's sums of such weights saturate.
    assert_same(engine_of(lissom.compile(model))(feed), interpreter(model)(feed))


def n_bits(bits, block):
    text = f"""(float[n, 512] x) => (y) {{
        y = com.microsoft.MatMulNBits<K=512, N=1000, bits={bits}, block_size={block}>(x, w, s, z) }}
    """
    blocks = 512 // block
    return parse(
        text,
        w=RNG.integers(256, size=(1000, blocks, block * bits // 8), dtype=np.uint8),
        s=RNG.uniform(0.01, 0.02, 1000 * blocks).astype(np.float32),
        z=RNG.integers(256, size=1000 * blocks * bits // 8, dtype=np.uint8),
    )


def blocked_dequantize():
    text = """(float[n, 512] x) => (y) {
        f = DequantizeLinear<axis=0, block_size=64>(w, s)  y = MatMul(x, f) }"""
    codes = RNG.integers(-8, 8, (512, 1000)).astype(ml_dtypes.int4)
    return parse(text, w=codes, s=RNG.uniform(0.01, 0.02, (8, 1000)).astype(np.float32))


@pytest.mark.parametrize(
    ("model", "bits"),
    [(n_bits(2, 128), 2), (n_bits(4, 32), 4), (n_bits(8, 64), 8), (blocked_dequantize(), 4)],
    ids=["2 bits", "4 bits", "8 bits", "DequantizeLinear"],
)
@pytest.mark.parametrize(("precision", "error"), [("f32", 1e-5), ("int8", 1e-2)])
def test_quantised_weights_are_not_expanded(model, bits, precision, error):
    exe = lissom.compile(model, precision=precision)
    assert len(exe.save()[0]) < 512 * 1000 * (bits + 3.5) / 8
    vm = lissom.VirtualMachine(exe)
    for rows in (1, 20):
        feed = {"x": RNG.standard_normal((rows, 512), np.float32)}
        assert relative_error([vm.run(feed).numpy()], onnx_runtime(model)(feed)) < error
    assert vm.memory_stats()["peak_bytes"] < 512 * 1000


@pytest.mark.parametrize(
    ("blocks", "axis", "span", "is_kept"),
    [
        (1, 1, (300, 900, 1), True),
        (1, 1, (999, 100, -3), True),
        (1, 0, (7, 263, 1), True),
        (8, 0, (128, 384, 1), True),
        (8, 0, (100, 356, 1), False),
        (8, 0, (0, 512, 2), False),
    ],
)
def test_a_slice_of_quantised_weights_takes_its_own_scales(blocks, axis, span, is_kept):
    """As does each direction of a quantised LSTM. A slice that cuts blocks must be expanded."""
    text = f"""(float[n, {256 if axis == 0 else 512}] x) => (y) {{
        f = DequantizeLinear<axis=0, block_size={512 // blocks}>(w, s, z)
        part = Slice(f, start, end, axis, step)  y = MatMul(x, part) }}"""
    w, z = (RNG.integers(256, size=(rows, 1000), dtype=np.uint8) for rows in (512, blocks))
    s = RNG.uniform(0.01, 0.02, (blocks, 1000)).astype(np.float32)
    start, end, step = ([x] for x in span)
    model = parse(text, w=w, s=s, z=z, start=start, end=end, axis=[axis], step=step)
    exe = lissom.compile(model)
    feed = {"x": RNG.standard_normal((3, 256 if axis == 0 else 512), np.float32)}
    assert_same(engine_of(exe)(feed), onnx_runtime(model)(feed), 1e-4)
    assert (len(exe.save()[0]) < w.size * 3 / 4) == is_kept


@pytest.mark.parametrize(
    "table",
    [
        RNG.integers(256, size=(4000, 128), dtype=np.uint8),
        RNG.integers(-8, 8, (4000, 256)).astype(ml_dtypes.int4),
    ],
    ids=["uint8", "int4"],
)
def test_a_quantised_table_is_not_expanded(table):
    text = "(int64[n] k) => (y) { y = com.microsoft.GatherBlockQuantized(table, k, s) }"
    model = parse(text, table=table, s=RNG.random((4000, 2), np.float32))
    exe, feed = lissom.compile(model), {"k": np.array([3999, 0, 17])}
    assert len(exe.save()[0]) < 4000 * 256 * 5 / 8
    assert_same(engine_of(exe)(feed), onnx_runtime(model)(feed))


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("int8", 0.1032229), ("uint8", 0.5), ("int16", 1e-25), ("uint16", 1.9999999)],
)
def test_codes_round_to_even_and_saturate(dtype, scale, target):
    limits, scale = np.iinfo(dtype), np.float32(scale)
    ties = (np.arange(-70_000, 70_000, dtype=np.float32) + 0.5) * scale
    odd = np.float32([np.nan, np.inf, -np.inf, -0.0, 1e-45, 2**23 + 1, -(2**24), 3e38])
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), odd])
    zeros = {f"z{i}": np.array(z, dtype) for i, z in enumerate([limits.min, 0, 37, limits.max])}
    nodes = "".join(
        f"q{z} = QuantizeLinear(x, s, {z})  k{z} = QuantizeLinear(copy, s, {z})"
        f"  d{z} = DequantizeLinear(k{z}, s, {z})  "
        for z in zeros
    )
    outputs = ", ".join(f"q{z}, d{z}" for z in zeros)
    model = parse(f"(float[n] x, float[n] copy) => ({outputs}) {{ {nodes} }}", s=scale, **zeros)
    with np.errstate(over="ignore"):
        steps, expected = np.rint(x / scale), []
    for zero in zeros.values():
        code = np.nan_to_num(np.clip(steps + int(zero), limits.min, limits.max))
        expected += [code.astype(dtype), (code - int(zero)) * scale]
    assert_same(engine_of(lissom.compile(model, target))({"x": x, "copy": x}), expected, 0)
