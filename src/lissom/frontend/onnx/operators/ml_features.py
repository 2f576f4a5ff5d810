"""The operators of ai.onnx.ml that prepare features."""

from __future__ import annotations

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import F32, F64, I64, STRING, DType, Fn
from lissom.errors import CompileError
from lissom.frontend.onnx.labels import listed
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.onnx.weights import element_name
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.arithmetic import equal, is_nan, where
from lissom.frontend.tensors.indexing import pad, take
from lissom.frontend.tensors.lookup import table_lookup
from lissom.frontend.tensors.reductions import euclidean_norm, reduce, total
from lissom.frontend.tensors.shaping import aligned, concat, ravel, unsqueeze, view
from lissom.frontend.tensors.sizes import checked_size, read_elements
from lissom.frontend.tensors.sparse import SparseRows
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
    if isinstance(x, SparseRows) and node.text("norm") != "MAX":
        return x.with_entries(_normalized(node, x.entries))
    return _normalized(node, x)


def _normalized(node: Node, x: Tensor) -> Tensor:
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
    """A float is truncated. A repeated category has its last column."""
    x = unsqueeze(node.input(), [-1])
    name = "cats_strings" if x.dtype == STRING else "cats_int64s"
    if not (categories := listed(node, name)).size:
        raise CompileError(f"it needs '{name}' for an input of {element_name(x.dtype)}")
    result = equal(x.astype(categories.dtype), constant(node.tracer, categories))
    if x.dtype.kind == "f":
        result &= ~is_nan(x)
    last = {category: n for n, category in enumerate(categories.tolist())}
    if len(last) < categories.size:
        result &= constant(node.tracer, np.isin(np.arange(categories.size), [*last.values()]))
    if not node.flag("zeros"):
        is_unknown = ~reduce(Fn.MAX, result, [-1])
        [unknown] = read_elements(total(is_unknown.astype(I64), range(x.rank)))
        node.tracer.require(sym.equal(unknown, 0), "{0} elements are in no category", unknown)
    return result.astype(F32)


@converts("CategoryMapper", ML)
def _category_mapper(node: Node) -> Tensor:
    return _either_way(node, listed(node, "cats_strings"), listed(node, "cats_int64s"))


@converts("LabelEncoder", ML)
def _label_encoder(node: Node) -> Tensor:
    """As in ONNX Runtime, a repeated key has its first value, and NaN is a key from opset 4 on."""
    if node.version == 1:
        classes = listed(node, "classes_strings")
        return _either_way(node, classes, np.arange(classes.size))
    keys, values = _labels(node, "keys"), _labels(node, "values")
    if node.version < 4 and keys.dtype.kind == "f" and keys.size == values.size:
        keys, values = keys[~np.isnan(keys)], values[~np.isnan(keys)]
    return _mapped(node, keys[::-1], values[::-1])


def _either_way(node: Node, strings: Array, integers: Array) -> Tensor:
    is_text = node.input().dtype == STRING
    return _mapped(node, *((strings, integers) if is_text else (integers, strings)))


def _mapped(node: Node, keys: Array, values: Array) -> Tensor:
    x = node.input()
    if keys.dtype != x.dtype or keys.size != values.size:
        raise CompileError(f"it needs keys of {element_name(x.dtype)}, and one value for each")
    return table_lookup(keys, values, _default(node, values.dtype), x)


def _default(node: Node, dtype: DType) -> float:
    if node.has("default_tensor"):
        default = node.array("default_tensor")
        if default.size != 1 or (default.dtype == STRING) != (dtype == STRING):
            raise CompileError(f"'default_tensor' must have one element of {element_name(dtype)}")
    elif dtype == STRING:
        default = node.tracer.glue.intern([node.text("default_string")])
    else:
        return node.number("default_float") if dtype.kind == "f" else node.integer("default_int64")
    number: float = default.item()
    return number


def _labels(node: Node, prefix: str) -> Array:
    for kind in ("tensor", "floats", "int64s", "strings"):
        if node.has(name := f"{prefix}_{kind}"):
            return node.array(name).ravel() if kind == "tensor" else listed(node, name)
    raise CompileError(f"it has no {prefix}")
