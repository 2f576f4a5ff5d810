"""Convolutions read shuffled channels where they lie."""

import numpy as np
import pytest

import lissom
from lissom.compiler.ops import Transpose
from support.onnx_models import assert_same, compilation, engine_of, onnx_runtime, parse

RNG = np.random.default_rng(0)
SHUFFLED = """(float[n, 48, 6, 5] x) => (y) {{
    a = Conv(x, first)  b = Reshape(a, apart)  c = Transpose<perm=[0, 2, 1, 3, 4]>(b)
    s = Reshape(c, together)  {rest}
}}"""
BETWEEN = "d = Conv<group=48, pads=[1, 1, 1, 1]>(s, taps)  e = Mul(d, scales)  f = Relu(e)"
HALF = "p, q = Split<axis=1, num_outputs=2>(s)"
READERS = {
    # The rows of the shuffle, its reader, the shape of that one's weights, and whether it is read.
    "dense": (3, "t = Conv(s, w)", (20, 48), True),
    "grouped": (3, "t = Conv<group=2>(s, w)", (20, 24), True),
    "after a depthwise one": (4, f"{BETWEEN}  t = Conv<group=3>(f, w)", (18, 16), True),
    "the first half": (2, f"{HALF}  t = Conv(p, w)", (20, 24), True),
    "the second half, in groups": (2, f"{HALF}  t = Conv<group=2>(q, w)", (20, 12), True),
    "groups that split a column": (8, "t = Conv<group=4>(s, w)", (20, 12), False),
}


def normal(*shape):
    return RNG.standard_normal(shape, np.float32) / 4


@pytest.mark.parametrize("name", READERS)
def test_a_shuffle_moves_no_channels(name, target):
    rows, reader, weights, is_read = READERS[name]
    model = parse(
        SHUFFLED.format(rest=f"{reader}  y = GlobalAveragePool(t)"),
        first=normal(48, 48, 1, 1),
        taps=normal(48, 1, 3, 3),
        scales=normal(48, 1, 1),
        w=normal(*weights, 1, 1),
        apart=[0, rows, 48 // rows, 6, 5],
        together=[0, 48, 6, 5],
    )
    nodes = compilation(model).graph("layout").walk()
    assert is_read != any(isinstance(x.op, Transpose) and x.output.rank == 5 for x in nodes)
    run, expected = engine_of(lissom.compile(model, target)), onnx_runtime(model)
    for batch in (1, 3):
        feed = {"x": normal(batch, 48, 6, 5)}
        assert_same(run(feed), expected(feed), 1e-4)
