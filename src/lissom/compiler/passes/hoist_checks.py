"""Moves run-time checks up to where sizes become known.

A call with bad sizes then fails with the check's message, before any work is done and before the
memory plan asks for what such sizes would need.
"""

from __future__ import annotations

from lissom.compiler.graph.control import Invocation
from lissom.compiler.graph.ir import Block, Module, Node
from lissom.compiler.graph.rewrite import map_bodies, rebuild
from lissom.compiler.graph.structure import IsDonated, Require


def hoist_checks(module: Module) -> Module:
    return map_bodies(module, lambda body: rebuild(body, _checks_first))


def _checks_first(block: Block) -> list[Node]:
    ordered: list[Node] = []
    waiting: list[Node] = []
    for node in block.nodes:
        # Each size that is found between two kernels would start another arena.
        reads_param = isinstance(node.op, IsDonated) and node.inputs[0].node is None
        if isinstance(node.op, Require) or reads_param:
            ordered.append(node)
            continue
        waiting.append(node)
        if node.op.binds or node.blocks or isinstance(node.op, Invocation):
            ordered += waiting
            waiting = []
    return ordered + waiting
