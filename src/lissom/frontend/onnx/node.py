"""An ONNX node as its converter sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import onnx

from lissom.compiler.graph.builder import constant_of
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import DType
from lissom.compiler.sym import Dim, Shape
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.graphs import initializers
from lissom.frontend.onnx.schema import Schema
from lissom.frontend.onnx.weights import WeightReader, element_type
from lissom.frontend.tensors import ShapeError, Tensor, Tracer
from lissom.frontend.tensors.items import Item, TensorSequence
from lissom.frontend.tensors.maps import AnyMaps
from lissom.frontend.tensors.shaping import view
from lissom.frontend.tensors.sizes import read_elements
from lissom.frontend.tensors.static_values import not_static_error
from lissom.runtime.text.strings import decoded

T = TypeVar("T")


class NodeScope(Protocol):
    """What a converter needs of the graph around its node."""

    @property
    def tracer(self) -> Tracer: ...

    @property
    def weights(self) -> WeightReader: ...

    @property
    def graph_outputs(self) -> frozenset[str]: ...

    def run_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Item]) -> list[Item]: ...


@dataclass(frozen=True)
class Node:
    """A node that has been checked against its schema, with its default attributes added."""

    scope: NodeScope
    schema: Schema
    operands: Sequence[Item | None]
    attributes: Mapping[str, onnx.AttributeProto]
    output_names: Sequence[str]

    @property
    def tracer(self) -> Tracer:
        return self.scope.tracer

    @property
    def version(self) -> int:
        """The opset that gave the operator the meaning it has in this model."""
        return self.schema.version

    @property
    def inputs(self) -> list[Tensor]:
        """All inputs, for an operator that has no optional ones."""
        return [self.input(index) for index in range(len(self.operands))]

    def input(self, index: int = 0) -> Tensor:
        x = self.optional(index)
        assert x is not None, "the schema requires it"
        return x

    def optional(self, index: int) -> Tensor | None:
        x = self.operands[index] if index < len(self.operands) else None
        assert x is None or isinstance(x, Tensor), "the schema requires it"
        return x

    def pair(self, first: int, second: int) -> tuple[Tensor, Tensor] | None:
        """Two optional inputs, of which the model must give both or neither."""
        a, b = self.optional(first), self.optional(second)
        if (a is None) != (b is None):
            names = " and ".join(f"'{self.schema.input_name(n)}'" for n in (first, second))
            raise CompileError(f"{names} must be given together")
        return None if a is None or b is None else (a, b)

    @property
    def items(self) -> list[Item]:
        """The inputs that are given, of whatever kind."""
        return [x for x in self.operands if x is not None]

    def sequence(self, index: int = 0) -> TensorSequence:
        x = self.operands[index]
        assert isinstance(x, TensorSequence), "the schema requires it"
        return x

    def wants(self, output: int) -> bool:
        return output < len(self.output_names) and bool(self.output_names[output])

    def scalar(self, index: int) -> Tensor:
        """An input that must have one element, without its axes."""
        x, name = self.input(index), self.schema.input_name(index)
        self.tracer.require_equal(x.type.size, 1, f"'{name}' must have one element, not {{0}}")
        return view(x, ())

    def size(self, index: int) -> Dim:
        """The one element of an integer or bool input, which may come from data."""
        return read_elements(self.scalar(index))[0]

    def sizes(self, index: int) -> Shape:
        """The elements of an input that lists sizes or offsets, which may come from data."""
        x, name = self.input(index), self.schema.input_name(index)
        if x.rank > 1:
            raise ShapeError(f"'{name}' must be a vector, not {x.type}")
        if not isinstance(x.type.size, int):
            raise not_static_error(self.tracer, f"the length of '{name}'", *x.shape)
        return read_elements(x)

    def fixed(self, index: int) -> Array:
        """The elements of an input that must be known at compile time."""
        x, name = self.input(index), self.schema.input_name(index)
        if (array := constant_of(self.tracer.as_sizes(x.value))) is None:
            raise not_static_error(self.tracer, f"the value of '{name}'", x.value, *x.shape)
        return array

    def axes(self, index: int) -> list[int] | None:
        """The attribute `axes`, or the input at `index` that replaced it in a later opset."""
        x = self.optional(index)
        if x is None:
            return self.integers("axes") if self.has("axes") else None
        return [] if x.type.size == 0 else [int(axis) for axis in self.fixed(index).flat]

    def has(self, name: str) -> bool:
        return name in self.attributes

    def integer(self, name: str, default: int | None = None) -> int:
        """`default` is for the opsets in which the attribute has no default of its own."""
        return default if default is not None and not self.has(name) else self.attributes[name].i

    def flag(self, name: str) -> bool:
        """False in the opsets that lack the attribute."""
        if (number := self.integer(name, 0)) not in (0, 1):
            raise CompileError(f"the attribute '{name}' must be 0 or 1, not {number}")
        return bool(number)

    def dtype(self, name: str, default: DType | None = None) -> DType:
        if default is not None and not self.has(name):
            return default
        return element_type(self.integer(name))

    def number(self, name: str) -> float:
        return self.attributes[name].f

    def integers(self, name: str, default: Sequence[int] = ()) -> list[int]:
        return list(self.attributes[name].ints if self.has(name) else default)

    def numbers(self, name: str) -> list[float]:
        return list(self.attributes[name].floats) if self.has(name) else []

    def texts(self, name: str) -> list[str]:
        strings = self.attributes[name].strings if self.has(name) else []
        return list(map(decoded, strings))

    def text(self, name: str, default: str = "") -> str:
        return decoded(self.attributes[name].s) if self.has(name) else default

    def choice(self, name: str, options: Mapping[str, T]) -> T:
        """What a string attribute selects: the first option in the opsets that lack it."""
        if not self.has(name):
            return next(iter(options.values()))
        if (text := self.text(name)) not in options:
            raise UnsupportedError(f"{name}='{text}' is not supported, only {list(options)}")
        return options[text]

    def array(self, name: str) -> Array:
        attribute = self.attributes[name]
        is_sparse = attribute.type == onnx.AttributeProto.SPARSE_TENSOR
        return self.scope.weights.read(attribute.sparse_tensor if is_sparse else attribute.t)

    def run_subgraph(self, name: str, inputs: Sequence[Item] = ()) -> list[Item]:
        """The outputs of a graph attribute, converted into the tracer's current block."""
        graph = self.attributes[name].g
        names = [info.name for info in graph.input]
        if len(names) > len(inputs):
            # Before IR version 4, initializers were listed as inputs.
            stored = initializers(graph)
            names = [each for each in names if each not in stored]
        if len(names) != len(inputs):
            raise CompileError(f"'{name}' must have {len(inputs)} inputs, not {len(names)}")
        results = self.scope.run_graph(graph, dict(zip(names, inputs, strict=True)))
        if any(isinstance(x, AnyMaps) for x in results):
            raise CompileError(f"'{name}' cannot give a map")
        return results
