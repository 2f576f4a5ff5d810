"""Applies to a model those of ONNX Runtime's `SessionOptions` that change what it computes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import onnx
from onnx import TensorProto

from lissom.compat import ort_introspection
from lissom.errors import Error
from lissom.frontend.onnx.graphs import initializers, subgraphs

_Weight: TypeAlias = TensorProto | onnx.SparseTensorProto | onnx.AttributeProto
_REFUSED_ENTRIES: Mapping[str, tuple[str, str]] = {
    "session.gqa_value_layout": ("BNSH", "the caches have the model's own layout"),
    "session.disable_cpu_ep_fallback": ("0", "the model runs on the CPU"),
    "session.load_model_format": ("ONNX", "only ONNX files are read"),
    "session.compile_only": ("0", "use lissom.compile and lissom.save"),
    "ep.context_enable": ("0", "use lissom.compile and lissom.save"),
    "session.collect_node_memory_stats_to_file": ("", "use lissom.VirtualMachineProfiler"),
}
"""For each key, the only accepted value, and the advice to give for any other."""


def check_keywords(subject: str, given: Collection[str], harmless: Collection[str] = ()) -> None:
    if unknown := [name for name in given if name not in harmless]:
        raise Error(
            f"{subject} has no keyword {unknown[0]!r}: remove it, or use lissom.compile and a "
            "VirtualMachine, which have more options"
        )


def threads_of(options: object) -> int | None:
    if options is None:
        return None
    count = getattr(options, "intra_op_num_threads", None)
    if not isinstance(count, Integral):
        raise Error(f"sess_options must be an onnxruntime.SessionOptions, not {options!r:.60}")
    return int(count) if int(count) > 0 else None


def apply_options(options: object, model: onnx.ModelProto) -> None:
    """Writes the weights and the dimension overrides of `options` into `model`."""
    if not ort_introspection.is_instance(options, "SessionOptions"):
        return
    for key, (accepted, advice) in _REFUSED_ENTRIES.items():
        if (value := _entry(options, key)) not in ("", accepted):
            raise Error(f"the session's entry {key}={value} is not supported: {advice}")
    weights = list(_weights(model.graph))
    inputs = _shaped_inputs(model.graph)
    try:
        shapes, given = ort_introspection.load(options, _stub_weights(options, weights), inputs)
    except ort_introspection.OrtError as error:
        raise Error(
            "cannot use sess_options. If they give external data, they must give all of the "
            f"model's, with its names, shapes and dtypes. ONNX Runtime says: {error}"
        ) from None
    for name, weight in weights:
        if name in given:
            _replace(weight, given[name])
    for info in inputs:
        for dim, size in zip(info.type.tensor_type.shape.dim, shapes[info.name], strict=True):
            if isinstance(size, int):
                dim.dim_value = size


def _entry(options: Any, key: str) -> str:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:  # The entry is not set.
        return ""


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


def _stub_weights(options: object, weights: Sequence[tuple[str, _Weight]]) -> list[TensorProto]:
    """A placeholder for each weight, but external data as it is if the options hold any."""
    placeholders = {name: ort_introspection.placeholder(name) for name, _ in weights}
    external = {
        name: _renamed(weight, name)
        for name, weight in weights
        if isinstance(weight, TensorProto) and weight.data_location == TensorProto.EXTERNAL
    }
    one_of_each_file = {
        entry.value: tensor
        for tensor in external.values()
        for entry in tensor.external_data
        if entry.key == "location"
    }
    # With `add_external_initializers`, a model without those initializers fails to load. With an
    # in-memory file or a data folder, a model loads although its data file is not beside it.
    has_external_data = external and (
        not _loads(options, []) or any(_loads(options, [x]) for x in one_of_each_file.values())
    )
    return list((placeholders | external if has_external_data else placeholders).values())


def _loads(options: object, stored: Sequence[TensorProto]) -> bool:
    try:
        ort_introspection.load(options, stored)
    except ort_introspection.OrtError:
        return False
    return True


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
