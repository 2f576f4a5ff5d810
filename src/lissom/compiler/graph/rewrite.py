"""The ways in which a pass rebuilds a module."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import Op, symbols_in
from lissom.compiler.sym import Symbol


def map_bodies(module: Module, change: Callable[[Block], Block]) -> Module:
    """`module` itself, if no body changes."""
    functions = tuple(dataclasses.replace(f, body=change(f.body)) for f in module.functions)
    if all(new.body is old.body for new, old in zip(functions, module.functions, strict=True)):
        return module
    return dataclasses.replace(module, functions=functions)


@dataclasses.dataclass(frozen=True)
class Replay:
    """One block's new form, while a pass builds it node by node."""

    visit: Callable[[Replay, Node], None]
    builder: Builder
    new: dict[Value, Value]
    """The replacement for each value of the nodes that have been visited."""

    def emit(self, node: Node, op: Op | None = None, inputs: Sequence[Value] | None = None) -> None:
        """Adds a copy of `node`, perhaps with another operator or other inputs."""
        if inputs is None:
            inputs = [self.new[x] for x in node.inputs]
        blocks = node.blocks
        if blocks and not isinstance(node.op, Fused):
            nested = self.builder.nested
            blocks = tuple(Replay(self.visit, nested(), self.new).run(x) for x in blocks)
        replace(self.new, node, self.builder.emit_node(op or node.op, inputs, blocks))

    def run(self, block: Block) -> Block:
        self.new.update((param, param) for param in block.params)
        for node in block.nodes:
            self.builder.origins = node.origins
            self.visit(self, node)
        return self.builder.finish(block.params, [self.new[value] for value in block.results])


def transform(body: Block, visit: Callable[[Replay, Node], None]) -> Block:
    """`body` with what `visit` emits for each node, and pruned. Fused blocks are not entered."""
    return prune(Replay(visit, Builder(), {}).run(body))


def rewrite(module: Module, rules: Sequence[Rule] | Callable[[Node], Sequence[Rule]]) -> Module:
    """Applies `rules` to every node and to what they build, and drops what is then unused.

    `rules` may also be a function that gives the rules for each node of `module`.
    """

    def visit(replay: Replay, node: Node) -> None:
        replay.builder.rules = rules(node) if callable(rules) else rules
        replay.emit(node)

    return map_bodies(module, lambda body: transform(body, visit))


def replace(new: dict[Value, Value], node: Node, outputs: Sequence[Value]) -> None:
    """Records in `new` that `outputs` replace the results of `node`, and moves their labels."""
    for old, value in zip(node.outputs, outputs, strict=True):
        new[old] = value
        if old.labels:
            value.take_labels(old)


def prune(block: Block) -> Block:
    """`block` without the nodes that neither its results nor its checks need."""
    live: set[Node] = set()
    values: set[Value] = set()
    symbols: set[Symbol] = set()
    has_bindings = any(node.op.binds for node in block.walk())

    def mark(current: Block) -> None:
        values.update(current.results)
        symbols.update(symbols_in(tuple(value.type for value in current.results)))
        for node in reversed(current.nodes):
            if (
                not values.isdisjoint(node.outputs)
                or node.op.has_effect
                or not symbols.isdisjoint(node.op.binds)
                or any(inner.op.has_effect for nested in node.blocks for inner in nested.walk())
            ):
                live.add(node)
                values.update(node.inputs)
                if has_bindings:
                    symbols.update(symbols_in((node.op, *[value.type for value in node.inputs])))
                for inner in node.blocks:
                    mark(inner)

    mark(block)
    return rebuild(block, lambda inner: [node for node in inner.nodes if node in live])


def rebuild(
    block: Block,
    choose: Callable[[Block], Sequence[Node]],
    replacements: Mapping[Value, Value] | None = None,
) -> Block:
    """A copy in which each block holds the nodes that `choose` picks from it, in that order.

    With `replacements` every node is new. Otherwise what does not change is shared with `block`.
    """
    shares = replacements is None
    new = dict(replacements or {})

    def copy(old: Block) -> Block:
        nodes = []
        for node in choose(old):
            blocks = tuple(map(copy, node.blocks))
            if shares and blocks == node.blocks and new.keys().isdisjoint(node.inputs):
                nodes.append(node)
                continue
            inputs = [new.get(value, value) for value in node.inputs]
            nodes.append(Node(node.op, inputs, blocks, node.origins))
            replace(new, node, nodes[-1].outputs)
        results = tuple([new.get(value, value) for value in old.results])
        if shares and (tuple(nodes), results) == (old.nodes, old.results):
            return old
        return Block(old.params, tuple(nodes), results)

    return copy(block)
