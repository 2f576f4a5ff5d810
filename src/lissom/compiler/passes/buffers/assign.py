"""Rebuilds a fused module so that each kernel writes where the plan says."""

from __future__ import annotations

import dataclasses
import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence

from lissom.compiler import sym
from lissom.compiler.graph.buffers import Allocate, Reserve, Strided, Trim, Unshare
from lissom.compiler.graph.control import Fused, Scan
from lissom.compiler.graph.devices import DeviceCopy
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import Op
from lissom.compiler.graph.rewrite import map_bodies, prune, replace
from lissom.compiler.ops import Concat, Insert, Reshape, Scatter
from lissom.compiler.passes.buffers.kernels import input_of, kernel_for, root_of, taking
from lissom.compiler.passes.buffers.plan import (
    BlockPlacements,
    Buffer,
    Placement,
    growing_axes,
    kernels_in,
    parts_of,
    updated_input,
)
from lissom.compiler.passes.updates import before_reshapes
from lissom.compiler.sym import Dim, Symbol


def assign_buffers(module: Module, *, shares_buffers: bool, has_accelerator: bool) -> Module:
    """Without `shares_buffers`, every concatenation stays a kernel, whose result can be seen."""

    def change(body: Block) -> Block:
        joins = any(isinstance(root_of(x).op, Concat | Insert | Scatter) for x in kernels_in(body))
        if not joins and not any(isinstance(node.op, Scan) for node in body.walk()):
            return body
        growing = growing_axes(body) if shares_buffers else {}
        axes = {input_of(x, root_of(x).inputs[0]): axis for x, axis in growing.items()}
        function = _Function(shares_buffers, has_accelerator, growing, axes)
        return prune(_BlockWriter(function, body, ChainMap(), {}).finish())

    return map_bodies(module, change)


@dataclasses.dataclass
class _Function:
    shares_buffers: bool
    has_accelerator: bool
    growing: Mapping[Node, int]
    spare_axes: Mapping[Value | None, int]
    """For each tensor that may arrive with spare capacity, the axis that has it."""
    new: dict[Value, Value] = dataclasses.field(default_factory=dict)
    """The replacement for each value, if it has one that any node can read."""
    numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)


