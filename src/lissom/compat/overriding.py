"""Applies `Overrides` to a model's protobuf."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import onnx
from onnx import TensorProto

from lissom.compat.overrides import Overrides, RawTensor
from lissom.errors import Error
from lissom.frontend.onnx.graphs import initializers, stored_tensors, subgraphs
from lissom.frontend.onnx.weights import embed_data, external_place

Weight: TypeAlias = TensorProto | onnx.SparseTensorProto | onnx.AttributeProto


def with_overrides(original: onnx.ModelProto, overrides: Overrides) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    weights = [*weights_of(model.graph)]
    if unknown := overrides.external_weights.keys() - {name for name, _ in weights}:
        raise Error(
            f"sess_options give the external weight '{min(unknown)}', which the model lacks"
        )
    given = {**overrides.external_weights, **overrides.weights}
    for name, weight in weights:
        if name in given:
            _replace(weight, as_proto(name, given[name]))
    if overrides.data_files:
        _embed_files(model, overrides.data_files)
    for info in shaped_inputs(model.graph):
        _fix_sizes(info, overrides)
    return model


def as_proto(name: str, tensor: RawTensor) -> TensorProto:
    return TensorProto(name=name, data_type=tensor.dtype, dims=tensor.shape, raw_data=tensor.data)


def weights_of(graph: onnx.GraphProto) -> Iterator[tuple[str, Weight]]:
    """What ONNX Runtime takes for initializers, which includes Constant nodes, at any depth."""
    yield from initializers(graph).items()
    for node in graph.node:
        if node.op_type == "Constant" and len(node.output) == len(node.attribute) == 1:
            [value] = node.attribute
            yield node.output[0], value.t if value.HasField("t") else value
        for subgraph in subgraphs(node):
            yield from weights_of(subgraph)


def shaped_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = initializers(graph)
    return [x for x in graph.input if x.type.tensor_type.shape.dim and x.name not in weights]


def _fix_sizes(info: onnx.ValueInfoProto, overrides: Overrides) -> None:
    dims = info.type.tensor_type.shape.dim
    for dim, size in zip(dims, overrides.shapes.get(info.name, [None] * len(dims)), strict=True):
        sizes = {
            size if isinstance(size, int) else None,
            overrides.sizes_by_name.get(dim.dim_param) if dim.dim_param else None,
            overrides.sizes_by_denotation.get(dim.denotation.lower()) if dim.denotation else None,
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None,
        }
        match sorted(x for x in sizes if x is not None):
            case [only]:
                dim.dim_value = only
            case [first, second, *_]:
                raise Error(
                    f"sess_options conflict: an axis of '{info.name}' would have both the size "
                    f"{first} and {second}"
                )


def _embed_files(model: onnx.ModelProto, given: Mapping[str, bytes]) -> None:
    files = {posixpath.normpath(name): content for name, content in given.items()}
    for tensor in stored_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            location, offset, nbytes = external_place(tensor)
            if (content := files.get(posixpath.normpath(location))) is None:
                continue
            if offset + nbytes > len(content):
                raise Error(
                    f"the file '{location}' in sess_options is too short for '{tensor.name}'"
                )
            embed_data(tensor, content[offset : offset + nbytes])


def _replace(weight: Weight, given: TensorProto) -> None:
    if not isinstance(weight, TensorProto):
        raise Error(
            f"sess_options give '{given.name}', which the model does not store as a dense tensor: "
            "put the value in the model"
        )
    if (weight.data_type, weight.dims) != (given.data_type, given.dims):
        raise Error(
            f"sess_options give '{given.name}' as {_type(given)}, but it is {_type(weight)}"
        )
    weight.CopyFrom(given)


def _type(tensor: TensorProto) -> str:
    return f"{TensorProto.DataType.Name(tensor.data_type).lower()}{list(tensor.dims)}"
