"""Finds the writes that nothing else can see, such as `out += identity` in a residual block."""

from __future__ import annotations

import operator
from typing import Any

import torch

from lissom.frontend.torch.operators import CONVERTERS
from lissom.frontend.torch.registry import operator_name

_MAY_GIVE_THEIR_INPUT = (
    "_unsafe_view",
    "atleast_",
    "broadcast_tensors",
    "dropout",
    "einsum",
    "meshgrid",
    "sum_to_size",
    "type_as",
)
"""Parts of the names of operators that may return a view, although their schemas do not say so."""


def pure_target(node: torch.fx.Node) -> Any:
    """The node's operator, or its out-of-place twin if that has the same effect."""
    target = node.target
    if not isinstance(target, torch._ops.OpOverload) or not _writes_privately(node):
        return target
    packet = getattr(torch.ops.aten, target.overloadpacket.__name__.removesuffix("_"), None)
    twin = getattr(packet, target._overloadname, None)
    is_twin = twin is not None and not twin.is_view and _formals(twin) == _formals(target)
    return twin if is_twin else target


def _formals(target: Any) -> list[tuple[str, str]]:
    return [(formal.name, str(formal.type)) for formal in target._schema.arguments]


def _writes_privately(node: torch.fx.Node) -> bool:
    if node.target.namespace != "aten" or not node.target.overloadpacket.__name__.endswith("_"):
        return False
    examples = [x.meta.get("val") for x in node.all_input_nodes]
    # Otherwise the twin's promotion would differ.
    if len({x.dtype for x in examples if torch.is_tensor(x) and x.dtype != torch.bool}) > 1:
        return False
    written = node.args[0]
    users = [user for user in written.users if user.target is not torch.ops.aten.sym_size.int]
    return users == [node] and _is_fresh(written)


def _is_fresh(node: torch.fx.Node) -> bool:
    # An earlier write in the chain is checked separately: if it is visible, all is rewritten.
    target = node.target
    if isinstance(target, torch._ops.OpOverload) and operator_name(target) not in CONVERTERS:
        return bool(target._schema.is_mutable)
    return isinstance(target, torch._ops.OpOverload) and not may_alias_input(node)


def may_alias_input(node: torch.fx.Node) -> bool:
    """Whether the node's result may share memory with its first argument."""
    target = node.target
    if target is operator.getitem:
        return may_alias_input(node.args[0])
    return isinstance(target, torch._ops.OpOverload) and (
        any(result.alias_info is not None for result in target._schema.returns)
        or any(part in target.name() for part in _MAY_GIVE_THEIR_INPUT)
    )
