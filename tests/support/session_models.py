"""Small serialised models for the tests of ONNX Runtime's interface."""

import numpy as np

from support.onnx_models import parse

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3
W, B, NEW_W, NEW_B = np.arange(16, dtype=np.float32).reshape(4, 4) + 2
AFFINE_TEXT = "(float[n, 4] x) => (float[n, 4] y) { p = Mul(x, w) y = Add(p, b) }"


def serialised(text, **constants):
    return parse(text, **constants).SerializeToString()


def identity(type_):
    return serialised(f"({type_} x) => ({type_} y) {{ y = Identity(x) }}")


AFFINE = serialised(AFFINE_TEXT, w=W, b=B)
SIGNS = serialised("(float[n, 4] x) => (float[n, 4] y, float[n, 4] z) { y = Neg(x) z = Abs(x) }")
COUNT = serialised(
    """(int64 n) => (double y) {
        y = Loop(n, yes, zero) <body = step (int64 i, bool c, double a) => (bool d, double b) {
            d = Identity(c) b = Add(a, one)
        }>
    }""",
    yes=True,
    zero=np.array(0.0),
    one=np.array(1.0),
)
"""It takes as long as its input says."""
