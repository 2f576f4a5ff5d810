"""One way to compile a model: what it assumes of a feed, and the model that says so."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx

from lissom.compat.feeds import Fed, Inputs, Size, arrays_in
from lissom.compat.source import copy_of
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import DType
from lissom.frontend.tensors.structure import OpenStructureError


@dataclass(frozen=True)
class Needs:
    """What must be known of a feed before the model compiles."""

    values: frozenset[str] = frozenset()
    dimensions: frozenset[str] = frozenset()
    shapes: frozenset[str] = frozenset()
    ones: bool = False
    """Which axes have size 1."""
    all_shapes: bool = False

    def after(self, error: OpenStructureError) -> Needs:
        """These needs, and the least that may cure `error`. Equal if nothing is left to try."""
        needs = dataclasses.replace(
            self,
            values=self.values | error.inputs,
            dimensions=self.dimensions | error.dimensions,
            shapes=self.shapes | error.shapes,
        )
        return needs if needs != self else dataclasses.replace(self, all_shapes=True)


@dataclass(frozen=True)
class _Copy:
    """An array as bytes, which can be hashed, and which no caller changes during a compilation."""

    dtype: DType
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, array: Array) -> _Copy:
        return cls(array.dtype, array.shape, array.tobytes())

    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


_Frozen: TypeAlias = _Copy | tuple[_Copy, ...] | None


@dataclass(frozen=True)
class Variant:
    """Everything that a compilation takes from a feed, so equal variants share an executable."""

    shapes: tuple[tuple[str, tuple[Size, ...]], ...]
    """Of each tensor that is fed."""
    values: tuple[tuple[str, _Frozen], ...] = ()
    """Of each input that is fixed."""
    ranks: tuple[tuple[str, frozenset[int]], ...] = ()
    """Of the tensors in each sequence or optional whose declaration does not cover them."""

    @classmethod
    def declared(cls, inputs: Inputs) -> Variant:
        tensors = [name for name in inputs.required if inputs.types[name].is_tensor]
        return cls(tuple((name, tuple(inputs.shapes[name])) for name in tensors))

    @classmethod
    def of(cls, inputs: Inputs, feed: Mapping[str, Fed], needs: Needs) -> Variant:
        tensors = {
            name: arrays_in(x)[0] for name, x in feed.items() if inputs.types[name].is_tensor
        }
        declared = {name: inputs.shapes[name] or [None] * x.ndim for name, x in tensors.items()}
        sizes: dict[Size, set[int]] = {}
        for name, array in tensors.items():
            for label, size in zip(declared[name], array.shape, strict=True):
                sizes.setdefault(label, set()).add(size)

        def assumed(label: Size, size: int) -> Size:
            if isinstance(label, int) or label in needs.dimensions or (needs.ones and size == 1):
                return size
            return label if len(sizes[label]) == 1 else None

        shapes = {
            name: x.shape
            if needs.all_shapes or name in needs.values or name in needs.shapes
            else tuple(map(assumed, declared[name], x.shape))
            for name, x in tensors.items()
        }
        values = [(name, _frozen(x)) for name, x in feed.items() if name in needs.values]
        ranks = [
            # With no tensor to go by, any rank serves.
            (name, frozenset({x.ndim for x in arrays_in(value)} or {1}))
            for name, value in feed.items()
            if name not in tensors and not _is_covered(inputs, name, value)
        ]
        return cls(tuple(shapes.items()), tuple(values), tuple(ranks))

    def params(self) -> dict[str, Fed]:
        return {name: _thawed(value) for name, value in self.values}

    def applied_to(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """A copy of `model` whose fed inputs have these shapes, and no initializers."""
        model, shapes = copy_of(model), dict(self.shapes)
        graph = model.graph
        for info in graph.input:
            if info.name in shapes:
                dtype = info.type.tensor_type.elem_type
                info.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, shapes[info.name]))
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name in shapes:
                del graph.initializer[index]
        for index in reversed(range(len(graph.sparse_initializer))):
            if graph.sparse_initializer[index].values.name in shapes:
                del graph.sparse_initializer[index]
        return model


def _is_covered(inputs: Inputs, name: str, value: Fed) -> bool:
    has_rank = inputs.types[name].tensor.HasField("shape")
    return has_rank and not any(inputs.misfit(name, x) for x in arrays_in(value))


def _frozen(value: Fed) -> _Frozen:
    if isinstance(value, list):
        return tuple(map(_Copy.of, value))
    return None if value is None else _Copy.of(value)


def _thawed(value: _Frozen) -> Fed:
    if isinstance(value, tuple):
        return [copy.array() for copy in value]
    return None if value is None else value.array()
