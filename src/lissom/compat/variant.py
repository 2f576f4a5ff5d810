"""A variant of a model: the shapes, values and ranks of a feed that it is compiled for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from lissom.compat.description import Size
from lissom.compat.feeds import DeclaredInputs, OnnxValue, arrays_in
from lissom.frontend.diagnostics import NotStaticError
from lissom.runtime import dtypes
from lissom.runtime.inputs import Array
from lissom.runtime.text.strings import object_array


class Specialization(NamedTuple):
    """The properties of a feed that must be fixed before the model compiles."""

    values: frozenset[str] = frozenset()
    dimensions: frozenset[str] = frozenset()
    shapes: frozenset[str] = frozenset()
    ones: bool = False
    """Whether to fix the axes that have size 1."""
    all_shapes: bool = False

    def after(self, error: NotStaticError) -> Specialization:
        """Adds the least that may avoid `error`. The result is equal if nothing is left to add."""
        fixed = self._replace(
            values=self.values | error.inputs,
            dimensions=self.dimensions | error.dimensions,
            shapes=self.shapes | error.shapes,
        )
        return fixed if fixed != self else self._replace(all_shapes=True)


class _FrozenArray(NamedTuple):
    """An array as bytes, which can be hashed, and which no caller changes during a compilation."""

    dtype: int | None
    """None for strings."""
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, array: Array) -> _FrozenArray:
        if array.dtype == object:
            return cls(None, array.shape, json.dumps([*array.flat]).encode())
        return cls(dtypes.to_code(array.dtype), array.shape, array.tobytes())

    def array(self) -> Array:
        if self.dtype is None:
            return object_array(json.loads(self.data), self.shape)
        return np.frombuffer(self.data, dtypes.from_code(self.dtype)).reshape(self.shape)


_Frozen: TypeAlias = _FrozenArray | tuple[_FrozenArray, ...] | None


class ModelVariant(NamedTuple):
    """Everything that a compilation takes from a feed, so equal variants share an executable."""

    shapes: tuple[tuple[str, tuple[Size, ...]], ...] = ()
    """The shape of each tensor that is fed."""
    values: tuple[tuple[str, _Frozen], ...] = ()
    """The value of each input that is fixed."""
    ranks: tuple[tuple[str, frozenset[int]], ...] = ()
    """The ranks of the tensors in each sequence or optional that does not fit its declaration."""

    @classmethod
    def declared(cls, inputs: DeclaredInputs) -> ModelVariant:
        tensors = [name for name in inputs.required if inputs.types[name].is_tensor]
        return cls(tuple((name, tuple(inputs.shapes[name])) for name in tensors))

    @classmethod
    def of(
        cls, inputs: DeclaredInputs, feed: Mapping[str, OnnxValue], fixed: Specialization
    ) -> ModelVariant:
        tensors = {
            name: arrays_in(x)[0] for name, x in feed.items() if inputs.types[name].is_tensor
        }
        declared = {name: inputs.shapes[name] or [None] * x.ndim for name, x in tensors.items()}
        sizes: dict[Size, set[int]] = {}
        for name, array in tensors.items():
            for label, size in zip(declared[name], array.shape, strict=True):
                sizes.setdefault(label, set()).add(size)

        def assumed(label: Size, size: int) -> Size:
            if isinstance(label, int) or label in fixed.dimensions or (fixed.ones and size == 1):
                return size
            return label if len(sizes[label]) == 1 else None

        shapes = {
            name: x.shape
            if fixed.all_shapes or name in fixed.values or name in fixed.shapes
            else tuple(map(assumed, declared[name], x.shape))
            for name, x in tensors.items()
        }
        values = [(name, _frozen(x)) for name, x in feed.items() if name in fixed.values]
        ranks = [
            # An empty sequence or optional fits any rank.
            (name, frozenset({x.ndim for x in arrays_in(value)} or {1}))
            for name, value in feed.items()
            if name not in tensors and not _is_covered(inputs, name, value)
        ]
        return cls(tuple(shapes.items()), tuple(values), tuple(ranks))

    def params(self) -> dict[str, OnnxValue]:
        return {name: _thawed(value) for name, value in self.values}


def _is_covered(inputs: DeclaredInputs, name: str, value: OnnxValue) -> bool:
    if inputs.types[name].is_map:
        return True
    has_rank = inputs.types[name].has_rank
    return has_rank and not any(inputs.shape_mismatch(name, x) for x in arrays_in(value))


def _frozen(value: OnnxValue) -> _Frozen:
    if isinstance(value, list):
        return tuple(map(_FrozenArray.of, value))
    return None if value is None else _FrozenArray.of(value)


def _thawed(value: _Frozen) -> OnnxValue:
    if isinstance(value, _FrozenArray):
        return value.array()
    return None if value is None else [copy.array() for copy in value]
