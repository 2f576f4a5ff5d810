"""Finds each anchor's epilogue: the work that can be done on its results as they are made."""

from __future__ import annotations

import heapq

from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.op import Access, Op
from lissom.compiler.ops import Rearrangement, Transpose
from lissom.compiler.passes.fuse.uses import MAX_RESHAPES, Uses, access, is_anchor, remaps_axes

_MAX_NODES = 32

_Path = tuple[Op, ...]
"""The rearrangements between the anchor and a value."""


def find_epilogues(block: Block, uses: Uses) -> dict[Node, list[Node]]:
    """For each node in an epilogue, that epilogue: its anchor first, the kernel's result last."""
    claimed: dict[Node, list[Node]] = {}
    # In reverse, so that a node that reads two anchors joins the later one, when both are ready.
    for anchor in filter(is_anchor, reversed(block.nodes)):
        epilogue = _grow(anchor, block, uses, claimed)
        claimed.update(dict.fromkeys(epilogue, epilogue))
    return claimed


def _grow(anchor: Node, block: Block, uses: Uses, claimed: dict[Node, list[Node]]) -> list[Node]:
    paths: dict[Value, _Path] = {anchor.output: ()}
    members = [anchor]
    complete = 1
    waiting: list[int] = []
    while len(members) < _MAX_NODES and members[-1].output not in uses.results:
        for user in uses.users[members[-1].output]:
            if uses.position[user] not in waiting:
                heapq.heappush(waiting, uses.position[user])
        if not waiting:
            break
        node = block.nodes[heapq.heappop(waiting)]
        path = None if node in claimed else _path_through(node, paths)
        if path is None or sum(map(remaps_axes, (*members, node))) > MAX_RESHAPES:
            break
        paths[node.output] = path
        members.append(node)
        if not waiting:  # Nothing else needs the values so far.
            complete = len(members)
    return members[:complete]


def _path_through(node: Node, paths: dict[Value, _Path]) -> _Path | None:
    op = node.op
    if isinstance(op, Rearrangement):
        scatters = isinstance(op, Transpose) and op.axes[-1] != len(op.axes) - 1
        return None if scatters else (*paths[node.inputs[0]], op)
    if access(node) is Access.POINTWISE:
        inside = [value for value in node.inputs if value in paths]
        path = paths[inside[0]]
        if all(paths[value] == path and value.shape == node.output.shape for value in inside):
            return path
    return None
