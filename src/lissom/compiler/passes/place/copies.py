"""Rebuilds a module with each kernel on its device, and its inputs brought there."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.devices import DeviceCopy, PlacementOp
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.rewrite import map_bodies, prune, replace
from lissom.compiler.ops import Reshape
from lissom.compiler.passes.place.aliases import AliasSets, origin


def insert_copies(
    module: Module, aliases: AliasSets, devices: Mapping[Node, int], has_accelerator: bool
) -> Module:
    new: dict[Value, Value] = {}

    def is_there(value: Value, reader: Node) -> bool:
        source = origin(value)
        producers = (
            [source.node] if source.node in devices else aliases.producers[aliases.of(source)]
        )
        if not isinstance(reader.op, Fused) and source.node not in devices:
            return False  # it may be a constant, which only kernels find on every device
        return all(producer and devices.get(producer) == devices[reader] for producer in producers)

    def replay(block: Block, builder: Builder) -> Block:
        new.update((param, param) for param in block.params)
        for node in block.nodes:
            builder.origins, op, blocks = node.origins, node.op, node.blocks
            inputs = [
                _copied(builder, new[x], devices[node])
                if has_accelerator and node in devices and not is_there(x, node)
                else new[x]
                for x in node.inputs
            ]
            if isinstance(op, PlacementOp):
                replace(new, node, inputs)
                continue
            if isinstance(op, Fused):
                op = dataclasses.replace(op, device=devices[node])
            else:
                blocks = tuple(replay(inner, builder.nested()) for inner in blocks)
            replace(new, node, builder.emit_node(op, inputs, blocks))
        return builder.finish(block.params, [new[value] for value in block.results])

    return map_bodies(module, lambda body: prune(replay(body, Builder())))


def _copied(builder: Builder, value: Value, device: int) -> Value:
    """All reshapes of a tensor share its copy."""
    if isinstance(value.op, Reshape):
        return builder.emit(value.op, _copied(builder, value.inputs[0], device))
    return builder.emit(DeviceCopy(device), value)
