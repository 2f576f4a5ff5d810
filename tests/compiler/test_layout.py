"""A convolutional network stays channels-last."""

import numpy as np
import pytest

from lissom.compiler.ops import Transpose
from lissom.compiler.pipeline import run_passes
from support.onnx_models import imported, parse


@pytest.mark.parametrize(
    "middle", ["Resize(a, , scales)", 'Resize<mode="linear">(a, , scales)', "LRN<size=3>(a)"]
)
def test_only_the_ends_are_transposed(middle):
    text = f"(float[n, 4, h, w] x) => (y) {{ a = Conv(x, k)  b = {middle}  y = Conv(b, k) }}"
    model = parse(text, k=np.ones((4, 4, 1, 1), np.float32), scales=[1.0, 1, 2, 2])
    body = run_passes(imported(model), until="layout")["main"].body
    assert sum(isinstance(node.op, Transpose) for node in body.walk()) == 2
