"""Turns a fused block into stages, by inlining each operator into its users."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.graph.buffers import Strided
from lissom.compiler.graph.builder import scalar_of
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.op import Access, Op, SequentialOp, TensorOp, map_dims, symbols_in
from lissom.compiler.graph.types import TensorType
from lissom.compiler.kernels.coalesce import coalesce
from lissom.compiler.loop import scalar
from lissom.compiler.loop.attention import AttentionDefinition
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import Buffer, Scalar
from lissom.compiler.loop.stage import (
    Definition,
    Element,
    Operand,
    Stage,
    StageBuilder,
    Traversal,
    own_index,
)
from lissom.compiler.loop.statements import Store
from lissom.compiler.ops import Attention, Concat, Gather, Insert, Pad, Rearrangement
from lissom.compiler.passes.fuse.uses import Uses, access, is_anchor
from lissom.compiler.sym import Dim, Shape, Symbol


@dataclass(frozen=True)
class Step:
    op: Op
    inputs: tuple[int, ...]
    origin: int | None
    """The position, among the call site's nodes, of the one that a failure names."""
    argument: Dim | None = None
    """In a shared kernel: the bits of a constant or of a pad's value, or a gather's position."""


@dataclass(frozen=True)
class KernelSource:
    """A fused block with its names taken out, so that equal kernels compare equal."""

    params: tuple[TensorType, ...]
    steps: tuple[Step, ...]
    sizes: tuple[Symbol, ...]
    is_cold: bool
    backward: Dim = 0
    strides: tuple[tuple[int, Shape], ...] = ()
    """The strides of the arguments that have gaps, by position. The result comes last."""
    alias: int | None = None
    """The position of the input that has the result's memory. It is read through the result."""
    more_results: tuple[int, ...] = ()
    """The numbers of the values that are results too, after that of the last step."""

    @classmethod
    def of(cls, fused: Node) -> tuple[KernelSource, tuple[Symbol, ...]]:
        """The source, and the graph's symbols that its `sizes` stand for."""
        assert isinstance(fused.op, Fused)
        [block] = fused.blocks
        params = tuple(value.tensor for value in block.params)
        ops, backward = tuple(node.op for node in block.nodes), fused.op.backward
        windows = [*(value.op for value in fused.inputs[: len(params)]), fused.op.into]
        strides = tuple(
            (position, _significant_strides(window))
            for position, window in enumerate(windows)
            if isinstance(window, Strided) and not window.is_dense
        )
        arguments = tuple(symbols_in((params, ops, backward, strides)))
        values = (*block.params, *(node.output for node in block.nodes))
        numbers = {value: number for number, value in enumerate(values)}
        steps = []
        for node in block.nodes:
            types = [value.tensor for value in node.inputs]
            fails = isinstance(node.op, TensorOp) and node.op.may_fail(*types) and node.origins
            origin = fused.origins.index(node.origins[0]) if fails else None
            steps.append(Step(node.op, tuple(numbers[x] for x in node.inputs), origin))
        more = tuple(numbers[x] for x in block.results[1:])
        source = cls(
            params, tuple(steps), arguments, fused.op.cold, backward, strides, fused.op.alias, more
        )
        return source.numbered(), arguments

    def numbered(self) -> KernelSource:
        """The same kernel, with its sizes named `n0`, `n1`..."""
        renamed = {
            old: Symbol(f"n{n}", old.low, _numeric_bound(old)) for n, old in enumerate(self.sizes)
        }
        return map_dims(self, lambda dim: sym.substitute(dim, renamed))

    def block(self) -> Block:
        """A node for each step."""
        values = [Value(param) for param in self.params]
        nodes = []
        for step in self.steps:
            nodes.append(Node(step.op, [values[number] for number in step.inputs]))
            values.append(nodes[-1].output)
        results = tuple(values[number] for number in (-1, *self.more_results))
        return Block(tuple(values[: len(self.params)]), tuple(nodes), results)

    def define(self, *, stores_copies: bool = True) -> Definition:
        definition = _Inliner(self, StageBuilder(stores_copies)).definition(self.sizes)
        return dataclasses.replace(definition, is_cold=self.is_cold, backward=self.backward)


def _significant_strides(window: Strided) -> Shape:
    pairs = zip(window.shape, window.strides, strict=True)
    return tuple(0 if extent == 1 else stride for extent, stride in pairs)


def _numeric_bound(symbol: Symbol) -> int | None:
    high = symbol.bounds[1]
    return high if isinstance(high, int) else None


