"""Decides, for one block, which kernel results are temporaries, and when each value dies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from lissom.compiler.emit.kernels import KernelCall
from lissom.compiler.emit.memory_plan import Arena, Temporary, plan_arena
from lissom.compiler.graph.control import Fused, If
from lissom.compiler.graph.devices import DeviceCopy
from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.structure import ReadSize, WithRoom
from lissom.compiler.ops import Append, Reshape


@dataclass(frozen=True)
class BlockPlan:
    arenas: dict[Hashable, Arena]
    """The arena of each temporary: a kernel's result, or `(node, number)` for a workspace."""
    last_uses: dict[int, list[Value]]
    """For each step, the block's own values that no later step reads."""


def plan_block(block: Block, calls: Mapping[Node, KernelCall]) -> BlockPlan:
    owner: dict[Value, Value] = {}
    last_read: dict[Value, int] = {}
    for step, node in enumerate(block.nodes):
        for value in node.outputs:
            is_view = isinstance(node.op, Reshape)
            owner[value] = owner.get(node.inputs[0], value) if is_view else value
            last_read[value] = step
        for value in (value for value in node.reads() if value in owner):
            last_read[value] = last_read[owner[value]] = step
    escaping = _escaping(block)

    segments: dict[tuple[int, int], list[Temporary]] = defaultdict(list)
    start = 0
    for step, node in enumerate(block.nodes):
        # No temporary's size depends on a tensor's spare capacity.
        if node.op.binds and not isinstance(node.op, WithRoom):
            start = step
        if isinstance(node.op, Fused):
            result, segment = node.output, segments[start, node.op.device]
            if result not in escaping:
                segment.append(Temporary(result, result.tensor.nbytes, step, last_read[result]))
            for number, nbytes in enumerate(calls[node].workspace_bytes):
                segment.append(Temporary((node, number), nbytes, step, step))
    arenas = {key: arena for arena in map(plan_arena, segments.values()) for key in arena.offsets}
    last_uses, results = defaultdict(list), set(block.results)
    for value, step in last_read.items():
        if value not in results:
            last_uses[step].append(value)
    return BlockPlan(arenas, last_uses)


def _escaping(block: Block) -> set[Value]:
    """The values that may outlive the block's plan: as a result, an argument, a field..."""
    escaping = set(block.results)
    for node in reversed(block.nodes):
        if isinstance(node.op, If):
            escaping.update(*map(_escaping, node.blocks))
        elif isinstance(node.op, Reshape):
            if node.output in escaping:
                escaping.update(node.inputs)
        elif not isinstance(node.op, Fused | ReadSize | Append | DeviceCopy):
            escaping.update(node.reads())
    return escaping
