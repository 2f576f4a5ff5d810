"""Gives each kernel a device, and copies tensors to where they are read.

`flows` follows tensors through views, branches, loops and calls, `choice` decides, with `cut`
for the kernels that could go either way, and `copies` rebuilds the module.
"""

from __future__ import annotations

from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.devices import Placing
from lissom.compiler.graph.ir import Module
from lissom.compiler.passes.place.choice import Obstacle, choose_devices, nodes_left_to_host
from lissom.compiler.passes.place.copies import insert_copies
from lissom.compiler.passes.place.flows import Flows

__all__ = ["Obstacle", "nodes_left_to_host", "place"]


def place(module: Module, obstacle: Obstacle | None = None) -> Module:
    """Without `obstacle`, there is only the CPU."""
    ops = (node.op for function in module.functions for node in function.body.walk())
    is_marked = any(isinstance(op, Placing) or (isinstance(op, Fused) and op.device) for op in ops)
    if obstacle is None and not is_marked:
        return module
    flows = Flows(module)
    return insert_copies(module, flows, choose_devices(flows, obstacle), obstacle is not None)
