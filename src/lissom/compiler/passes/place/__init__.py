"""Gives each kernel a device, and copies tensors to where they are read.

`aliases` follows tensors through views, branches, loops and calls, `choice` decides, with `cut`
for the kernels that could go either way, and `copies` rebuilds the module.
"""

from __future__ import annotations

from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.devices import PlacementOp
from lissom.compiler.graph.ir import Module
from lissom.compiler.passes.place.aliases import AliasSets
from lissom.compiler.passes.place.assignment import SupportCheck, choose_devices, nodes_left_to_host
from lissom.compiler.passes.place.copies import insert_copies

__all__ = ["SupportCheck", "nodes_left_to_host", "place"]


def place(module: Module, why_unsupported: SupportCheck | None = None) -> Module:
    """Without `why_unsupported`, there is only the CPU."""
    ops = (node.op for function in module.functions for node in function.body.walk())
    is_marked = any(
        isinstance(op, PlacementOp) or (isinstance(op, Fused) and op.device) for op in ops
    )
    if why_unsupported is None and not is_marked:
        return module
    aliases = AliasSets(module)
    return insert_copies(
        module, aliases, choose_devices(aliases, why_unsupported), why_unsupported is not None
    )
