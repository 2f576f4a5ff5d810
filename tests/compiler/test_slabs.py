"""A large weight that is packed a slab at a time has the elements that NumPy gives at once."""

import numpy as np
import pytest

from lissom.compiler.graph.builder import Builder, constant_of
from lissom.compiler.graph.structure import Constant, Data, Slabs
from lissom.compiler.graph.types import TensorType
from lissom.compiler.ops import Cast, PackPanels, Reshape, Transpose
from lissom.compiler.passes.fold import FOLD_ALL

TO_LAST = Transpose((2, 3, 1, 0))


@pytest.mark.parametrize(
    ("shape", "ops", "has_slabs"),
    [
        ((1001, 610), [], True),
        ((1001, 610), [Reshape((1, 1001, 610)), Cast(np.dtype("f8"))], True),
        ((1001, 610), [Transpose((1, 0))], True),
        ((7, 300, 301), [], True),
        ((250, 270, 3, 3), [TO_LAST, Reshape((2430, 1, 250)), Transpose((1, 0, 2))], True),
        ((250, 270, 3, 3), [TO_LAST, Reshape((2430, 2, 125)), Transpose((1, 0, 2))], False),
        ((800, 800), [Reshape((2, 400, 800))], False),
    ],
    ids=["rows", "cast", "columns", "batch", "conv", "groups", "same size on another axis"],
)
def test_packing_by_slabs(shape, ops, has_slabs):
    array = np.random.default_rng(0).standard_normal(shape, np.float32)
    spans = []

    def rows(start, stop):
        spans.append(stop - start)
        return array[start:stop]

    builder = Builder(FOLD_ALL)
    data = Data(TensorType(array.dtype, shape), lambda: array, None, slabs=Slabs(0, rows))
    x, expected = builder.emit(Constant(data)), array
    for op in [*ops, PackPanels()]:
        x, expected = builder.emit(op, x), op.evaluate(expected)
    np.testing.assert_array_equal(constant_of(x), expected, strict=True)
    assert (len(spans) > 1, sum(spans)) == (has_slabs, shape[0] * has_slabs)
