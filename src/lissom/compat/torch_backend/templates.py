"""Traces a graph into ATen's operators, and each distinct call in it only once.

AOTAutograd runs a whole graph twice on fake tensors, which takes milliseconds a node. The layers of
a model repeat the same calls on tensors of the same types, so here the first such call is traced
as a template, which is copied for the others. That is only right if no call sees another's effects.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.proxy_tensor import make_fx, snapshot_fake
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from lissom.compat.torch_backend import captured
from lissom.compat.torch_backend.views import base_of
from lissom.frontend.torch.rewriting import decompositions


class _NeedsWholeGraphError(Exception):
    """A call cannot be traced apart from the others."""


def trace_by_templates(graph: GraphModule) -> GraphModule | None:
    """None if the graph needs AOTAutograd. `graph` must have a `graph_key`."""
    calls = [
        node
        for node in graph.graph.nodes
        if node.op.startswith("call_") and node.target is not torch._C._log_api_usage_once
    ]
    if not all(map(_gives_values, calls)) or _needs_gradients(graph):
        return None
    fake_mode = captured.fake_mode_of(graph)
    tracer = _Tracer(graph, fake_mode)
    with torch._guards.tracing(None), fake_mode, enable_python_dispatcher():
        try:
            for node in calls:
                tracer.add(node)
        except _NeedsWholeGraphError:
            return None
    return tracer.finish(graph.graph.output_node())


def _gives_values(node: Node) -> bool:
    """Any other call is there for its effect, such as a check or a change of mode."""
    leaves = tree_leaves(captured.example_of(node))
    return any(isinstance(x, torch.Tensor | torch.SymInt | int) for x in leaves)


def _needs_gradients(graph: GraphModule) -> bool:
    results = graph.graph.output_node().all_input_nodes
    nodes = graph.graph.nodes if torch.is_grad_enabled() else results
    examples = tree_leaves([*map(captured.example_of, nodes)])
    return any(torch.is_tensor(x) and x.requires_grad for x in examples)


@dataclass(frozen=True)
class _Template:
    module: GraphModule
    written: int | None
    """The position of the operand that the call overwrites. Its result is the new value."""


class _Tracer:
    def __init__(self, source: GraphModule, fake_mode: Any) -> None:
        self._graph, self._fake_mode = Graph(), fake_mode
        self._constants: dict[str, Any] = {}
        self._templates: dict[str, _Template] = {}
        self._values: dict[Node, Any] = {}
        """For each of Dynamo's nodes, one of ours, a constant, or a tuple of those."""
        self._uses_left: Counter[Node] = Counter()
        """How many of Dynamo's nodes are still to read the memory of one of ours."""
        for node in source.graph.find_nodes(op="placeholder"):
            self._values[node] = copy = self._graph.placeholder(node.name)
            copy.meta["val"] = captured.example_of(node)
            _annotate(copy)

    def add(self, node: Node) -> None:
        sources = [self._values[x] for x in node.all_input_nodes]
        positions = {x: n for n, x in enumerate(dict.fromkeys(_nodes_in(sources)))}
        if node.target is operator.getitem and isinstance(self._values.get(_first(node)), tuple):
            value = self._element(node)
        else:

            def describe(x: Node) -> object:
                return map_arg(self._values[x], lambda y: (positions[y], y.meta["description"]))

            key = captured.describe_call(node, describe)
            if (template := self._templates.get(key)) is None:
                template = self._templates[key] = self._trace(node, [*positions])
            value = self._copy(template, [*positions])
        self._values[node] = value
        self._uses_left.subtract(map(base_of, _nodes_in(sources)))
        for result in _nodes_in(value):
            self._uses_left[base_of(result)] += len(node.users)

    def finish(self, output: Node) -> GraphModule:
        self._graph.output(map_arg(output.args[0], self._values.__getitem__))
        self._graph.eliminate_dead_code()
        return _LazyGraphModule(self._constants, self._graph)

    def _element(self, node: Node) -> Any:
        items, index = map_arg(node.args, self._values.__getitem__)
        if _nodes_in(index):
            raise _NeedsWholeGraphError
        return items[index]

    def _trace(self, node: Node, operands: Sequence[Node]) -> _Template:
        written: list[int] = []

        def call(*examples: Any) -> Any:
            given = [*map(_functional, examples)]
            stand_ins = dict(zip(operands, given, strict=True))
            args, kwargs = map_arg(
                (node.args, node.kwargs), lambda x: map_arg(self._values[x], stand_ins.__getitem__)
            )
            if node.op == "call_method":
                result = getattr(args[0], node.target)(*args[1:], **kwargs)
            else:
                result = node.target(*args, **kwargs)
            written.extend(n for n, x in enumerate(given) if _is_written(x))
            plain = _plain(result)
            for position in written:
                layouts = {*map(captured.describe_layout, (plain, examples[position]))}
                if given[position] is not result or len(layouts) > 1:
                    raise _NeedsWholeGraphError
            return plain

        examples = [_without_history(x.meta["val"]) for x in operands]
        try:
            with FunctionalTensorMode():
                module = make_fx(call, decomposition_table=decompositions())(*examples)
        except Exception as error:  # If the call is at fault, AOTAutograd will say so.
            raise _NeedsWholeGraphError from error
        if not captured.has_only_input_sizes(self._fake_mode.shape_env):
            raise _NeedsWholeGraphError
        module.graph.eliminate_dead_code()
        for x in module.graph.nodes:
            _annotate(x)
        return _Template(module, written[0] if written else None)

    def _copy(self, template: _Template, operands: Sequence[Node]) -> Any:
        if template.written is not None:
            base = base_of(operands[template.written])
            if base.op != "call_function" or self._uses_left[base] > 1:
                raise _NeedsWholeGraphError
        graph = template.module.graph
        copies = dict(zip(graph.find_nodes(op="placeholder"), operands, strict=True))
        for node in graph.nodes:
            if node.op not in ("placeholder", "output"):
                copies[node] = copy = self._graph.node_copy(node, copies.__getitem__)
                if node.op == "get_attr":
                    copy.target = copy.name
                    self._constants[copy.name] = getattr(template.module, node.target)
        return map_arg(graph.output_node().args[0], copies.__getitem__)


def _first(node: Node) -> Node | None:
    return node.args[0] if isinstance(node.args[0], Node) else None


def _nodes_in(value: Any) -> list[Node]:
    nodes: list[Node] = []
    map_arg(value, nodes.append)
    return nodes


def _annotate(node: Node) -> None:
    """Copies of the node inherit the description, which is slow to write for symbolic sizes."""
    if not isinstance(example := node.meta.get("val"), tuple | list):
        node.meta["description"] = captured.describe_value(example)


def _without_history(example: Any) -> Any:
    """A new fake tensor. The old one may know its elements, which a description does not cover."""
    if not torch.is_tensor(example):
        return example
    return snapshot_fake(example).requires_grad_(example.requires_grad)


def _functional(x: Any) -> Any:
    return FunctionalTensor.to_functional(x) if torch.is_tensor(x) else x


def _plain(result: Any) -> Any:
    if isinstance(result, tuple | list):
        return tuple(map(_plain, result))
    return result.from_functional() if isinstance(result, FunctionalTensor) else result


def _is_written(x: Any) -> bool:
    if not isinstance(x, FunctionalTensor):
        return False
    torch._sync(x)
    is_reshaped = torch._functionalize_has_metadata_mutation(x.elem)
    if is_reshaped or torch._functionalize_was_storage_changed(x.elem):
        raise _NeedsWholeGraphError
    return bool(torch._functionalize_has_data_mutation(x.elem))
