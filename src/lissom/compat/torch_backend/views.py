"""Leaves a graph's last views to PyTorch, so that results share memory as they do in eager mode."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import map_arg


def split_off_views(module: GraphModule) -> tuple[GraphModule, GraphModule | None]:
    """The computation, and a function of its inputs and results that gives those of `module`.

    The second is None if it has nothing to do.
    """
    graph, views = module.graph, Graph()
    placeholders, results = graph.find_nodes(op="placeholder"), graph.output_node().args[0]
    copies = {node: views.placeholder(node.name) for node in placeholders}
    computed: list[Node] = []
    from_computation = views.placeholder("computed")

    def copied(node: Node) -> Node:
        if node not in copies:
            if _is_view(node):
                copies[node] = views.node_copy(node, copied)
            else:
                copies[node] = views.call_function(
                    operator.getitem, (from_computation, len(computed))
                )
                computed.append(node)
        return copies[node]

    views.output(map_arg(results, copied))
    if computed == list(results):
        return module, None
    main = Graph()
    originals: dict[Node, Any] = {}
    main.graph_copy(graph, originals)
    main.output([originals[node] for node in computed])
    return _LazyGraphModule(module, main), GraphModule(module, views)


def take_views_of_inputs(module: GraphModule, written: Mapping[int, int]) -> None:
    """Makes each result that is a view of an input's new value a view of the input itself.

    `written` gives the input for the position of each new value among the results. AOTAutograd
    rebuilds such views from their strides and offsets, which must therefore be the input's own.
    """
    graph = module.graph
    output, placeholders = graph.output_node(), graph.find_nodes(op="placeholder")
    results = output.args[0]
    inputs = {results[position]: placeholders[index] for position, index in written.items()}

    def rebased(node: Node) -> Node:
        if node in inputs or not _is_view(node):
            return inputs.get(node, node)
        source = node.args[0]
        if (base := rebased(source)) is source:
            return node
        with graph.inserting_before(output):
            return graph.node_copy(node, lambda x: base if x is source else x)

    output.args = ([x if n in written else map_arg(x, rebased) for n, x in enumerate(results)],)
    module.recompile()


def base_of(node: Node) -> Node:
    """The node whose memory `node` shares."""
    return base_of(node.args[0]) if _is_view(node) else node


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view
