"""The stub models that reveal what ONNX Runtime's own option objects hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx
from onnx import TensorProto, ValueInfoProto, helper

from lissom.compat.describing import declared_shape
from lissom.compat.ort_introspection import PLACEHOLDER_SHAPE, SPARE_OUTPUT, Stub, Stubs
from lissom.compat.overriding import shaped_inputs, weights_of
from lissom.frontend.onnx.wire_format import EMBEDDED

_IR_VERSION, _OPSET = 9, 17


def stubs_for_model(model: onnx.ModelProto) -> Stubs:
    weights, inputs = list(weights_of(model.graph)), shaped_inputs(model.graph)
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


def _renamed(tensor: TensorProto, name: str) -> TensorProto:
    copy = TensorProto()
    copy.CopyFrom(tensor)
    copy.name = name
    return copy
