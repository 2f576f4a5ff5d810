"""The protobuf side of session options: stub models that reveal them, and a model with them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import onnx
from onnx import TensorProto, ValueInfoProto, helper

from lissom.compat.describing import declared_shape
from lissom.compat.ort_introspection import PLACEHOLDER_SHAPE, SPARE_OUTPUT, RawTensor, Stub, Stubs
from lissom.compat.session_options import Overrides
from lissom.errors import Error
from lissom.frontend.onnx.graphs import initializers, subgraphs
from lissom.frontend.onnx.wire_format import EMBEDDED

_Weight: TypeAlias = TensorProto | onnx.SparseTensorProto | onnx.AttributeProto
_IR_VERSION, _OPSET = 9, 17


def stubs_for_model(model: onnx.ModelProto) -> Stubs:
    weights, inputs = list(_weights(model.graph)), _shaped_inputs(model.graph)
    placeholders = {name: _placeholder(name) for name, _ in weights}
    external = {
        name: _renamed(weight, name)
        for name, weight in weights
        if isinstance(weight, TensorProto)
        and weight.data_location == TensorProto.EXTERNAL
        and all(entry.value != EMBEDDED for entry in weight.external_data)
    }
    one_of_each_file = {
        entry.value: tensor
        for tensor in external.values()
        for entry in tensor.external_data
        if entry.key == "location"
    }
    return Stubs(
        empty=_stub([]),
        placeholders=_stub([*placeholders.values()], inputs),
        with_external_data=_stub([*(placeholders | external).values()], inputs),
        data_files=[_stub([tensor]) for tensor in one_of_each_file.values()],
        shapes={x.name: [*declared_shape(x.type.tensor_type)] for x in inputs},
    )


def stubs_for_names(weights: Iterable[str]) -> Stubs:
    stub = _stub([*map(_placeholder, weights)])
    return Stubs(_stub([]), stub, stub, [], {})


def model_with_defaults(inputs: Iterable[tuple[str, int]]) -> bytes:
    """A model that returns its inputs, of these dtypes, each of which has a placeholder."""
    defaults = [_placeholder(name, dtype) for name, dtype in inputs]
    return _model(
        defaults, [helper.make_tensor_value_info(x.name, x.data_type, None) for x in defaults]
    )


def with_overrides(original: onnx.ModelProto, overrides: Overrides) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    for name, weight in _weights(model.graph):
        if name in overrides.weights:
            _replace(weight, as_proto(name, overrides.weights[name]))
    for info in _shaped_inputs(model.graph):
        sizes = overrides.shapes.get(info.name, ())
        for dim, size in zip(info.type.tensor_type.shape.dim, sizes, strict=False):
            if isinstance(size, int):
                dim.dim_value = size
    return model


def as_proto(name: str, tensor: RawTensor) -> TensorProto:
    return TensorProto(name=name, data_type=tensor.dtype, dims=tensor.shape, raw_data=tensor.data)


def _placeholder(name: str, dtype: int = TensorProto.FLOAT) -> TensorProto:
    return TensorProto(name=name, data_type=dtype, dims=PLACEHOLDER_SHAPE)


def _stub(stored: Sequence[TensorProto], inputs: Sequence[ValueInfoProto] = ()) -> Stub:
    return Stub(_model(stored, ()), _model(stored, inputs) if inputs else None)


def _model(stored: Sequence[TensorProto], inputs: Sequence[ValueInfoProto]) -> bytes:
    stored = [*stored, _placeholder(SPARE_OUTPUT)]
    outputs = [helper.make_empty_tensor_value_info(x.name) for x in stored]
    model = helper.make_model(
        helper.make_graph([], "stub", inputs, outputs, stored),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    return model.SerializeToString()


def _weights(graph: onnx.GraphProto) -> Iterator[tuple[str, _Weight]]:
    """What ONNX Runtime takes for initializers, which includes Constant nodes, at any depth."""
    yield from initializers(graph).items()
    for node in graph.node:
        if node.op_type == "Constant" and len(node.output) == len(node.attribute) == 1:
            [value] = node.attribute
            yield node.output[0], value.t if value.HasField("t") else value
        for subgraph in subgraphs(node):
            yield from _weights(subgraph)


def _shaped_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = initializers(graph)
    return [x for x in graph.input if x.type.tensor_type.shape.dim and x.name not in weights]


def _renamed(tensor: TensorProto, name: str) -> TensorProto:
    copy = TensorProto()
    copy.CopyFrom(tensor)
    copy.name = name
    return copy


def _replace(weight: _Weight, given: TensorProto) -> None:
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
