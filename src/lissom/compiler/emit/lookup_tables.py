"""Finds the constants that are only read by gathers, such as embedding tables."""

from __future__ import annotations

from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Module, Node, Value
from lissom.compiler.graph.op import Access
from lissom.compiler.graph.structure import Constant, Data
from lissom.compiler.passes.fuse.uses import access


def lookup_tables(fused: Module) -> set[Data]:
    only_looked_up: dict[Data, bool] = {}
    for node in fused.walk():
        for position, value in enumerate(node.inputs):
            if isinstance(value.op, Constant):
                so_far = only_looked_up.get(value.op.data, True)
                only_looked_up[value.op.data] = so_far and _looks_up(node, position)
    return {data for data, is_table in only_looked_up.items() if is_table}


def _looks_up(node: Node, position: int) -> bool:
    if not isinstance(node.op, Fused):
        return False
    [block] = node.blocks
    table: Value = block.params[position]
    readers = (inner for inner in block.nodes if table in inner.inputs)
    return all(access(x) is Access.GATHER and table not in x.inputs[1:] for x in readers)