class _Inliner:
    def __init__(self, source: KernelSource, kernel: StageBuilder) -> None:
        self._block = block = source.block()
        self._steps = steps = dict(zip(block.nodes, source.steps, strict=True))
        self._kernel, self._alias, strides = kernel, source.alias, dict(source.strides)
        self._operands: dict[Value, Operand] = {}
        self._sources: dict[tuple[Node, Shape], Shape] = {}
        *layouts, self._layout = (
            Strided(x.shape, strides[n]) if n in strides else Strided.dense(x.shape)
            for n, x in enumerate((*block.params, block.results[0]))
        )
        self._output = Buffer("y", block.results[0].dtype, (self._layout.span,))
        self._inputs = tuple(
            Buffer(f"x{n}", x.dtype, (layouts[n].span,)) for n, x in enumerate(block.params)
        )
        for n, value in enumerate(block.params):
            buffer = self._output if n == source.alias else self._inputs[n]
            self._bind(value, functools.partial(_load, buffer, layouts[n]))
        self._formulas: dict[Value, Operand] = {}
        self._asked: dict[Value, list[Shape]] = {x: [] for x in block.results[1:]}
        """For each further result, the indices at which stages compute it."""
        kept = _materialized_values(block)
        for node in block.nodes:
            if access(node) in (Access.PIECEWISE, Access.SEQUENTIAL):
                continue
            self._bind(node.output, _naming_origin(self._element(node), steps[node].origin))
            if node.output in self._asked:
                self._note_elements(node.output)
            if node.output in kept:
                operand = self._operands[node.output]
                self._operands[node.output] = self._kernel.materialize(node.op.name, operand)

    def _bind(self, value: Value, element: Element) -> None:
        self._operands[value] = Operand(value.dtype, value.shape, functools.cache(element))

    def _note_elements(self, value: Value) -> None:
        operand = self._operands[value]

        def element(index: Shape) -> Scalar:
            self._asked[value].append(index)
            return operand[index]

        self._bind(value, element)
        self._formulas[value] = operand

    def _store_too(self, value: Value, buffer: Buffer, sizes: Shape) -> None:
        """Has the first stage that computes `value` store it, or else the last, of its shape."""
        stages, formula = self._kernel.stages, self._formulas[value]

        def computes(stage: Stage, index: Shape) -> bool:
            known = {*sizes, *(axis.symbol for axis in stage.all_axes)}
            return formula[index] in scalar.walk(stage.value) and sym.symbols(*index) <= known

        needed = needed_stages(stages, self._output)
        found = ((x, index) for x in needed for index in self._asked[value] if computes(x, index))
        stage, index = next(found, (stages[-1], own_index(stages[-1].axes)))
        position = sym.flatten(index, value.shape)
        storing = scalar.Storing(stage.value.dtype, stage.value, buffer, position, formula[index])
        stages[stages.index(stage)] = dataclasses.replace(stage, value=storing)

    def _element(self, node: Node) -> Element:
        if (argument := self._steps[node].argument) is not None:
            return self._from_argument(node, argument)
        if not isinstance(node.op, TensorOp):
            number = scalar_of(node.output)
            assert number is not None
            return lambda _index: scalar.Literal(node.output.dtype, number)
        inputs = [self._operands[value] for value in node.inputs]
        element = node.op.define(self._kernel, *inputs)
        if not isinstance(node.op, Rearrangement):
            return element
        # In an epilogue the source index is known, so the simplifier need not recover it.
        sources = self._sources
        return lambda i: inputs[0][sources[node, i]] if (node, i) in sources else element(i)

    def _from_argument(self, node: Node, argument: Dim) -> Element:
        if isinstance(node.op, Pad):
            fill = scalar.from_bits(argument, node.output.dtype)
            return node.op.filled_with(fill, self._operands[node.inputs[0]])
        if not isinstance(node.op, Gather):
            number = scalar.from_bits(argument, node.output.dtype)
            return lambda _index: number
        x, axis = self._operands[node.inputs[0]], node.op.axis
        return lambda index: x[(*index[:axis], argument, *index[axis + node.inputs[1].rank :])]

    def definition(self, sizes: tuple[Symbol, ...]) -> Definition:
        root = self._block.nodes[-1]
        output, touched = self._output, [x.tensor.size for x in (*self._block.params, root.output)]
        if self._alias is not None:
            touched[self._alias], touched[-1] = 0, root.inputs[-1].tensor.size
        if isinstance(root.op, Attention):
            problem = root.op.problem(
                lambda index, value: Store(output, self._layout.address(index), value),
                *(self._operands[value] for value in root.inputs),
            )
            return AttentionDefinition(
                self._inputs, output, sizes, (), touched=tuple(touched), problem=problem
            )
        if isinstance(root.op, SequentialOp):
            builder = LoopBuilder(functools.partial(_name_origin, self._steps[root].origin))
            operands = (self._operands[value] for value in root.inputs)
            root.op.write(builder, MutableArray(builder, output, root.output.shape), *operands)
            loops = tuple(builder.steps), tuple(builder.workspaces)
            return Definition(self._inputs, output, sizes, (), *loops, touched=tuple(touched))
        if isinstance(root.op, Concat | Insert):
            corners = root.op.corners([value.shape for value in root.inputs])
            for value, corner in zip(root.inputs, corners, strict=True):
                self._kernel.write(
                    output, Traversal(value.shape), functools.partial(self._piece, value, corner)
                )
        else:
            anchor = next(filter(is_anchor, reversed(self._block.nodes)), root)
            assert isinstance(anchor.op, TensorOp)
            order = anchor.op.traversal(anchor.output.shape)
            self._kernel.write(output, order, functools.partial(self._result, anchor))
        more = []
        for number, value in enumerate(self._asked, 1):
            more.append(Buffer(f"y{number}", value.dtype, (value.tensor.size,)))
            self._store_too(value, more[-1], sizes)
        needed = needed_stages(self._kernel.stages, output)
        stages = tuple(coalesce(stage, output, self._inputs) for stage in needed)
        return Definition(
            self._inputs, output, sizes, stages, more_outputs=tuple(more), touched=tuple(touched)
        )

    def _piece(self, value: Value, corner: Shape, index: Shape) -> tuple[Dim, Scalar]:
        position = tuple(i + start for i, start in zip(index, corner, strict=True))
        return self._layout.address(position), self._operands[value][index]

    def _result(self, anchor: Node, index: Shape) -> tuple[Dim, Scalar]:
        """The element of the result that comes from `anchor`'s element at `index`."""
        indices = {anchor.output: index}
        for node in self._block.nodes:
            reached = [value for value in node.inputs if value in indices]
            if reached:
                indices[node.output] = source = indices[reached[0]]
                if isinstance(node.op, Rearrangement):
                    indices[node.output] = node.op.destination(source, reached[0].shape)
                    self._sources[node, indices[node.output]] = source
        result = self._block.results[0]
        return self._layout.address(indices[result]), self._operands[result][indices[result]]


