"""Leaves a graph's last views to PyTorch, so that results share memory as they do in eager mode."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg


def split_off_views(module: GraphModule) -> tuple[GraphModule, GraphModule | None]:
    """The computation, and a function of its inputs and results that gives those of `module`.

    The second is None if it has nothing to do.
    """
    graph, ending = module.graph, Graph()
    placeholders, results = graph.find_nodes(op="placeholder"), graph.output_node().args[0]
    copies = {node: ending.placeholder(node.name) for node in placeholders}
    computed: list[Node] = []
    from_computation = ending.placeholder("computed")

    def copied(node: Node) -> Node:
        if node not in copies:
            if _is_view(node):
                copies[node] = ending.node_copy(node, copied)
            else:
                copies[node] = ending.call_function(
                    operator.getitem, (from_computation, len(computed))
                )
                computed.append(node)
        return copies[node]

    ending.output(map_arg(results, copied))
    if computed == list(results):
        return module, None
    main = Graph()
    originals: dict[Node, Any] = {}
    main.graph_copy(graph, originals)
    main.output([originals[node] for node in computed])
    return GraphModule(module, main), GraphModule(module, ending)


def base_of(node: Node) -> Node:
    """The node whose memory `node` shares."""
    return base_of(node.args[0]) if _is_view(node) else node


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view
