"""Rebuilds a module with each kernel on its device, and copies of its inputs there."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.devices import DeviceCopy, PlacementOp
from lissom.compiler.graph.ir import Module, Node, Value
from lissom.compiler.graph.rewrite import Replay, map_bodies, replace, transform
from lissom.compiler.ops import Reshape
from lissom.compiler.passes.place.aliases import AliasSets, origin


def insert_copies(
    module: Module, aliases: AliasSets, devices: Mapping[Node, int], has_accelerator: bool
) -> Module:
    def is_there(value: Value, reader: Node) -> bool:
        source = origin(value)
        if source.node and source.node in devices:
            return devices[source.node] == devices[reader]
        if not isinstance(reader.op, Fused):
            return False  # it may be a constant, which only kernels find on every device
        producers = aliases.producers[aliases.of(source)]
        return all(node and devices.get(node) == devices[reader] for node in producers)

    def visit(replay: Replay, node: Node) -> None:
        inputs = [
            _copied(replay.builder, replay.new[x], devices[node])
            if has_accelerator and node in devices and not is_there(x, node)
            else replay.new[x]
            for x in node.inputs
        ]
        if isinstance(node.op, PlacementOp):
            replace(replay.new, node, inputs)
        elif isinstance(node.op, Fused):
            replay.emit(node, dataclasses.replace(node.op, device=devices[node]), inputs)
        else:
            replay.emit(node, inputs=inputs)

    return map_bodies(module, lambda body: transform(body, visit))


def _copied(builder: Builder, value: Value, device: int) -> Value:
    """All reshapes of a tensor share its copy."""
    if isinstance(value.op, Reshape):
        return builder.emit(value.op, _copied(builder, value.inputs[0], device))
    return builder.emit(DeviceCopy(device), value)