def _load(buffer: Buffer, layout: Strided, index: Shape) -> Scalar:
    return scalar.load(buffer, (layout.address(index),))


def _naming_origin(element: Element, origin: int | None) -> Element:
    return element if origin is None else lambda index: _name_origin(origin, element(index))


def _name_origin(origin: int | None, value: Scalar) -> Scalar:
    def name_the_node(node: Scalar) -> Scalar:
        if isinstance(node, scalar.Check) and "{node:" not in node.message:
            return dataclasses.replace(node, message=f"{node.message} (node {{node:{origin}}})")
        return node

    return value if origin is None else scalar.transform(value, name_the_node)


def _materialized_values(block: Block) -> set[Value]:
    """The computed values that get a stage, because inlining would compute them repeatedly."""
    computed: set[Value] = set()
    for node in block.nodes:
        if access(node) not in (Access.VIEW, None) or not computed.isdisjoint(node.inputs):
            computed.add(node.output)
    users = Uses(block).users
    kept: set[Value] = set()
    stage_of: dict[Node, set[Hashable]] = {}
    for node in reversed(block.nodes):
        value = node.output
        stages = set().union(*(stage_of[user] for user in users[value])) or {None}
        stretched = any(
            access(user) is Access.POINTWISE and user.output.shape != value.shape
            for user in users[value]
        )
        if value in computed and (stretched or len(stages) > 1):
            kept.add(value)
        own_loops = value in kept or is_anchor(node) or access(node) is Access.REDUCTION
        stage_of[node] = {node} if own_loops else stages
    return kept


def needed_stages(stages: Sequence[Stage], output: Buffer) -> tuple[Stage, ...]:
    read = {output}
    for stage in reversed(stages):
        if stage.buffer in read:
            read.update(stage.sources)
    return tuple(stage for stage in stages if stage.buffer in read)
