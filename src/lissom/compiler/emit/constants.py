"""The constants that an executable stores, and which of them a run hardly reads."""

from __future__ import annotations

from lissom.compiler.graph import structure
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Module, Node, Value
from lissom.compiler.graph.op import TensorOp
from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.types import concrete
from lissom.runtime.program import Constant


def stored_constants(fused: Module) -> dict[Data, Constant]:
    """In the order of their nodes."""
    is_table: dict[Data, bool] = {}
    for node in fused.walk():
        for position, value in enumerate(node.inputs):
            if isinstance(value.op, structure.Constant):
                so_far = is_table.get(value.op.data, True)
                is_table[value.op.data] = so_far and _reads_sparsely(node, position)
    found = (node.op.data for node in fused.walk() if isinstance(node.op, structure.Constant))
    return {x: _stored(x, is_table.get(x, False)) for x in dict.fromkeys(found)}


def _stored(data: Data, is_table: bool) -> Constant:
    dtype, shape = data.type.dtype, concrete(data.type.shape)
    rows = data.slabs.read if data.slabs and data.slabs.axis == 0 else None
    return Constant(dtype, shape, data.read, is_table=is_table, produce_rows=rows)


def _reads_sparsely(node: Node, position: int) -> bool:
    if not isinstance(node.op, Fused):
        return False
    [block] = node.blocks
    table: Value = block.params[position]
    uses = ((x.op, n) for x in block.nodes for n, value in enumerate(x.inputs) if value is table)
    return all(isinstance(op, TensorOp) and op.reads_sparsely(n) for op, n in uses)
