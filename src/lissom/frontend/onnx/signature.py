"""A model's inputs: their declared types, as changed by `params` and `shapes`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx

from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.scalar import DType
from lissom.compiler.sym import MAX_SIZE, Dim, Symbol
from lissom.errors import CompileError
from lissom.frontend.failures import blamed_on
from lissom.frontend.onnx.ordering import initializers
from lissom.frontend.onnx.value_types import ValueType
from lissom.frontend.options import (
    PLAIN_NAME,
    Size,
    check_names,
    converted,
    fitted,
    parse_shapes,
)
from lissom.frontend.tensors import Tracer
from lissom.frontend.tensors.boundary import Boundary
from lissom.frontend.tensors.items import Element, Item, Listed, Outline, absent
from lissom.frontend.tensors.structure import OpenStructureError
from lissom.frontend.tensors.tensor import constant


@dataclass(frozen=True)
class Fixes:
    """What the caller says of the inputs, by name."""

    params: Mapping[str, object]
    shapes: Mapping[str, Sequence[int | str]]
    ranks: Mapping[str, Collection[int]]
    """Those that the tensors in a sequence or an optional may have, whatever is declared."""


@dataclass(frozen=True)
class _Input:
    type: ValueType
    dtype: DType
    shape: tuple[Size, ...] | None


def bind_inputs(
    tracer: Tracer, boundary: Boundary, graph: onnx.GraphProto, fixes: Fixes
) -> dict[str, Item | Data]:
    """A parameter for each input that is left, in order, and the data of those that are fixed.

    A dimension that is fixed or renamed in one input changes in all that share its name, unless
    they have a shape of their own in `params` or `shapes`.
    """
    declared = _declared_inputs(graph, fixes.params, fixes.shapes)
    bound: dict[str, Item | Data] = {}
    given = parse_shapes(fixes.shapes, lambda name: declared[name].shape)
    for name, value in fixes.params.items():
        entry = declared[name]
        with blamed_on(f"params['{name}']"):
            if not entry.type.is_tensor:
                bound[name] = _constant_item(tracer, value, entry)
                continue
            array = converted(value, entry.dtype)
            given[name] = fitted(array.shape, given.get(name, entry.shape))
            bound[name] = Data.of(array)
    replacements = _replacements(declared, given)

    def dimension(size: Size) -> Dim:
        return size if isinstance(size, int) else Symbol(size or tracer.fresh_name())

    def shape_of(name: str, entry: _Input) -> tuple[Size, ...]:
        if name in given:
            return given[name]
        if entry.shape is None:
            raise OpenStructureError(f"input '{name}' has no declared rank: give one with shapes=")
        return tuple(replacements.get(size, size) for size in entry.shape)

    for name, entry in declared.items():
        if name in bound:
            continue
        if entry.type.is_tensor:
            type_ = TensorType(entry.dtype, tuple(map(dimension, shape_of(name, entry))))
            bound[name] = boundary.take_tensor(Value(type_, name=name))
            continue
        if name in fixes.ranks:
            outlines: list[Outline] = [(None,) * rank for rank in sorted(fixes.ranks[name])]
        else:
            # A name does not say that the tensors of a sequence have the same size.
            sizes = given.get(name, entry.shape) or shape_of(name, entry)
            outlines = [tuple(size if isinstance(size, int) else None for size in sizes)]
        element, kind = Element(entry.dtype, tuple(outlines)), entry.type
        bound[name] = boundary.take(
            name, element, sequence=kind.is_sequence, optional=kind.is_optional
        )
    tracer.params = boundary.params
    return bound


def _constant_item(tracer: Tracer, value: object, entry: _Input) -> Item:
    if value is None and entry.type.is_optional:
        return absent(tracer, entry.dtype, sequence=entry.type.is_sequence)
    if not entry.type.is_sequence:
        return constant(tracer, converted(value, entry.dtype))
    if not isinstance(value, list | tuple):
        raise CompileError(f"the input takes a list of arrays, not {type(value).__name__}")
    return Listed(entry.dtype, tuple(constant(tracer, converted(x, entry.dtype)) for x in value))


def _declared_inputs(
    graph: onnx.GraphProto, params: Mapping[str, object], shapes: Mapping[str, object]
) -> dict[str, _Input]:
    """An input with an initializer is a weight, unless `params` replaces it."""
    weights = initializers(graph)
    declared = {}
    for info in graph.input:
        if not isinstance(info.name, str) or not info.name or info.name in declared:
            raise CompileError(f"the input name {info.name!r} is empty, repeated or not UTF-8")
        if info.name in params or info.name not in weights:
            with blamed_on(f"input '{info.name}'"):
                declared[info.name] = _declared(info.type)
    check_names(declared, params, shapes)
    return declared


def _declared(type_: onnx.TypeProto) -> _Input:
    if type_.WhichOneof("value") is None:
        raise CompileError("it has no type")
    kind = ValueType.of(type_)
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
