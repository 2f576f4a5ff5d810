"""The numeric operators of ai.onnx.ml that prepare features."""

from __future__ import annotations

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import F32, F64, I64, Fn
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.arithmetic import equal, is_nan, where
from lissom.frontend.tensors.indexing import pad, take
from lissom.frontend.tensors.reductions import euclidean_norm, reduce, total
from lissom.frontend.tensors.searching import position_among
from lissom.frontend.tensors.shaping import aligned, concat, ravel, unsqueeze, view
from lissom.frontend.tensors.sizes import checked_size, read_elements
from lissom.frontend.tensors.tensor import constant

ML = "ai.onnx.ml"


def as_samples(x: Tensor) -> Tensor:
    """`[samples, features]`. A vector is one sample."""
    if x.rank not in (1, 2):
        raise ShapeError(f"the features must be a vector or a matrix, not {x.type}")
    return view(x, (sym.product(x.shape[:-1]), x.shape[-1]))


def _for_each_feature(node: Node, values: list[float] | list[int], like: Tensor) -> Tensor:
    if not values:
        raise CompileError(f"it has no values for features of {like.dtype}")
    return aligned(constant(node.tracer, np.array(values).astype(like.dtype)), like.shape)


@converts("Scaler", ML)
def _scaler(node: Node) -> Tensor:
    x = node.input() if node.input().dtype.kind == "f" else node.input().astype(F32)
    offset = _for_each_feature(node, node.numbers("offset") or [0], x)
    return ((x - offset) * _for_each_feature(node, node.numbers("scale") or [1], x)).astype(F32)


@converts("Normalizer", ML)
def _normalizer(node: Node) -> Tensor:
    x = node.input().astype(F32)
    norms = {
        "MAX": lambda: reduce(Fn.MAX, x, [-1]),
        "L1": lambda: total(abs(x), [-1]),
        "L2": lambda: euclidean_norm(x, [-1]),
    }
    norm = node.choice("norm", norms)()
    return x / where(equal(norm, 0), 1, norm)


@converts("Binarizer", ML)
def _binarizer(node: Node) -> Tensor:
    x = node.input()
    real = x if x.dtype.kind == "f" else x.astype(F64)
    return (real > node.number("threshold")).astype(x.dtype)


@converts("Imputer", ML)
def _imputer(node: Node) -> Tensor:
    x = node.input()
    if x.dtype.kind != "f":
        is_missing = equal(x.astype(I64), node.integer("replaced_value_int64"))
        return where(
            is_missing, _for_each_feature(node, node.integers("imputed_value_int64s"), x), x
        )
    missing = node.number("replaced_value_float")
    is_missing = is_nan(x) if np.isnan(missing) else equal(x, missing)
    return where(is_missing, _for_each_feature(node, node.numbers("imputed_value_floats"), x), x)


@converts("ArrayFeatureExtractor", ML)
def _array_feature_extractor(node: Node) -> Tensor:
    x, indices = node.inputs
    return take(as_samples(x) if x.rank < 2 else x, ravel(indices), -1)


@converts("FeatureVectorizer", ML)
def _feature_vectorizer(node: Node) -> Tensor:
    """Each input is cut or padded to its stated width."""
    parts = [as_samples(x.astype(F32)) for x in node.inputs]
    widths = node.integers("inputdimensions")
    if len(widths) != len(parts):
        raise CompileError(f"'inputdimensions' needs {len(parts)} elements, not {widths}")
    fitted = [
        pad(x, [0, 0], [0, checked_size(node.tracer, width) - x.shape[1]], x.scalar(0))
        for x, width in zip(parts, widths, strict=True)
    ]
    return concat(fitted, 1)


@converts("OneHotEncoder", ML)
def _one_hot_encoder(node: Node) -> Tensor:
    if not (categories := node.integers("cats_int64s")):
        raise UnsupportedError("it needs 'cats_int64s': strings are not supported")
    x = unsqueeze(node.input().astype(I64), [-1])
    result = equal(x, constant(node.tracer, categories, I64))
    if not node.flag("zeros"):
        is_unknown = ~reduce(Fn.MAX, result, [-1])
        [unknown] = read_elements(total(is_unknown.astype(I64), range(x.rank)))
        node.tracer.require(sym.equal(unknown, 0), "{0} elements are in no category", unknown)
    return result.astype(F32)


@converts("LabelEncoder", ML)
def _label_encoder(node: Node) -> Tensor:
    x, keys, values = node.input(), _labels(node, "keys"), _labels(node, "values")
    if keys.dtype != x.dtype or keys.size != values.size:
        raise CompileError(f"it needs keys of {x.dtype}, and one value for each")
    default = np.array(
        node.number("default_float") if values.dtype.kind == "f" else node.integer("default_int64")
    )
    if node.has("default_tensor") and (default := node.array("default_tensor")).size != 1:
        raise CompileError("'default_tensor' must have one element")
    found = position_among(keys, x)
    if keys.dtype.kind == "f" and np.isnan(keys).any():
        found = where(is_nan(x), int(np.flatnonzero(np.isnan(keys))[-1]), found)
    return take(constant(node.tracer, np.append(values, default.astype(values.dtype))), found, 0)


def _labels(node: Node, name: str) -> Array:
    if node.has(f"{name}_tensor"):
        return node.array(f"{name}_tensor").ravel()
    if node.has(f"{name}_floats"):
        return np.array(node.numbers(f"{name}_floats"), F32)
    if node.has(f"{name}_int64s"):
        return np.array(node.integers(f"{name}_int64s"), I64)
    raise UnsupportedError(f"it needs numbers as {name}: strings are not supported")
