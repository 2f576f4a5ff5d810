"""Every format of DequantizePacked, on random bytes, against ONNX's own evaluator."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import lissom
from lissom.frontend.tensors.gguf import FORMATS
from support.onnx_models import interpreter, parse

COMPILED = ["q5_1", "q4_k", "iq2_xxs", "nvfp4"]


def model_of(name, shape):
    node = f'DequantizePacked<format="gguf:{name}", shape={shape}>'
    return parse(f"(uint8[n] x) => (y) {{ y = {node}(x) }}", 29)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_format(name):
    form = FORMATS[name]
    blocks = 16384 // form.elements
    model = model_of(name, [blocks // 2, 2 * form.elements])
    feed = {"x": np.random.default_rng(0).integers(0, 256, blocks * form.nbytes, np.uint8)}
    [expected] = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_array_equal(*interpreter(model)(feed), expected, strict=True)
    if name in COMPILED:
        actual = lissom.VirtualMachine(lissom.compile(model)).run(feed).numpy()
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_partial_blocks_are_refused():
    with pytest.raises(lissom.CompileError, match="whole blocks of 32"):
        interpreter(model_of("q4_0", [2, 48]))
    with pytest.raises(lissom.ExecutionError, match="the payload has 17 on axis 0, but needs 18"):
        interpreter(model_of("q4_0", [32]))({"x": np.zeros(17, np.uint8)})
