"""ml_dtypes is slow to import, so only a model with one of its dtypes waits for it."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx

from support.onnx_models import parse

SCRIPT = """
import sys
import numpy as np
import lissom

x = np.ones((1, 32), np.float32)
for path in sys.argv[1:]:
    session = lissom.InferenceSession(path)
    [y] = session.run([session.get_outputs()[0].name], {"x": x})
    assert (y == lissom.VirtualMachine(lissom.compile(path)).run(x).numpy()).all()
    print(y.sum(), "ml_dtypes" in sys.modules)

import ml_dtypes, onnx
from onnx._mapping import TENSOR_TYPE_MAP

print(ml_dtypes.__file__ is not None, onnx._mapping.TENSOR_TYPE_MAP is TENSOR_TYPE_MAP)
print(onnx.numpy_helper.saturate_cast(np.array(100.0), np.dtype(ml_dtypes.int4)))
"""


def test_ml_dtypes_is_imported_on_first_use_and_onnx_works_as_ever(tmp_path):
    text = "(float[n, 32] x) => (y) { c = Cast<to=1>(w)  y = MatMul(x, c) }"
    paths = [tmp_path / "half.onnx", tmp_path / "bfloat.onnx"]
    for path, dtype in zip(paths, (np.float16, ml_dtypes.bfloat16), strict=True):
        onnx.save(parse(text, w=np.full((32, 2), 0.5, dtype)), path)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, *paths], text=True)
    assert output.splitlines() == ["32.0 False", "32.0 True", "True True", "7"]
