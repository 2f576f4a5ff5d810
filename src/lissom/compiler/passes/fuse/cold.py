"""Finds the products whose weights are evicted from the cache between uses."""

from __future__ import annotations

from collections.abc import Iterator

from lissom.compiler.graph.control import Scan
from lissom.compiler.graph.ir import Block, Node
from lissom.compiler.graph.op import Access
from lissom.compiler.graph.structure import Constant, Data
from lissom.compiler.passes.fuse.uses import access

_CACHED_BYTES = 32 << 20
"""About the size of a last-level cache."""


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


def _weights(node: Node) -> Iterator[Data]:
    if access(node) is Access.CONTRACTION:
        yield from (x.op.data for x in node.inputs[:2] if isinstance(x.op, Constant))
