"""Only the rows of a product that are read are computed, and they keep their values."""

import numpy as np
import pytest

import lissom
from lissom.compiler.ops import Attention, MatMul
from support.onnx_models import assert_same, compilation, engine_of, onnx_runtime, parse

LAYER = """
    q = MatMul(x, w) k = MatMul(x, u) heads = Reshape(q, split) others = Reshape(k, split)
    a = Transpose<perm = [0, 2, 1, 3]>(heads) b = Transpose<perm = [0, 2, 3, 1]>(others)
    c = Transpose<perm = [0, 2, 1, 3]>(others) s = MatMul(a, b) t = Add(s, mask) p = Softmax(t)
    o = MatMul(p, c) m = Transpose<perm = [0, 2, 1, 3]>(o) j = Reshape(m, merge)
    d = MatMul(j, w) r = Add(d, x) z = LayerNormalization(r, gain)"""
READS = {
    "the first": ("y = Gather<axis = 1>(z, zero)", 1),
    "the last": ("y = Gather<axis = 1>(z, last)", 1),
    "by the length": (
        "h = Shape<start = 1, end = 2>(x) i = Sub(h, two) y = Gather<axis = 1>(z, i)",
        1,
    ),
    "a slice of two axes": ("y = Slice(z, starts, ends, axes)", "some"),
    "after a sum over them": ("e = Softmax<axis = 1>(z) y = Gather<axis = 1>(e, zero)", "all"),
    "two rows apart": (
        "e = Gather<axis = 1>(z, zero) f = Gather<axis = 1>(z, last) y = Add(e, f)",
        "all",
    ),
    "a row and the rest": ("e = Gather<axis = 1>(z, last) y = Add(e, z)", "all"),
    "a column": ("y = Gather<axis = 2>(z, zero)", "all"),
}


def model_that(reads):
    rng = np.random.default_rng(0)
    return parse(
        f"(float[b, n, 16] x, float[b, 1, n, n] mask) => (y) {{ {LAYER} {reads} }}",
        **{name: rng.standard_normal((16, 16), np.float32) / 4 for name in "wu"},
        gain=np.ones(16, np.float32),
        split=[0, 0, 2, 8],
        merge=[0, 0, 16],
        zero=np.int64(0),
        last=[-1],
        two=[2],
        starts=[1, 3],
        ends=[4, 9],
        axes=[1, 2],
    )


def feed(batch, length):
    rng = np.random.default_rng(length)
    shapes = {"x": (batch, length, 16), "mask": (batch, 1, length, length)}
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize("name", READS)
def test_rows_that_are_read(name):
    reads, wanted = READS[name]
    model = model_that(reads)
    body = compilation(model).graph("demand")["main"].body
    length = body.params[0].shape[1]
    rows = [x.output.shape[1] for x in body.nodes if isinstance(x.op, Attention | MatMul)]
    kinds = ["all" if n == length else n if n == 1 else "some" for n in rows]
    assert kinds == ["all", wanted, wanted, wanted]
    run, reference = engine_of(lissom.compile(model)), onnx_runtime(model)
    for sizes in [(1, 1), (2, 3), (3, 50)]:
        assert_same(run(feed(*sizes)), reference(feed(*sizes)), 1e-4, str(sizes))


def test_a_row_that_does_not_exist_is_still_an_error():
    run = engine_of(lissom.compile(model_that(READS["the first"][0])))
    with pytest.raises(lissom.Error, match="index 0 is out of range for an axis of size 0"):
        run(feed(2, 0))
