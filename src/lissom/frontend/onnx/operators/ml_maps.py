"""The operators of ai.onnx.ml that take or give maps."""

from __future__ import annotations

from lissom.compiler.loop.scalar import I64
from lissom.frontend.onnx.labels import label_list
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.operators.ml_features import ML, as_samples
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.indexing import take
from lissom.frontend.tensors.maps import ZippedRows
from lissom.frontend.tensors.tensor import constant


@converts("ZipMap", ML)
def _zip_map(node: Node) -> Tensor:
    """As in ONNX Runtime, the keys are sorted, and a repeated one has its last value."""
    x, labels = as_samples(node.input()), label_list(node, "classlabels_int64s")
    node.tracer.require_equal(x.shape[1], len(labels), "it has {0} columns for {1} labels")
    keys, columns = zip(*sorted({key: n for n, key in enumerate(labels)}.items()), strict=True)
    if columns != tuple(range(len(labels))):
        x = take(x, constant(node.tracer, columns, I64), 1)
    return ZippedRows(x.tracer, x.value, keys)
