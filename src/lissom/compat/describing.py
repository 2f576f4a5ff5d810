"""Reads a model's inputs, outputs and properties from its protobuf."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterable

import onnx

from lissom.compat.description import (
    NO_VERSION,
    STRING_TYPE,
    DeclaredValue,
    Description,
    ModelMetadata,
    NodeArg,
    Size,
)
from lissom.errors import CompileError
from lissom.frontend.diagnostics import error_context
from lissom.frontend.onnx.graphs import initializers, subgraphs
from lissom.frontend.onnx.value_types import ValueType
from lissom.runtime import dtypes

_FIRST_IR_WITH_DEFAULTS = 4
"""In earlier versions every initializer is listed as an input, and none can be overridden."""
_MAX_SHAPE_ELEMENTS = 1024
"""A larger initializer is a weight, whose data shape inference does not need."""


def describe(model: onnx.ModelProto) -> Description:
    inputs, stored = {}, initializers(model.graph)
    for info in model.graph.input:
        with error_context(f"input '{info.name}'"):
            inputs[info.name] = _declared(info)
    has_defaults = model.ir_version >= _FIRST_IR_WITH_DEFAULTS
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    return Description(
        inputs,
        required=[name for name in inputs if name not in stored],
        overridable=[name for name in inputs if name in stored and has_defaults],
        output_names=[info.name for info in model.graph.output],
        metadata=_metadata(model),
        squeezes_all=any(map(_squeezes_all, bodies)),
    )


def _declared(info: onnx.ValueInfoProto) -> DeclaredValue:
    type_, dtype = ValueType.of(info.type), None
    tensor, kind = type_.tensor, (type_.is_sequence, type_.is_optional, type_.key_type is not None)
    with contextlib.suppress(CompileError):  # The importer reports it.
        dtype = None if tensor.elem_type == STRING_TYPE else dtypes.to_code(type_.dtype)
    text, shape = type_.name, declared_shape(tensor)
    has_rank = tensor.HasField("shape")
    return DeclaredValue(info.name, text, shape, has_rank, tensor.elem_type, dtype, *kind)


def declared_shape(tensor: onnx.TypeProto.Tensor) -> list[Size]:
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]


def _metadata(model: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        graph_description=model.graph.doc_string,
        domain=model.domain,
        description=model.doc_string,
        version=model.model_version if model.HasField("model_version") else NO_VERSION,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )


def _squeezes_all(nodes: Iterable[onnx.NodeProto]) -> bool:
    return any(
        (node.op_type == "Squeeze" and not node.attribute and not any(node.input[1:]))
        or any(_squeezes_all(graph.node) for graph in subgraphs(node))
        for node in nodes
    )


def inferred_outputs(model: onnx.ModelProto, overridable: Collection[str]) -> list[NodeArg]:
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
    return [_declared(info).node_arg() for info in graph.output]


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
