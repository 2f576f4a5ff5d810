"""A model's inputs: their declared types, as changed by `params` and `shapes`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx

from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.types import Array, TensorType
from lissom.compiler.loop.scalar import I64, STRING, DType
from lissom.compiler.sym import MAX_SIZE, Dim, Symbol
from lissom.errors import CompileError, InputError, UnsupportedError
from lissom.frontend.diagnostics import NotStaticError, error_context
from lissom.frontend.onnx.graphs import initializers
from lissom.frontend.onnx.value_types import ValueType
from lissom.frontend.onnx.weights import element_type
from lissom.frontend.options import (
    PLAIN_NAME,
    Size,
    check_names,
    converted,
    fitted,
    parse_shapes,
)
from lissom.frontend.tensors import Tracer
from lissom.frontend.tensors.interface import FunctionInterface
from lissom.frontend.tensors.items import Item, PartialShape, StaticList, TensorInfo, absent
from lissom.frontend.tensors.tensor import constant
from lissom.runtime.text.strings import as_strings


@dataclass(frozen=True)
class InputOverrides:
    """The caller's changes to the model's inputs, by name."""

    params: Mapping[str, object]
    """These inputs become constants."""
    shapes: Mapping[str, Sequence[int | str]]
    """These fix or rename the declared dimensions."""
    ranks: Mapping[str, Collection[int]]
    """The ranks that the tensors in a sequence or an optional may have, whatever is declared."""
    declared_shapes: Mapping[str, Sequence[Size]]
    """These replace the declared shapes. An input that is named here loses its initializer."""


@dataclass(frozen=True)
class _Input:
    type: ValueType
    dtype: DType
    shape: tuple[Size, ...] | None


def bind_inputs(
    tracer: Tracer, interface: FunctionInterface, graph: onnx.GraphProto, overrides: InputOverrides
) -> dict[str, Item | Data]:
    """A parameter for each input that is left, in order, and the data of those that are fixed.

    A dimension that is fixed or renamed in one input changes in all that share its name, unless
    they have a shape of their own in `params` or `shapes`.
    """
    declared = _declared_inputs(graph, overrides)
    bound: dict[str, Item | Data] = {}
    given = parse_shapes(overrides.shapes, lambda name: declared[name].shape)
    for name, value in overrides.params.items():
        entry = declared[name]
        with error_context(f"params['{name}']"):
            if not entry.type.is_tensor:
                bound[name] = _constant_item(tracer, value, entry)
                continue
            array = _fixed_array(tracer, value, entry.dtype)
            given[name] = fitted(array.shape, given.get(name, entry.shape))
            bound[name] = Data.of(array)
    replacements = _replacements(declared, given)

    def dimension(size: Size) -> Dim:
        return size if isinstance(size, int) else Symbol(size or tracer.fresh_name())

    def shape_of(name: str, entry: _Input) -> tuple[Size, ...]:
        if name in given:
            return given[name]
        if entry.shape is None:
            raise NotStaticError(f"input '{name}' has no declared rank: give one with shapes=")
        return tuple(replacements.get(size, size) for size in entry.shape)

    for name, entry in declared.items():
        if name in bound:
            continue
        if entry.type.is_tensor:
            type_ = TensorType(entry.dtype, tuple(map(dimension, shape_of(name, entry))))
            bound[name] = interface.add_tensor_parameter(Value(type_, name=name))
            continue
        if (keys := entry.type.key_type) is not None:
            bound[name] = interface.add_map_parameter(
                name, element_type(keys), entry.dtype, sequence=entry.type.is_sequence
            )
            continue
        if name in overrides.ranks:
            shapes: list[PartialShape] = [(None,) * rank for rank in sorted(overrides.ranks[name])]
        else:
            # A dimension name does not imply that all tensors of a sequence share that size.
            sizes = given.get(name, entry.shape) or shape_of(name, entry)
            shapes = [tuple(size if isinstance(size, int) else None for size in sizes)]
        element, kind = TensorInfo(entry.dtype, tuple(shapes)), entry.type
        bound[name] = interface.add_parameter(
            name, element, sequence=kind.is_sequence, optional=kind.is_optional
        )
    tracer.params = interface.params
    return bound


def _fixed_array(tracer: Tracer, value: object, dtype: DType) -> Array:
    if dtype != STRING:
        return converted(value, dtype)
    try:
        strings = as_strings(value)
    except InputError as error:
        raise CompileError(f"the value {error}") from None
    return tracer.glue.intern(strings.flat).reshape(strings.shape)


def _constant_item(tracer: Tracer, value: object, entry: _Input) -> Item:
    if entry.type.key_type is not None:
        raise UnsupportedError("a map cannot be fixed")
    if value is None and entry.type.is_optional:
        return absent(tracer, entry.dtype, sequence=entry.type.is_sequence)
    if not entry.type.is_sequence:
        return constant(tracer, _fixed_array(tracer, value, entry.dtype))
    if not isinstance(value, list | tuple):
        raise CompileError(f"the input takes a list of arrays, not {type(value).__name__}")
    return StaticList(
        entry.dtype, tuple(constant(tracer, _fixed_array(tracer, x, entry.dtype)) for x in value)
    )


def _declared_inputs(graph: onnx.GraphProto, overrides: InputOverrides) -> dict[str, _Input]:
    """An input with an initializer is a weight, unless the caller overrides it."""
    weights = initializers(graph).keys() - {*overrides.params, *overrides.declared_shapes}
    declared = {}
    for info in graph.input:
        if not isinstance(info.name, str) or not info.name or info.name in declared:
            raise CompileError(f"the input name {info.name!r} is empty, repeated or not UTF-8")
        type_ = info.type
        if (shape := overrides.declared_shapes.get(info.name)) is not None:
            type_ = onnx.helper.make_tensor_type_proto(type_.tensor_type.elem_type, shape)
        if info.name not in weights:
            with error_context(f"input '{info.name}'"):
                declared[info.name] = _declared(type_)
    check_names(declared, overrides.params, overrides.shapes)
    return declared


def _declared(type_: onnx.TypeProto) -> _Input:
    if type_.WhichOneof("value") is None:
        raise CompileError("it has no type")
    kind = ValueType.of(type_)
    if kind.key_type is not None and element_type(kind.key_type) not in (I64, STRING):
        raise UnsupportedError("maps are only supported with keys of int64 or string")
    tensor = kind.tensor
    shape = tuple(map(_declared_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    return _Input(kind, kind.dtype, shape)


def _declared_size(dim: onnx.TensorShapeProto.Dimension) -> Size:
    if dim.HasField("dim_value"):
        if dim.dim_value > MAX_SIZE:
            raise CompileError(f"an axis of size {dim.dim_value} is too long")
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param if PLAIN_NAME.fullmatch(str(dim.dim_param)) else None


def _replacements(
    declared: Mapping[str, _Input], given: Mapping[str, tuple[Size, ...]]
) -> dict[Size, Size]:
    """What each of the model's dimension names has become, where the user's inputs agree on it."""
    candidates: dict[Size, set[Size]] = {}
    for name, shape in given.items():
        for old, new in zip(declared[name].shape or (), shape, strict=False):
            if isinstance(old, str) and new is not None:
                candidates.setdefault(old, set()).add(new)
    return {old: new.pop() for old, new in candidates.items() if len(new) == 1}
