"""Converts the nodes of a graph or a function, keeping track of what their names stand for."""

from __future__ import annotations

import dataclasses
import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx

from lissom.compiler.graph.structure import Constant, Data
from lissom.compiler.loop.scalar import STRING
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.diagnostics import error_context
from lissom.frontend.onnx.graphs import describe, first_output, initializers, topological_order
from lissom.frontend.onnx.limits import MAX_NESTING, TOO_DEEP
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.old_opsets import is_outdated, upgrade
from lissom.frontend.onnx.registry import find_converter
from lissom.frontend.onnx.resolver import OperatorResolver, Opsets, operator_schema
from lissom.frontend.onnx.schema import Schema, declared_type
from lissom.frontend.onnx.weights import WeightReader
from lissom.frontend.onnx.widening import Rounded
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.control import for_each_rank
from lissom.frontend.tensors.items import Boxed, Item, Maybe, content
from lissom.frontend.tensors.maps import AnyMaps
from lissom.frontend.tensors.sizes import with_short_sizes
from lissom.frontend.tensors.tensor import emit

_Binding: TypeAlias = Item | Data | onnx.TensorProto | onnx.SparseTensorProto | None
"""An initializer is only read if it is used. None is a function's input that was left out."""

_BUILT_IN_NESTING = 8
"""Extra depth for the function bodies by which the specification defines operators."""
_MAX_GRAPH_COPIES = 4
"""Beyond this, the rank of a value is tested at each node that reads it."""
_MAX_NODE_COPIES = 64


