"""One way to compile a model: what it assumes of a feed, and the model that says so."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from lissom.compat.feeds import Inputs, Size
from lissom.compat.source import copy_of
from lissom.compiler.graph.types import Array
from lissom.frontend.tensors.structure import OpenStructureError


@dataclass(frozen=True)
class Needs:
    """What must be known of a feed before the model compiles."""

    values: frozenset[str] = frozenset()
    dimensions: frozenset[str] = frozenset()
    ones: bool = False
    """Which axes have size 1."""
    shapes: bool = False

    def after(self, error: OpenStructureError) -> Needs:
        """These needs, and the least that may cure `error`. Equal if nothing is left to try."""
        values, dimensions = self.values | error.inputs, self.dimensions | error.dimensions
        is_new = (values, dimensions) != (self.values, self.dimensions)
        return Needs(values, dimensions, self.ones, self.shapes or not is_new)


@dataclass(frozen=True)
class Variant:
    """Everything that a compilation takes from a feed, so equal variants share an executable."""

    shapes: tuple[tuple[str, tuple[Size, ...]], ...]
    """Of each input that is fed."""
    values: tuple[tuple[str, str, bytes], ...] = ()
    """The name, dtype and data of each input that is fixed."""

    @classmethod
    def declared(cls, inputs: Inputs) -> Variant:
        return cls(tuple((name, tuple(inputs.shapes[name])) for name in inputs.required))

    @classmethod
    def of(cls, inputs: Inputs, feed: Mapping[str, Array], needs: Needs) -> Variant:
        declared = {name: inputs.shapes[name] or [None] * x.ndim for name, x in feed.items()}
        sizes: dict[Size, set[int]] = {}
        for name, array in feed.items():
            for label, size in zip(declared[name], array.shape, strict=True):
                sizes.setdefault(label, set()).add(size)

        def assumed(label: Size, size: int) -> Size:
            if isinstance(label, int) or label in needs.dimensions or (needs.ones and size == 1):
                return size
            return label if len(sizes[label]) == 1 else None

        shapes = {
            name: x.shape
            if needs.shapes or name in needs.values
            else tuple(map(assumed, declared[name], x.shape))
            for name, x in feed.items()
        }
        values = [
            (name, x.dtype.name, x.tobytes()) for name, x in feed.items() if name in needs.values
        ]
        return cls(tuple(shapes.items()), tuple(values))

    def params(self) -> dict[str, Array]:
        # From the key's own bytes, which a caller cannot change while the compiler runs.
        shapes = {name: [s for s in shape if isinstance(s, int)] for name, shape in self.shapes}
        return {
            name: np.frombuffer(data, dtype).reshape(shapes[name])
            for name, dtype, data in self.values
        }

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
