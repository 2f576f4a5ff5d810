"""Decides where the results of one block's kernels are written."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.graph.buffers import Strided
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.structure import Constant, ReadSize
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.statements import LINE_BYTES
from lissom.compiler.ops import Concat, Insert, Reshape, Scatter
from lissom.compiler.passes.buffers.kernels import input_of, input_position, root_of
from lissom.compiler.passes.fuse.uses import Uses
from lissom.compiler.passes.place.aliases import origin
from lissom.compiler.passes.updates import before_reshapes

_TYPICAL_SIZE = 64


@dataclass(eq=False)
class Buffer:
    type: TensorType
    device: int
    latest: Value | None = None
    """While the block is rebuilt, its contents after the last write so far."""


@dataclass(frozen=True)
class Placement:
    buffer: Buffer
    window: Strided


def kernels_in(body: Block) -> list[Node]:
    return [node for node in body.walk() if isinstance(node.op, Fused)]


def growing_axes(body: Block) -> dict[Node, int]:
    """The joins that may lengthen their first piece in its spare capacity, as a cache's do.

    For a concatenation that only pays if the piece comes from outside, and the result goes there.
    """
    leaving = [x for block in body.walk_blocks() for x in block.results]
    for node in body.walk():
        if not isinstance(node.op, Fused | Reshape | ReadSize):
            leaving += node.inputs
    escaping = set(map(before_reshapes, leaving))
    axes = {}
    for kernel in kernels_in(body):
        root = root_of(kernel)
        if not isinstance(root.op, Concat | Insert):
            continue
        past, source = root.inputs[0], input_of(kernel, root.inputs[0])
        if source is None or source.rank != past.rank or past.shape == root.output.shape:
            continue
        axis = next(n for n, size in enumerate(past.shape) if size != root.output.shape[n])
        is_cache = kernel.output in escaping and bool(sym.symbols(past.shape[axis]))
        is_given = not isinstance(origin(source).op, Fused | Constant)
        if is_given and (is_cache or isinstance(root.op, Insert)):
            axes[kernel] = axis
    return axes


def updated_input(kernel: Node) -> int | None:
    """The position of the input that the kernel's result equals, but for some elements."""
    root = root_of(kernel)
    if not isinstance(root.op, Insert | Scatter) or root.inputs[0].type != root.output.type:
        return None
    position = input_position(kernel, root.inputs[0])
    if position is None or isinstance(root.op, Insert):
        return position
    # A scatter's other operands must not see its writes.
    target, pending = kernel.blocks[0].params[position], [*root.inputs[1:]]
    while pending:
        if (value := pending.pop()) is target:
            return None
        pending += value.inputs
    return position


class BlockPlacements:
    """Goes from the last concatenation to the first, so that an inner one lies in the outer one."""

    def __init__(
        self,
        block: Block,
        rows: Mapping[Value, Placement],
        growing: Mapping[Node, int],
        *,
        places_pieces: bool,
    ) -> None:
        self.of = dict(rows)
        """For each kernel's result that has no buffer to itself, or that others fill."""
        self.filled: dict[Node, list[bool]] = {}
        """For each concatenation that is taken apart, which pieces their producers write."""
        self._uses, self._growing = Uses(block), growing
        self._pieces: dict[Value, Placement] = {}
        # A buffer's sizes must be known and checked before the first write to it.
        barriers = (bool(node.op.binds or node.op.has_effect) for node in block.nodes)
        self._segments = dict(zip(block.nodes, itertools.accumulate(barriers), strict=True))
        for node in reversed(block.nodes) if places_pieces else ():
            is_concat = isinstance(node.op, Fused) and isinstance(root_of(node).op, Concat)
            # Each piece's offset is a sum of those before it, so many open sizes are too costly.
            if (
                is_concat
                and node not in growing
                and not any(map(sym.is_unwieldy, node.output.shape))
            ):
                self._place_pieces(node)

    def _place_pieces(self, join: Node) -> None:
        assert isinstance(join.op, Fused)
        result = join.output
        sources = [input_of(join, piece) for piece in root_of(join).inputs]
        whole = self.of.get(result) or self._joined_already(join, sources)
        whole = whole or Placement(
            Buffer(result.tensor, join.op.device), Strided.dense(result.shape)
        )
        filled = [
            source is not None and self._place(source, Placement(whole.buffer, part), join)
            for source, part in zip(sources, parts_of(join, whole.window), strict=True)
        ]
        if any(filled):
            self.of[result], self.filled[join] = whole, filled

    def _joined_already(self, join: Node, sources: list[Value | None]) -> Placement | None:
        """Where the pieces lie side by side for a later concatenation, as in a DenseNet."""
        placements = [self._pieces.get(x) if x else None for x in sources]
        first = placements[0]
        if first is None or len(first.window.shape) != join.output.rank:
            return None
        window = Strided(join.output.shape, first.window.strides, first.window.offset)
        wanted = [Placement(first.buffer, part) for part in parts_of(join, window)]
        is_joined = placements == wanted and self._only_kernels_read(join.output)
        return Placement(first.buffer, window) if is_joined else None

    def _place(self, source: Value, piece: Placement, join: Node) -> bool:
        if source in self.of:
            return self._pieces.get(source) == piece
        window = piece.window.reshaped(source.shape)
        if window is None or not self._may_move(source, join):
            return False
        assert source.node is not None
        if not window.is_dense and not _can_write_strided(source.node, window):
            return False
        self._pieces[source], self.of[source] = piece, Placement(piece.buffer, window)
        return True

    def _may_move(self, source: Value, join: Node) -> bool:
        producer = source.node
        assert isinstance(join.op, Fused)
        return (
            producer is not None
            and isinstance(producer.op, Fused)
            and producer.op.device == join.op.device
            and self._segments.get(producer) == self._segments[join]
            and producer not in self._growing
            and updated_input(producer) is None
            and self._only_kernels_read(source)
        )

    def _only_kernels_read(self, value: Value) -> bool:
        return value not in self._uses.results and all(
            isinstance(user.op, Fused)
            or (isinstance(user.op, Reshape) and self._only_kernels_read(user.output))
            for user in self._uses.users[value]
        )


def parts_of(join: Node, window: Strided) -> list[Strided]:
    """Where each piece of a join lies, if its result lies at `window`."""
    root = root_of(join)
    assert isinstance(root.op, Concat | Insert)
    shapes = [piece.shape for piece in root.inputs]
    return [*map(window.part, root.op.corners(shapes), shapes)]


def _can_write_strided(kernel: Node, window: Strided) -> bool:
    """Explicit loops assume a dense result, and runs within a cache line would slow a producer."""
    run_bytes = sym.estimate(window.run, _TYPICAL_SIZE) * kernel.output.dtype.itemsize
    return run_bytes >= LINE_BYTES and not isinstance(root_of(kernel).op, SequentialOp)
