"""Finds the products whose weights are evicted from a cache between uses, wholly or in part."""

from __future__ import annotations

from collections.abc import Iterator, Set

from lissom.compiler import sym
from lissom.compiler.graph.control import Scan
from lissom.compiler.graph.ir import Block, Node
from lissom.compiler.graph.op import Access
from lissom.compiler.graph.structure import Constant, Data
from lissom.compiler.ops import PackedMatMul, PairedMatMul
from lissom.compiler.passes.fuse.uses import access
from lissom.compiler.sym import Dim

_CACHED_BYTES = 32 << 20
"""About the size of a last-level cache."""
_PRIVATE_BYTES = 512 << 10
"""About the size of a core's own cache."""
_FEW_ROWS = 6
"""With more, a product is bound by arithmetic, and prefetches its weights in forward order."""


def cold_products(body: Block) -> set[Node]:
    """The products of a function, or of a scan, that has more weights than a cache holds."""
    nodes = list(body.walk())
    weights = {data for node in nodes for data in _weights(node)}
    if sum(data.nbytes for data in weights) <= _CACHED_BYTES:
        return set()
    cold = {node for node in nodes if any(_weights(node))}
    for loop in (node.blocks[0] for node in nodes if isinstance(node.op, Scan)):
        cold -= set(loop.walk()) - cold_products(loop)
    return cold


def backward_products(body: Block, cold: Set[Node]) -> dict[Node, Dim]:
    """When a product in a scan should read its weights in reverse: in every other step.

    Each step then starts with the weights that the last one left in the core's own cache.
    """
    return {
        node: sym.mod(scan.op.step, 2) * sym.at_least(_FEW_ROWS, node.output.shape[-2])
        for scan in body.walk()
        if isinstance(scan.op, Scan)
        for node in scan.blocks[0].nodes
        if isinstance(node.op, PackedMatMul | PairedMatMul) and node not in cold
        if sum(data.nbytes for data in _weights(node)) > _PRIVATE_BYTES
    }


def _weights(node: Node) -> Iterator[Data]:
    if access(node) is Access.CONTRACTION:
        yield from (x.op.data for x in node.inputs[:2] if isinstance(x.op, Constant))
