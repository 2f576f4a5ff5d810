"""Rebuilds a module block by block: the frame of every pass."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import symbols_in
from lissom.compiler.sym import Symbol


def map_bodies(module: Module, change: Callable[[Block], Block]) -> Module:
    functions = tuple(dataclasses.replace(f, body=change(f.body)) for f in module.functions)
    return dataclasses.replace(module, functions=functions)


def rewrite(module: Module, rules: Sequence[Rule] | Callable[[Node], Sequence[Rule]]) -> Module:
    """Applies `rules` to every node and to what they build, and drops what is then unused.

    A function in their place gives the rules for each node of `module`.
    """
    new: dict[Value, Value] = {}

    def replay(block: Block, builder: Builder) -> Block:
        new.update((param, param) for param in block.params)
        for node in block.nodes:
            builder.origins, blocks = node.origins, node.blocks
            builder.rules = rules(node) if callable(rules) else rules
            if not isinstance(node.op, Fused):
                blocks = tuple(replay(inner, builder.nested()) for inner in blocks)
            replace(new, node, builder.emit_node(node.op, [new[x] for x in node.inputs], blocks))
        return builder.finish(block.params, [new[value] for value in block.results])

    return map_bodies(module, lambda body: prune(replay(body, Builder())))


def replace(new: dict[Value, Value], node: Node, outputs: Sequence[Value]) -> None:
    """Notes in `new` that `outputs` take the place of `node`'s."""
    for old, value in zip(node.outputs, outputs, strict=True):
        new[old] = value
        value.take_labels(old)


def prune(block: Block) -> Block:
    """`block` without the nodes that neither its results nor its checks need."""
    live: set[Node] = set()
    _mark(block, live, set(), set())
    return rebuild(block, lambda inner: [node for node in inner.nodes if node in live])


def _mark(block: Block, live: set[Node], values: set[Value], symbols: set[Symbol]) -> None:
    values.update(block.results)
    symbols.update(symbols_in(tuple(value.type for value in block.results)))
    for node in reversed(block.nodes):
        if (
            node.op.has_effect
            or any(inner.op.has_effect for nested in node.blocks for inner in nested.walk())
            or not values.isdisjoint(node.outputs)
            or not symbols.isdisjoint(node.op.binds)
        ):
            live.add(node)
            values.update(node.inputs)
            symbols.update(symbols_in((node.op, *(value.type for value in node.inputs))))
            for inner in node.blocks:
                _mark(inner, live, values, symbols)


def rebuild(
    block: Block,
    choose: Callable[[Block], Sequence[Node]],
    replacements: Mapping[Value, Value] | None = None,
) -> Block:
    """A copy in which each block holds the nodes that `choose` picks from it, in that order."""
    new = dict(replacements or {})

    def copy(old: Block) -> Block:
        nodes = []
        for node in choose(old):
            inputs = [new.get(value, value) for value in node.inputs]
            nodes.append(Node(node.op, inputs, [*map(copy, node.blocks)], node.origins))
            replace(new, node, nodes[-1].outputs)
        return Block(old.params, tuple(nodes), tuple(new.get(v, v) for v in old.results))

    return copy(block)
