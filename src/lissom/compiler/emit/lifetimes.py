"""Decides, for one block, which kernel results are temporaries, and when each value dies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from lissom.compiler.emit.kernels import KernelTable
from lissom.compiler.emit.memory_plan import Arena, Temporary, plan_arena
from lissom.compiler.graph.ir import Block, Value
from lissom.compiler.graph.structure import Fused, Opaque, Scan
from lissom.compiler.ops import Reshape


@dataclass(frozen=True)
class BlockPlan:
    arenas: dict[Hashable, Arena]
    """By temporary: a kernel's result, or `(node, number)` for one of its workspaces."""
    dying: dict[int, list[Value]]
    """By step, the block's own values that it is the last to read."""


def plan_block(block: Block, kernels: KernelTable) -> BlockPlan:
    owner: dict[Value, Value] = {}
    last_read: dict[Value, int] = {}
    escaping: set[Value] = set()
    for step, node in enumerate(block.nodes):
        for value in node.outputs:
            owner[value] = (
                owner.get(node.inputs[0], value) if isinstance(node.op, Reshape) else value
            )
            last_read[value] = step
        for value in (value for value in node.reads() if value in owner):
            last_read[value] = last_read[owner[value]] = step
            # Control flow may hand a tensor on as its own result, and so outlive any plan.
            if isinstance(node.op, Opaque | Scan) and not isinstance(node.op, Fused):
                escaping.add(owner[value])
    escaping.update(owner[value] for value in block.results if value in owner)

    segments: list[list[Temporary]] = [[]]
    for step, node in enumerate(block.nodes):
        if node.op.binds:
            segments.append([])
        if isinstance(node.op, Fused):
            result = node.output
            if result not in escaping:
                segments[-1].append(Temporary(result, result.type.nbytes, step, last_read[result]))
            for number, nbytes in enumerate(kernels.call(node).workspace_bytes):
                segments[-1].append(Temporary((node, number), nbytes, step, step))
    arenas = {key: arena for arena in map(plan_arena, segments) for key in arena.offsets}
    dying = defaultdict(list)
    for value, step in last_read.items():
        if value not in block.results:
            dying[step].append(value)
    return BlockPlan(arenas, dying)