class _BlockWriter:
    def __init__(
        self,
        function: _Function,
        block: Block,
        strided: ChainMap[Value, Value],
        rows: Mapping[Value, Placement],
    ) -> None:
        """`strided` has the replacements that only kernels can read."""
        self._function, self._block, self._strided = function, block, strided
        self._new, self._nodes = function.new, list[Node]()
        self._placements = BlockPlacements(
            block, rows, function.growing, places_pieces=function.shares_buffers
        )
        self._new.update((param, param) for param in block.params)
        for node in block.nodes:
            self._origins = node.origins
            self._visit(node)

    def finish(self) -> Block:
        results = tuple(self._new[x] for x in self._block.results)
        return Block(self._block.params, tuple(self._nodes), results)

    def _add(self, op: Op, inputs: Sequence[Value], blocks: Sequence[Block] = ()) -> Node:
        self._nodes.append(Node(op, inputs, blocks, self._origins))
        return self._nodes[-1]

    def _emit(self, op: Op, *inputs: Value) -> Value:
        return self._add(op, inputs).output

    def _nested(self, block: Block, rows: Mapping[Value, Placement]) -> Block:
        return _BlockWriter(self._function, block, self._strided.new_child(), rows).finish()

    def _visit(self, node: Node) -> None:
        if isinstance(node.op, Fused):
            self._kernel(node)
        elif isinstance(node.op, Scan):
            self._scan(node.op, node)
        elif not isinstance(node.op, Reshape) or node.inputs[0] in self._new:
            blocks = [self._nested(block, {}) for block in node.blocks]
            inputs = [self._new[x] for x in node.inputs]
            replace(self._new, node, self._add(node.op, inputs, blocks).outputs)

    def _scan(self, op: Scan, node: Node) -> None:
        """Each stack becomes one more state, into which the kernel that makes a row writes."""
        [block], carried = node.blocks, len(node.inputs)
        rows = {}
        for row, stack in zip(block.results[carried:], node.outputs[carried:], strict=True):
            assert isinstance(row.op, Fused)
            buffer = Buffer(stack.tensor, row.op.device, Value(stack.type))
            rows[row] = Placement(buffer, Strided.dense(row.shape, op.step * row.tensor.size))
        stacks = [x.buffer for x in rows.values()]
        params = (*block.params, *map(self._contents, stacks))
        body = self._nested(block, rows)
        results = (*body.results[:carried], *map(self._contents, stacks))
        inputs = [self._new[x] for x in node.inputs]
        inputs += [self._emit(Allocate(x.type, x.device)) for x in stacks]
        loop = self._add(
            dataclasses.replace(op, rows=()), inputs, [Block(params, body.nodes, results)]
        )
        replace(self._new, node, loop.outputs)

    def _kernel(self, node: Node) -> None:
        assert isinstance(node.op, Fused)
        position = updated_input(node)
        if placement := self._placements.of.get(node.output):
            self._placed(node, placement)
        elif node in self._function.growing:
            self._grow(node, node.op.device, self._function.growing[node])
        elif position is not None and node.inputs[position] in self._new:
            self._update(node, node.op, position)
        else:
            replace(self._new, node, [self._launch(node, node.op, self._operands(node))])

    def _placed(self, node: Node, placement: Placement) -> None:
        buffer, window, result = placement.buffer, placement.window, node.output
        if filled := self._placements.filled.get(node):
            self._write_pieces(node, placement, filled)
        else:
            self._write(node, placement)
        value = self._contents(buffer)
        if not filled or window != Strided.dense(buffer.type.shape):
            value = self._emit(window, value)
        (self._new if window.is_dense else self._strided)[result] = value
        if filled:
            value.take_labels(result)

    def _update(self, node: Node, op: Fused, position: int) -> None:
        target = self._reshaped(self._new[node.inputs[position]], node.output)
        own = self._emit(Unshare(op.device), target)
        if isinstance(root_of(node).op, Insert):
            buffer = Buffer(own.tensor, op.device, own)
            self._write_pieces(node, Placement(buffer, Strided.dense(own.shape)), [True, False])
            result = self._contents(buffer)
        else:
            inputs = self._operands(node)
            inputs[position] = own
            result = self._launch(node, dataclasses.replace(op, alias=position), inputs)
        replace(self._new, node, [result])

    def _grow(self, node: Node, device: int, axis: int) -> None:
        root, shape = root_of(node), node.output.shape
        source = input_of(node, root.inputs[0])
        assert source is not None
        assert isinstance(root.op, Concat | Insert)
        past = self._reshaped(self._new[source], root.inputs[0])
        if self._function.has_accelerator:  # a loop's first value may be a constant, on the host
            past = self._emit(DeviceCopy(device), past)
        start = root.op.corners([x.shape for x in root.inputs])[1][axis]
        whole = self._reserve(past, axis, start, shape[axis])
        buffer, window = Buffer(whole.tensor, device, whole), _corner_of(whole, node.output)
        filled = [piece == 0 for piece in range(len(root.inputs))]
        self._write_pieces(node, Placement(buffer, window), filled)
        self._strided[node.output] = self._emit(window, self._contents(buffer))
        self._strided[node.output].take_labels(node.output)
        replace(self._new, node, [self._emit(Trim(axis, shape[axis]), self._contents(buffer))])

    def _reserve(self, x: Value, axis: int, start: Dim, length: Dim) -> Value:
        capacity = Symbol(f"?capacity{next(self._function.numbers)}", 0, sym.MAX_SIZE)
        return self._emit(Reserve(axis, start, length, capacity), x)

    def _reshaped(self, x: Value, like: Value) -> Value:
        return x if x.shape == like.shape else self._emit(Reshape(like.shape), x)

    def _write_pieces(self, join: Node, whole: Placement, filled: Sequence[bool]) -> None:
        """One kernel for each run of pieces that are not in their place yet."""
        pieces, parts = root_of(join).inputs, parts_of(join, whole.window)
        for is_filled, numbers in itertools.groupby(range(len(pieces)), filled.__getitem__):
            if not is_filled:
                run = list(numbers)
                kernel = kernel_for(join, [pieces[n] for n in run])
                window = dataclasses.replace(parts[run[0]], shape=kernel.output.shape)
                self._write(kernel, Placement(whole.buffer, window))

    def _write(self, kernel: Node, placement: Placement) -> None:
        buffer = placement.buffer
        assert isinstance(kernel.op, Fused)
        op = dataclasses.replace(kernel.op, results=(buffer.type,), into=placement.window)
        buffer.latest = self._launch(kernel, op, self._operands(kernel), self._contents(buffer))

    def _launch(self, kernel: Node, op: Fused, operands: Sequence[Value], *buffer: Value) -> Value:
        block = taking(kernel.blocks[0], operands)
        self._nodes.append(Node(op, [*operands, *buffer], [block], kernel.origins))
        return self._nodes[-1].output

    def _contents(self, buffer: Buffer) -> Value:
        buffer.latest = buffer.latest or self._emit(Allocate(buffer.type, buffer.device))
        return buffer.latest

    def _operands(self, kernel: Node) -> list[Value]:
        return [*map(self._operand, kernel.inputs)]

    def _operand(self, x: Value) -> Value:
        source = before_reshapes(x)
        axis = self._function.spare_axes.get(source)
        if axis is not None and source not in self._strided:
            length = source.shape[axis]
            whole = self._reserve(self._new[source], axis, length, length)
            self._strided[source] = self._emit(_corner_of(whole, source), whole)
            self._strided[source].take_labels(source)
        return self._strided[source] if source in self._strided else self._new[x]


def _corner_of(whole: Value, part: Value) -> Strided:
    return Strided.dense(whole.shape).part((0,) * whole.rank, part.shape)
