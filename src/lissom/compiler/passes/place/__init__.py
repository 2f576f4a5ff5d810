"""Assigns each kernel a device, and copies tensors to where they are read.

`aliases` follows tensors through views, branches, loops and calls. `assignment` picks the devices,
with `min_cut` for kernels that could run on either, and `copies` rebuilds the module.
"""

from __future__ import annotations

from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.devices import PlacementOp
from lissom.compiler.graph.ir import Module
from lissom.compiler.passes.place.aliases import AliasSets
from lissom.compiler.passes.place.assignment import SupportCheck, choose_devices, nodes_left_to_host
from lissom.compiler.passes.place.copies import insert_copies

__all__ = ["SupportCheck", "nodes_left_to_host", "place"]


def place(module: Module, refuses: SupportCheck | None = None) -> Module:
    """`refuses` is None if there is no accelerator."""
    ops = (node.op for node in module.walk())
    is_marked = any(isinstance(x, PlacementOp) or (isinstance(x, Fused) and x.device) for x in ops)
    if refuses is None and not is_marked:
        return module
    aliases = AliasSets(module)
    return insert_copies(module, aliases, choose_devices(aliases, refuses), refuses is not None)
