"""Finds the sizes at which a `reshape` that copied when it was traced would give a view.

PyTorch traces every dynamic size as at least 2. At size 1, a transposed tensor may be contiguous,
so that eager mode does not copy it, and a later write reaches both tensors.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

from lissom.frontend.torch.in_place import may_alias_input
from lissom.frontend.torch.operators.strides import at_traced_sizes
from lissom.frontend.torch.registry import operator_name

_RESHAPES = ("flatten", "ravel", "reshape", "reshape_as")


def sizes_that_decide_aliasing(module: torch.fx.GraphModule) -> Iterator[Any]:
    """The dynamic sizes that must not be 1, as SymPy expressions."""
    order = {node: position for position, node in enumerate(module.graph.nodes)}
    for node in filter(_is_avoidable_copy, order):
        root = node
        while may_alias_input(root):
            root = root.all_input_nodes[0]
        copies = _aliases(node)
        originals = _aliases(root) - copies
        if _sees_write(copies, originals, node, order) or _sees_write(
            originals, copies, node, order
        ):
            sizes = node.args[0].meta["val"].shape
            yield from (n.node.expr for n in sizes if isinstance(n, torch.SymInt))


def _is_avoidable_copy(node: Node) -> bool:
    name = operator_name(node.target).partition(".")[0]
    if name not in (*_RESHAPES, "contiguous", "to"):
        return False
    source, result = (at_traced_sizes(x.meta["val"]) for x in (node.args[0], node))
    if name not in _RESHAPES:
        return bool(source.dtype == result.dtype and source.stride() != result.stride())
    if name == "ravel":
        return not source.is_contiguous()
    try:
        source.view(result.shape)
    except RuntimeError:
        return True
    return False


def _aliases(node: Node) -> set[Node]:
    """`node` and all that may be views of it."""
    found, pending = {node}, [node]
    while pending:
        base = pending.pop()
        views = [x for x in base.users if may_alias_input(x) and x.all_input_nodes[0] is base]
        found.update(views)
        pending += views
    return found


def _sees_write(readers: set[Node], written: set[Node], copy: Node, order: dict[Node, int]) -> bool:
    """Whether one of `readers` is used after a write to one of `written` that follows `copy`."""
    writes = [order[user] for x in written for user in x.users if _writes_to(user, x)]
    first = min((position for position in writes if position > order[copy]), default=None)
    return first is not None and any(
        x.op == "placeholder" or any(order[user] >= first for user in x.users) for x in readers
    )


def _writes_to(node: Node, x: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return isinstance(node.target, torch._ops.HigherOrderOperator)
    return bool(node.target._schema.is_mutable) and x in (node.args[0], *node.kwargs.values())
