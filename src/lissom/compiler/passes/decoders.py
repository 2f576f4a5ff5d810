"""Recognises a model that generates a sequence one step at a time."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.graph.ir import Module
from lissom.compiler.graph.op import PureOp
from lissom.compiler.graph.structure import Constant
from lissom.compiler.ops import Broadcast, Cast, Concat, Insert, Rearrangement, Scatter, Slice


def is_decoder(module: Module) -> bool:
    """Whether it adds to a cache that it is given. Most of its calls then have one row."""
    for node in module.walk():
        op = node.op
        if not isinstance(op, Concat | Insert | Scatter) or node.output.dtype.kind != "f":
            continue
        cache = node.inputs[0]
        grows = not isinstance(op, Concat) or sym.symbols(cache.shape[op.axis])
        while isinstance(cache.op, Broadcast | Cast | Rearrangement | Slice):
            cache = cache.inputs[0]
        if grows and node.output.rank > 2 and not isinstance(cache.op, Constant | PureOp):
            return True
    return False
