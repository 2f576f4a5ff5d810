"""Looks into fused nodes, and makes new ones from their parts."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.rewrite import prune, rebuild
from lissom.compiler.ops import Concat, Reshape
from lissom.compiler.passes.updates import before_reshapes


def root_of(kernel: Node) -> Node:
    """The node that gives a kernel's result."""
    return kernel.blocks[0].nodes[-1]


def input_position(kernel: Node, inner: Value) -> int | None:
    """The position of the kernel's input of which `inner` is a mere reshape, if there is one."""
    source = before_reshapes(inner)
    return None if source.node else kernel.blocks[0].params.index(source)


def input_of(kernel: Node, inner: Value) -> Value | None:
    """The tensor in memory of which `inner` is a mere reshape, if there is one."""
    position = input_position(kernel, inner)
    return None if position is None else before_reshapes(kernel.inputs[position])


def kernel_for(join: Node, pieces: Sequence[Value]) -> Node:
    """A kernel that computes only these neighbouring pieces of a join."""
    [block], root = join.blocks, root_of(join)
    assert isinstance(join.op, Fused)
    nodes, result = block.nodes[:-1], pieces[0]
    if len(pieces) > 1 or not result.inputs:
        op = root.op if len(pieces) > 1 and isinstance(root.op, Concat) else Reshape(result.shape)
        nodes += (Node(op, pieces, (), root.origins),)
        result = nodes[-1].output
    body = prune(Block(block.params, nodes, (result,)))
    read = {x for node in body.nodes for x in node.inputs}
    given = {x: y for x, y in zip(block.params, join.inputs, strict=True) if x in read}
    own = {origin for node in (*body.nodes, root) for origin in node.origins}
    return Node(
        dataclasses.replace(join.op, results=(result.type,)),
        [*given.values()],
        [Block((*given,), body.nodes, body.results)],
        [origin for origin in join.origins if origin in own] or join.origins,
    )


def taking(block: Block, inputs: Sequence[Value]) -> Block:
    """A kernel's block, changed to take inputs that have the same elements in other shapes."""
    pairs = list(zip(block.params, inputs, strict=True))
    params = tuple(old if old.type == new.type else Value(new.type) for old, new in pairs)
    reshapes = {
        old: Node(Reshape(old.shape), [new]).output
        for old, new in zip(block.params, params, strict=True)
        if new is not old
    }
    if not reshapes:
        return block
    body = rebuild(block, lambda inner: inner.nodes, reshapes)
    first = (x.node for x in reshapes.values() if x.node)
    return Block(params, (*first, *body.nodes), body.results)
