"""Queries on ONNX graphs: their initializers, subgraphs and names, and their nodes' order."""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Container, Iterator, MutableSequence, Sequence

import onnx

from lissom.errors import CompileError
from lissom.frontend.onnx.wire_format import EMBEDDED


def describe(node: onnx.NodeProto) -> str:
    """How messages refer to `node`."""
    if node.name:
        return f"{node.op_type} node '{node.name}'"
    return f"{node.op_type} node for '{first_output(node)}'"


def first_output(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output), "")


def initializers(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    return {
        **{tensor.name: tensor for tensor in graph.initializer},
        **{tensor.values.name: tensor for tensor in graph.sparse_initializer},
    }


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every tensor in the model: initializers and attributes, in subgraphs and functions too."""
    yield from _tensors_of(model.graph)
    defaults = (x for function in model.functions for x in function.attribute_proto)
    nodes = (node for function in model.functions for node in function.node)
    for attribute in (*defaults, *(x for node in nodes for x in node.attribute)):
        yield from _tensors_in(attribute)


def data_locations(model: onnx.ModelProto) -> list[str]:
    """The files that hold the model's external data, relative to its folder."""
    external = (x for x in stored_tensors(model) if x.data_location == x.EXTERNAL)
    entries = (entry for x in external for entry in x.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"} - {EMBEDDED})


def _tensors_of(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        for attribute in node.attribute:
            yield from _tensors_in(attribute)


def _tensors_in(attribute: onnx.AttributeProto) -> Iterator[onnx.TensorProto]:
    for _, value in attribute.ListFields():
        is_list = isinstance(value, MutableSequence)
        for item in value if is_list else [value]:
            if isinstance(item, onnx.TensorProto):
                yield item
            elif isinstance(item, onnx.SparseTensorProto):
                yield from (item.values, item.indices)
            elif isinstance(item, onnx.GraphProto):
                yield from _tensors_of(item)
            else:
                break


def passed_through(graph: onnx.GraphProto) -> list[str]:
    """For each output, its name, or the one that a chain of Identity nodes copies."""
    sources: dict[str, str] = {}
    for node in graph.node:
        if (
            node.op_type == "Identity"
            and not node.domain
            and len(node.input) == len(node.output) == 1
        ):
            sources[node.output[0]] = sources.get(node.input[0], node.input[0])
    return [sources.get(info.name, info.name) for info in graph.output]


def _reads(node: onnx.NodeProto) -> set[str]:
    """The inputs, and the outer names that the subgraphs capture."""
    names = set(node.input)
    for graph in subgraphs(node):
        used = {info.name for info in graph.output}.union(*map(_reads, graph.node))
        defined = {info.name for info in graph.input}.union(*(inner.output for inner in graph.node))
        names |= used - defined - initializers(graph).keys()
    return names


def topological_order(
    nodes: Sequence[onnx.NodeProto], given: Container[str], visible: Container[str]
) -> list[onnx.NodeProto]:
    """Each node after those that it reads from, and otherwise in the same order.

    No node may define a name that is `given`, but it may shadow any other that is `visible`.
    """
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in given:
                raise CompileError(f"{describe(node)}: '{name}' is defined twice")
            producers[name] = index
    sorter = graphlib.TopologicalSorter[int]()
    for index, node in enumerate(nodes):
        sorter.add(index, *sorted(producers[name] for name in _reads(node) if name in producers))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        if _runs_as_listed(nodes, visible):
            return list(nodes)  # A node reads an outer value, and shadows it with the result.
        culprit = describe(nodes[min(error.args[1])])
        raise CompileError(f"the graph has a cycle: {culprit} depends on its own result") from None
    order: list[onnx.NodeProto] = []
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(first := heapq.heappop(ready))
        order.append(nodes[first])
    return order


def _runs_as_listed(nodes: Sequence[onnx.NodeProto], visible: Container[str]) -> bool:
    defined = {""}
    for node in nodes:
        if any(name not in defined and name not in visible for name in _reads(node)):
            return False
        defined.update(node.output)
    return True
