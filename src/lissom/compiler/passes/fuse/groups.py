"""Assigns nodes to kernels, from the results backwards, so that nothing is computed twice.

A view joins every kernel that reads it. Any other node joins its users' kernel only if they are
all in one, and it would be computed once there. That is so in two cases:

- each of its elements is read at one place, for one element of the kernel's result;
- each of its rows serves one row of the result, so the kernel can keep one row at a time. Softmax
  and the norms become one kernel this way.
  A depthwise convolution joins the pointwise one after it likewise, by the rows of the image.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from lissom.compiler import sym
from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.op import Access
from lissom.compiler.graph.structure import Constant
from lissom.compiler.loop.strides import SHORT_STRIDE
from lissom.compiler.ops import (
    Broadcast,
    DepthwiseConv,
    Gather,
    PackedMatMul,
    Reshape,
    Transpose,
)
from lissom.compiler.passes.fuse.epilogues import find_epilogues
from lissom.compiler.passes.fuse.uses import (
    MAX_RESHAPES,
    Uses,
    access,
    is_anchor,
    reduces_rows,
    remaps_axes,
)

_MAX_NODES = 64
_TYPICAL_SIZE = 64


class _ReadPattern(enum.Enum):
    """How a kernel reads a value. Any other hashable means once, and identifies the reader."""

    BY_ROW = enum.auto()
    REPEATEDLY = enum.auto()


@dataclass(eq=False)
class Group:
    members: dict[Node, Hashable] = field(default_factory=dict)
    """How the kernel reads each node's value. The kernel's result comes first."""
    reshapes: dict[Node, int] = field(default_factory=dict)
    """For each node, the most reshapes between its inputs and the loops that read them."""


def find_groups(block: Block, kept: Iterable[Value]) -> dict[Node, Group]:
    """The kernels, by their last node. A reshape that is in none is a view for the VM to make.

    The `kept` values are written to memory, as results are.
    """
    return _Grouping(block, kept).kernels


class _Grouping:
    def __init__(self, block: Block, kept: Iterable[Value]) -> None:
        self.kernels: dict[Node, Group] = {}
        self._uses = Uses(block)
        self._uses.results.update(kept)
        self._epilogues = find_epilogues(block, self._uses)
        self._groups: dict[Node, list[Group]] = {}
        self._after_row_reduction: set[Node | None] = set()
        for node in block.nodes:
            follows = any(value.node in self._after_row_reduction for value in node.inputs)
            pointwise = access(node) is Access.POINTWISE and node not in self._epilogues
            if reduces_rows(node) or (pointwise and follows):
                self._after_row_reduction.add(node)
        for node in reversed(block.nodes):
            if access(node) is not None:
                self._assign(node)

    def _assign(self, node: Node) -> None:
        epilogue = self._epilogues.get(node)
        if epilogue is not None and node is not epilogue[-1]:
            self._join(node, self._groups[epilogue[-1]][0], epilogue[-1])
            return
        readers = self._readers(node.output)
        if readers and self._can_join(node, readers):
            for group, pattern in readers.items():
                self._join(node, group, pattern if epilogue is None else node)
        elif epilogue is not None or not isinstance(node.op, Reshape):
            self.kernels[node] = Group()
            self._join(node, self.kernels[node], _ReadPattern.BY_ROW if epilogue is None else node)

    def _join(self, node: Node, group: Group, pattern: Hashable) -> None:
        group.members[node] = pattern
        group.reshapes[node] = 0 if is_anchor(node) else self._reshapes(node, group)
        self._groups.setdefault(node, []).append(group)

    def _reshapes(self, node: Node, group: Group) -> int:
        users = self._uses.users[node.output]
        return remaps_axes(node) + max((group.reshapes.get(user, 0) for user in users), default=0)

    def _readers(self, value: Value) -> dict[Group, Hashable]:
        """How each kernel reads `value`. Empty if something else needs it in memory."""
        users = self._uses.users[value]
        if value in self._uses.results or any(user not in self._groups for user in users):
            return {}
        readers: dict[Group, Hashable] = {}
        for user in users:
            for group in self._groups[user]:
                for operand in (n for n, x in enumerate(user.inputs) if x is value):
                    pattern = _operand_pattern(group, user, operand)
                    if readers.setdefault(group, pattern) != pattern:
                        readers[group] = _ReadPattern.REPEATEDLY
        return readers

    def _can_join(self, node: Node, readers: dict[Group, Hashable]) -> bool:
        if any(len(group.members) >= _MAX_NODES for group in readers):
            return False
        epilogue = self._epilogues.get(node)
        if access(node) is Access.VIEW and epilogue is None:
            if _merges_transposed_axis(node) and any(map(_has_tiles, readers)):
                return False
            if any(_looks_up_columns(user, node) for user in self._uses.users[node.output]):
                return False
            return all(self._reshapes(node, group) <= MAX_RESHAPES for group in readers)
        [(group, pattern), *others] = readers.items()
        ends_kernel = access(node) in (Access.PIECEWISE, Access.SEQUENTIAL)
        if others or pattern is _ReadPattern.REPEATEDLY or ends_kernel:
            return False
        if epilogue is not None:
            return _fuses_as_separable_conv(epilogue, self._uses.users[node.output], group)
        return pattern is _ReadPattern.BY_ROW or node not in self._after_row_reduction


def _merges_transposed_axis(node: Node) -> bool:
    """Whether it reshapes a transpose, so that the axis that is contiguous in memory is hidden.

    A kernel of its own finds that axis again, and moves whole vectors. A tile would gather them.
    """
    if not isinstance(node.op, Reshape) or not isinstance(node.inputs[0].op, Transpose):
        return False
    shape, axes = node.inputs[0].shape, node.inputs[0].op.axes
    long = [axis for axis, size in enumerate(shape) if size != 1]
    if not long:
        return False
    contiguous = max(long, key=axes.__getitem__)
    ends = {sym.product(node.op.shape[:axis]) for axis in range(len(node.op.shape) + 1)}
    is_kept = {sym.product(shape[:contiguous]), sym.product(shape[: contiguous + 1])} <= ends
    return contiguous != long[-1] and not is_kept


def _looks_up_columns(user: Node, node: Node) -> bool:
    """Whether `user` gathers many rows of a transpose, each of which is scattered in memory.

    It is cheaper to transpose the table once, and then to read whole vectors.
    """
    table, op = node.output, user.op
    if not (isinstance(op, Gather) and isinstance(node.op, Transpose) and user.inputs[0] is table):
        return False
    is_scattered = node.op.axes[-1] != table.rank - 1 and op.axis < table.rank - 1
    reads, size = (sym.estimate(x.tensor.size, _TYPICAL_SIZE) for x in (user.output, table))
    return is_scattered and sym.bounds(table.shape[-1])[1] > SHORT_STRIDE and 2 * reads >= size


def _has_tiles(group: Group) -> bool:
    return any(access(node) in (Access.CONTRACTION, Access.WINDOW) for node in group.members)


def _fuses_as_separable_conv(epilogue: list[Node], users: list[Node], group: Group) -> bool:
    """Whether a depthwise convolution can feed a pointwise one, an image row at a time."""
    anchor, *rest = epilogue
    user, *others = users
    return (
        isinstance(anchor.op, DepthwiseConv)
        and bool(rest)
        and all(access(node) is Access.POINTWISE for node in rest)
        and not others
        and isinstance(user.op, PackedMatMul)
        and isinstance(user.inputs[1].op, Constant)
        and user.output.shape[:-1] == anchor.output.shape[:-1]
        and sum(map(is_anchor, group.members)) == 1
    )


def _operand_pattern(group: Group, user: Node, operand: int) -> Hashable:
    pattern, op = group.members[user], user.op
    shape, result = user.inputs[operand].shape, user.output.shape
    if is_anchor(user):
        return user, operand
    if pattern is _ReadPattern.BY_ROW and (
        reduces_rows(user)
        or (access(user) is Access.POINTWISE and shape[:-1] == result[:-1])
        or (isinstance(op, Reshape) and shape[-1:] == result[-1:])
    ):
        return pattern
    if pattern is _ReadPattern.REPEATEDLY or _repeats(user, operand):
        return _ReadPattern.REPEATEDLY
    return pattern if access(user) is Access.POINTWISE else (user, operand)


def _repeats(user: Node, operand: int) -> bool:
    """Whether `user` may read an element of that operand more than once."""
    if access(user) is Access.SEQUENTIAL or (access(user) is Access.GATHER and operand == 0):
        return True
    stretches = access(user) in (Access.POINTWISE, Access.GATHER) or isinstance(user.op, Broadcast)
    return stretches and user.inputs[operand].tensor.size != user.output.tensor.size