@dataclass(frozen=True)
class Scope:
    tracer: Tracer
    resolver: OperatorResolver
    weights: WeightReader
    opsets: Opsets
    names: ChainMap[str, _Binding] = field(default_factory=ChainMap)
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """The attributes with which the enclosing function was called."""
    path: str = ""
    """The calls that led here. It tells apart the inlined copies of a function's nodes."""
    depth: int = 0
    copies: int = 1
    """How many times these nodes are converted, for the ranks that values may have."""
    graph_outputs: frozenset[str] = frozenset()
    """The names of the values that are outputs of the enclosing graph."""

    def run_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Item | Data]) -> list[Item]:
        """The outputs of `graph`, which sees this scope's names unless it shadows them."""
        names = self.names.new_child({**initializers(graph), **inputs})
        outputs = [output.name for output in graph.output]
        depth, graph_outputs = self.depth + 1, frozenset(outputs)
        inner = dataclasses.replace(self, names=names, depth=depth, graph_outputs=graph_outputs)
        return inner._run(graph.node, outputs)

    def _run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Item]:
        # A graph that is passed to a function can nest deeper than the model's text does.
        if self.depth > MAX_NESTING + _BUILT_IN_NESTING:
            raise CompileError(TOO_DEEP)
        return self._run_in_order(topological_order(nodes, self.names.maps[0], self.names), outputs)

    def _run_in_order(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Item]:
        for index, node in enumerate(nodes):
            for name in node.input:
                x = self.names.get(name)
                if isinstance(x, Boxed) and self.copies * _rank_count(x) <= _MAX_GRAPH_COPIES:
                    return self._run_for_each_rank(name, x, nodes[index:], outputs)
            origin = f"{self.path}{node.name or f'{node.op_type}:{first_output(node)}'}"
            subject = describe(node) + (f" in '{self.path[:-1]}'" if self.path else "")
            with error_context(describe(node)), self.tracer.on_behalf_of(origin, subject):
                self._define(node.output, self._convert(node, origin))
        results = []
        for name in outputs:
            if (result := self._look_up(name, "output")) is None:
                raise CompileError(f"the output '{name}' has no value")
            results.append(result)
        return results

    def _run_for_each_rank(
        self, name: str, x: Boxed, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
    ) -> list[Item]:
        """Converts the rest of the graph for each rank, so that its nodes can still fuse."""

        def rest(tensor: Tensor) -> list[Item]:
            names, copies = self.names.new_child({name: tensor}), self.copies * _rank_count(x)
            return dataclasses.replace(self, names=names, copies=copies)._run_in_order(
                nodes, outputs
            )

        return for_each_rank(self.tracer, x, rest)

    def _convert(self, node: onnx.NodeProto, origin: str) -> Sequence[Item]:
        inputs = [self._look_up(name, "input") for name in node.input]
        attributes = self._attributes(node)
        if (function := self.resolver.function(node)) is not None:
            return self._inline(function, node, inputs, attributes, origin)
        schema = operator_schema(node, self.opsets)
        if schema is None:
            raise UnsupportedError("the operator is not supported")
        schema.check_operands(inputs, len(node.output))
        inputs = [
            content(self.tracer, x) if isinstance(x, Maybe) and not schema.takes_optional(n) else x
            for n, x in enumerate(inputs)
        ]
        return self._apply(node, schema, inputs, schema.with_defaults(attributes), origin)

    def _apply(
        self,
        node: onnx.NodeProto,
        schema: Schema,
        inputs: Sequence[Item | None],
        attributes: Mapping[str, onnx.AttributeProto],
        origin: str,
    ) -> Sequence[Item]:
        if boxes := list(dict.fromkeys(x for x in inputs if isinstance(x, Boxed))):
            if math.prod(map(_rank_count, boxes)) > _MAX_NODE_COPIES:
                raise UnsupportedError(
                    f"over {_MAX_NODE_COPIES} combinations of ranks are not supported"
                )

            def with_rank(tensor: Tensor) -> Sequence[Item]:
                known = [tensor if x == boxes[0] else x for x in inputs]
                return self._apply(node, schema, known, attributes, origin)[: len(node.output)]

            return for_each_rank(self.tracer, boxes[0], with_rank)
        if is_outdated(schema):
            tensors = [x if isinstance(x, Tensor) else None for x in inputs]
            body, arguments = upgrade(node, schema, tensors, self._attributes(node))
            return self._inline(body, node, arguments, {}, origin)
        if (converter := find_converter(*schema.key)) is None:
            body = _body(schema, node, inputs, attributes)
            return self._inline(body, node, inputs, attributes, origin)
        results = converter(Node(self, schema, inputs, attributes, node.output))
        return [results] if isinstance(results, Item) else results

    def _attributes(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
        attributes = {}
        for attribute in node.attribute:
            if attribute.name in attributes:
                raise CompileError(f"the attribute '{attribute.name}' is given twice")
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute
            elif attribute.ref_attr_name in self.arguments:
                attributes[attribute.name] = self.arguments[attribute.ref_attr_name]
        return attributes

    def _inline(
        self,
        function: onnx.FunctionProto,
        call: onnx.NodeProto,
        inputs: Sequence[Item | None],
        attributes: Mapping[str, onnx.AttributeProto],
        origin: str,
    ) -> list[Item]:
        if len(inputs) > len(function.input):
            raise CompileError(f"the function has {len(function.input)} inputs, not {len(inputs)}")
        names: dict[str, _Binding] = dict.fromkeys(function.input)
        names.update(zip(function.input, inputs, strict=False))
        outputs = zip(function.output, call.output, strict=False)
        callee = dataclasses.replace(
            self,
            opsets=self.resolver.opsets_of(function),
            names=ChainMap(names),
            arguments={**{a.name: a for a in function.attribute_proto}, **attributes},
            path=f"{origin}/",
            depth=self.depth + 1,
            graph_outputs=frozenset(
                inner for inner, outer in outputs if outer in self.graph_outputs
            ),
        )
        return callee._run(function.node, function.output)

    def _define(self, names: Sequence[str], results: Sequence[Item]) -> None:
        for index, name in enumerate(names):
            if not name:
                continue
            if index >= len(results):
                raise CompileError(f"it has no result for its output '{name}'")
            x = results[index]
            # Debuggers would show the ids of strings, and only a part of a map.
            if isinstance(x, Tensor) and x.dtype != STRING and not isinstance(x, AnyMaps):
                x = with_short_sizes(x)
                is_unrounded = isinstance(x, Rounded) and name not in self.graph_outputs
                (x.widened() if is_unrounded else x).value.label(self.path + name)
            self.names[name] = x

    def _look_up(self, name: str, role: str) -> Item | None:
        if not name:
            return None
        owner = next((names for names in self.names.maps if name in names), None)
        if owner is None:
            raise CompileError(f"the {role} '{name}' is not defined")
        binding = owner[name]
        if isinstance(binding, onnx.TensorProto | onnx.SparseTensorProto):
            with error_context(f"initializer '{name}'"):
                binding = owner[name] = self.weights.data(binding)
        return emit(self.tracer, Constant(binding)) if isinstance(binding, Data) else binding


def _rank_count(x: Boxed) -> int:
    return len(x.element.shapes)


def _body(
    schema: Schema,
    node: onnx.NodeProto,
    inputs: Sequence[Item | None],
    attributes: Mapping[str, onnx.AttributeProto],
) -> onnx.FunctionProto:
    call = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name  # It may have been passed in under another.
    return schema.body(
        call, [declared_type(x) if isinstance(x, Tensor) else onnx.TypeProto() for x in inputs]
    )
