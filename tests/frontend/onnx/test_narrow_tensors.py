"""Tensors of the narrow dtypes, written bit by bit so that every release of onnx can hold them."""

import numpy as np
import pytest
from onnx import TensorProto

import lissom
from support.onnx_models import engine_of, parse

# The type, the size of a stored unit, the units, and the numbers that the specification gives them.
TENSORS = [
    ("BFLOAT16", 2, [0x3FC0, 0xC000, 0x7F80], [1.5, -2, np.inf]),
    ("FLOAT8E4M3FN", 1, [0x3C, 0xC0, 0x7E], [1.5, -2, 448]),
    ("FLOAT8E4M3FNUZ", 1, [0x44, 0xC8, 0x80], [1.5, -2, np.nan]),
    ("FLOAT8E5M2", 1, [0x3E, 0xC0, 0x7C], [1.5, -2, np.inf]),
    ("FLOAT8E5M2FNUZ", 1, [0x42, 0xC4, 0x80], [1.5, -2, np.nan]),
    ("INT4", 1, [0xF7, 0x08], [7, -1, -8]),
    ("UINT4", 1, [0xF7, 0x08], [7, 15, 8]),
]


def widening(kind, **data):
    model = parse("() => (y) { y = Cast<to=1>(w) }")
    model.graph.initializer.add(name="w", data_type=getattr(TensorProto, kind), dims=[3], **data)
    return model


@pytest.mark.parametrize("field", ["raw_data", "int32_data"])
@pytest.mark.parametrize(("kind", "size", "units", "numbers"), TENSORS)
def test_the_bits_have_their_meaning(field, kind, size, units, numbers):
    def stored(units):
        return {field: np.array(units, f"<u{size}").tobytes() if field == "raw_data" else units}

    [y] = engine_of(lissom.compile(widening(kind, **stored(units))))({})
    np.testing.assert_array_equal(y, np.float32(numbers))
    with pytest.raises(lissom.CompileError, match="does not fit"):
        lissom.compile(widening(kind, **stored(units[:-1])))
