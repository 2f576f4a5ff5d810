"""Stores a contraction's result only in the form that the next one reads.

A kernel has one result. If a residual connection read the original, the conversion would need a
kernel of its own, so it converts back instead. In bf16 that rounds the residual too, and a small
update to it is lost. So only images get it, which are large enough for their traffic to count.
"""

from __future__ import annotations

from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import Access, Op
from lissom.compiler.graph.rewrite import map_bodies, prune, replace
from lissom.compiler.loop.scalar import F32
from lissom.compiler.ops import Cast, Recenter
from lissom.compiler.passes.fuse.epilogues import find_epilogues
from lissom.compiler.passes.fuse.uses import Uses, access

_IMAGE_RANK = 4


def hoist_conversions(module: Module) -> Module:
    def change(body: Block) -> Block:
        has_any = any(_inverse(node) for node in body.walk())
        return prune(_replay(body, Builder(), {})) if has_any else body

    return map_bodies(module, change)


def _inverse(node: Node) -> Op | None:
    op = node.op
    if isinstance(op, Cast) and op.quick and node.output.rank >= _IMAGE_RANK:
        return Cast(F32)
    return op if isinstance(op, Recenter) else None


def _replay(block: Block, builder: Builder, new: dict[Value, Value]) -> Block:
    uses, converted = Uses(block), set[Node]()
    epilogues = find_epilogues(block, uses)
    new.update((param, param) for param in block.params)
    for node in (node for node in block.nodes if node not in converted):
        builder.origins = node.origins
        blocks = tuple(_replay(inner, builder.nested(), new) for inner in node.blocks)
        replace(new, node, builder.emit_node(node.op, [new[x] for x in node.inputs], blocks))
        if node in epilogues and (conversion := _conversion(node.output, uses)):
            converted.add(conversion)
            inverse = _inverse(conversion)
            assert inverse is not None
            new[conversion.output] = stored = builder.emit(conversion.op, new[node.output])
            new[node.output] = builder.emit(inverse, stored)
    return builder.finish(block.params, [new[value] for value in block.results])


def _conversion(x: Value, uses: Uses) -> Node | None:
    users = uses.users[x]
    if x in uses.results or len(users) < 2 or any(access(y) is not Access.POINTWISE for y in users):
        return None
    return next((user for user in users if _inverse(user)), None)
