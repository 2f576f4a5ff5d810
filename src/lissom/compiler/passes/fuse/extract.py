"""Replaces each group of nodes with one `Fused` node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Set

from lissom.compiler.graph.builder import scalar_of
from lissom.compiler.graph.control import Fused, Scan
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.graph.rewrite import map_bodies, prune, replace
from lissom.compiler.loop.scalar import F64
from lissom.compiler.ops import Cast, Reshape, Sizes
from lissom.compiler.passes.fuse.cold import backward_products, cold_products
from lissom.compiler.passes.fuse.groups import find_groups
from lissom.compiler.passes.fuse.uses import access
from lissom.compiler.passes.updates import late_reads, with_late_updates
from lissom.compiler.sym import Dim


def fuse(module: Module, *, across_labels: bool = True, has_f64: bool = True) -> Module:
    """Puts every tensor operator inside a `Fused` node, except reshapes that are mere views.

    Each stacked result of a scan comes from a kernel of its own, which can write it in place.
    Without `across_labels`, every value that has a name in the model is a kernel's result. Without
    `has_f64`, float64 scalars get their own kernels, so that only these need the host.
    """

    def kept(block: Block) -> Iterator[Value]:
        for node in block.nodes:
            yield from (x for x in node.outputs if x.labels and not across_labels)
            if not has_f64 and isinstance(node.op, Cast) and node.output.tensor.size == 1:
                ends = (*node.inputs, node.output)
                if any(x.dtype == F64 for x in ends):
                    yield from (x for x in ends if x.dtype != F64 and not isinstance(x.op, Sizes))

    def fuse_body(body: Block) -> Block:
        cold = cold_products(body)
        return prune(_fuse_block(body, {}, 0, kept, cold, backward_products(body, cold)))

    return map_bodies(module, fuse_body)


def _fuse_block(
    block: Block,
    new: dict[Value, Value],
    rows: int,
    kept: Callable[[Block], Iterator[Value]],
    cold: Set[Node],
    backward: Mapping[Node, Dim],
) -> Block:
    block = with_late_updates(block)
    in_memory = set(kept(block))
    kernels = find_groups(block, in_memory)
    while late := {*late_reads(block, {x: kernels[x].members for x in kernels})} - in_memory:
        in_memory |= late
        kernels = find_groups(block, in_memory)
    working = {name for node in block.nodes if _computes(node) for name in node.origins}
    new.update((param, param) for param in block.params)
    nodes: list[Node] = []
    for node in block.nodes:
        if node in kernels:
            members = list(reversed(kernels[node].members))
            when = next((backward[x] for x in members if x in backward), 0)
            is_cold = not cold.isdisjoint(members)
            nodes.append(_kernel(members, new, working, cold=is_cold, backward=when))
        elif not isinstance(node.op, TensorOp) or _is_view(node, new):
            inner_rows = len(node.op.rows) if isinstance(node.op, Scan) else 0
            blocks = node.blocks
            if not isinstance(node.op, Fused):
                blocks = tuple(
                    _fuse_block(inner, new, inner_rows, kept, cold, backward) for inner in blocks
                )
            nodes.append(Node(node.op, [new[v] for v in node.inputs], blocks, node.origins))
        else:
            continue
        replace(new, node, nodes[-1].outputs)
    results = [new[value] for value in block.results]
    unclaimed = {node.output for node in nodes if isinstance(node.op, Fused)}
    for position in range(len(results) - rows, len(results)):
        row = results[position]
        if row not in unclaimed:
            nodes.append(_kernel([Node(Reshape(row.shape), [row])], {row: row}, working))
            results[position] = nodes[-1].output
        unclaimed.discard(row)
    return Block(block.params, tuple(nodes), tuple(results))


def _is_view(node: Node, new: dict[Value, Value]) -> bool:
    """Whether it reshapes a tensor in memory. It is pruned later if only kernels read it."""
    return isinstance(node.op, Reshape) and node.inputs[0] in new


def _computes(node: Node) -> bool:
    return access(node) not in (Access.VIEW, None)


def _kernel(
    members: Sequence[Node],
    new: dict[Value, Value],
    working: Set[str],
    *,
    cold: bool = False,
    backward: Dim = 0,
) -> Node:
    """`working` names the model's nodes that compute. A kernel that only views one omits it."""
    credited = [m for m in members if _computes(m) or working.isdisjoint(m.origins)] or members
    inner: dict[Value, Value] = {}
    params: dict[Value, Value] = {}
    nodes: list[Node] = []
    for member in members:
        for value in member.inputs:
            if value in inner:
                continue
            if value.op is not None and scalar_of(value) is not None:
                nodes.append(Node(value.op, ()))
                inner[value] = nodes[-1].output
            else:
                inner[value] = params[value] = Value(value.type)
        own = member.origins if member in credited else ()
        nodes.append(Node(member.op, [inner[v] for v in member.inputs], (), own))
        replace(inner, member, nodes[-1].outputs)
    body = Block(tuple(params.values()), tuple(nodes), (nodes[-1].output,))
    origins = dict.fromkeys(origin for member in credited for origin in member.origins)
    op = Fused((nodes[-1].output.type,), cold=cold, backward=backward)
    return Node(op, [new[v] for v in params], [body], list(origins))
