"""A model's inputs, outputs and properties, in the form that ONNX Runtime gives them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection
from dataclasses import dataclass

import onnx

from lissom.compat.feeds import declared_shape
from lissom.frontend.onnx.value_types import ValueType, type_name
from lissom.frontend.options import Size

_NO_VERSION = 2**63 - 1
_MAX_SHAPE_ELEMENTS = 1024
"""A larger initializer is a weight, whose data shape inference does not need."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[Size]

    @classmethod
    def of(cls, name: str, type_: ValueType) -> NodeArg:
        text = type_name(type_.tensor.elem_type, type_.is_sequence, type_.is_optional)
        return cls(name, text, [] if type_.is_sequence else declared_shape(type_.tensor))


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]

    @classmethod
    def of(cls, model: onnx.ModelProto) -> ModelMetadata:
        return cls(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            graph_description=model.graph.doc_string,
            domain=model.domain,
            description=model.doc_string,
            version=model.model_version if model.HasField("model_version") else _NO_VERSION,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        )


def inferred_outputs(
    model: onnx.ModelProto, overridable: Collection[str]
) -> list[onnx.ValueInfoProto]:
    """The declared outputs, completed by ONNX's shape inference."""
    skeleton = _without_weights(model, overridable)
    graph = skeleton.graph
    declared = (*graph.input, *graph.value_info, *graph.output)
    names = {size for info in declared for size in declared_shape(info.type.tensor_type)}
    # Declared shapes are only hints, so a model that fails inference may still run.
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        graph = onnx.shape_inference.infer_shapes(skeleton).graph
    for info in graph.output:
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param and dim.dim_param not in names:
                dim.Clear()  # inference made the name up
    return list(graph.output)


def _without_weights(model: onnx.ModelProto, overridable: Collection[str]) -> onnx.ModelProto:
    source = model.graph
    graph = onnx.GraphProto(
        node=source.node, input=source.input, output=source.output, value_info=source.value_info
    )
    listed = {info.name for info in source.input}
    for tensor in source.initializer:
        is_small = math.prod(tensor.dims) <= _MAX_SHAPE_ELEMENTS
        if is_small and not tensor.external_data and tensor.name not in overridable:
            graph.initializer.append(tensor)
        elif tensor.name not in listed:
            info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            graph.input.append(info)
    return onnx.ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=graph,
    )
