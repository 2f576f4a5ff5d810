"""The operators of ai.onnx.ml that take or give maps."""

from __future__ import annotations

import numpy as np

from lissom.compiler.loop.scalar import F32, I64, STRING
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.onnx.labels import label_list, listed
from lissom.frontend.onnx.microsoft import require_nonnegative
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.operators.ml_features import ML, as_samples
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.arithmetic import minimum
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import narrow, take
from lissom.frontend.tensors.lookup import table_lookup
from lissom.frontend.tensors.maps import Maps, ZippedRows
from lissom.frontend.tensors.scattering import put_along_axis
from lissom.frontend.tensors.shaping import unsqueeze, view
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.tensors.strings import formatted, parsed, string_constant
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


@converts("DictVectorizer", ML)
def _dict_vectorizer(node: Node) -> Tensor:
    keys, values = _entries(node)
    name = "string_vocabulary" if keys.dtype == STRING else "int64_vocabulary"
    if not (vocabulary := listed(node, name)).size:
        raise CompileError(f"it needs '{name}' for these keys")
    size = vocabulary.size
    columns = table_lookup(vocabulary, np.arange(size), size, keys)
    row = _spread(values, columns, size, values.scalar(0))
    last = {key: n for n, key in enumerate(vocabulary.tolist())}
    if len(last) < size:
        row = take(row, constant(node.tracer, [last[key] for key in vocabulary.tolist()], I64), 0)
    return unsqueeze(row, [0])


@converts("CastMap", ML)
def _cast_map(node: Node) -> Tensor:
    keys, values = _entries(node)
    dtype = node.choice("cast_to", {"TO_FLOAT": F32, "TO_STRING": STRING, "TO_INT64": I64})
    if values.dtype != dtype == STRING:
        values = formatted(values, fixed_point=True)
    elif values.dtype == STRING != dtype:
        values = parsed(values, dtype)
    row = values.astype(dtype)
    if node.choice("map_form", {"DENSE": False, "SPARSE": True}):
        size = checked_size(node.tracer, node.integer("max_map"))
        require_nonnegative(keys)
        # The spelling of this zero is ONNX Runtime's.
        zero = view(string_constant(node.tracer, ["0.f"]), ()) if dtype == STRING else row.scalar(0)
        row = _spread(row, minimum(keys, node.integer("max_map")), size, zero)
    return unsqueeze(row, [0])


def _entries(node: Node) -> tuple[Tensor, Tensor]:
    x = node.input()
    assert isinstance(x, Maps), "the schema requires it"
    return x.keys, Tensor(x.tracer, x.value)


def _spread(values: Tensor, positions: Tensor, size: Dim, fill: Tensor) -> Tensor:
    """A vector with `values` at their `positions`. Those at position `size` are dropped."""
    return narrow(put_along_axis(full([size + 1], fill), positions, values, 0), 0, 0, size)
