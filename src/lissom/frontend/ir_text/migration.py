"""Brings modules in older versions of the text form up to date.

In version 1, `winograd_conv` took only the image and the transformed weights. `append` and
`with_room` said what grows in place, which the buffer pass now finds by itself.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler.graph.buffers import Reserve
from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import Access, Op, TensorOp
from lissom.compiler.graph.rewrite import map_bodies, replace
from lissom.compiler.graph.structure import Constant, Data, NameSize
from lissom.compiler.graph.types import Array, TensorType, Type
from lissom.compiler.loop.scalar import F32
from lissom.compiler.ops import Concat, Reshape, Window, WinogradConv
from lissom.compiler.ops.matmul import unpack_panels
from lissom.compiler.ops.winograd import along_leading_axes, channel_gains
from lissom.compiler.passes.fold import constant_data
from lissom.compiler.sym import Symbol
from lissom.errors import CompileError
from lissom.frontend.ir_text.operators import Operators


@dataclass(frozen=True)
class _WinogradConvV1(TensorOp):
    window: Window
    tile: tuple[int, ...]
    columns: int
    access = Access.CONTRACTION

    @property
    def current(self) -> WinogradConv:
        return WinogradConv(self.window, self.tile, self.columns)

    def weights_type(self, x: TensorType) -> TensorType:
        return x.with_shape((*self.window.taps, x.shape[-1], self.columns))

    def infer(self, x: TensorType, panels: TensorType) -> TensorType:
        return self.current.infer(x, panels, self.weights_type(x), x.with_shape(x.shape[-1:]))

    def evaluate(self, x: Array, panels: Array) -> Array:
        raise AssertionError("`migrate` replaces it before any pass")


@dataclass(frozen=True)
class _AppendV1(Op):
    axis: int

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        return Concat(self.axis).result_types(*inputs)


@dataclass(frozen=True)
class _WithRoomV1(Op):
    axis: int
    capacity: Symbol

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.capacity,)

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        [x] = inputs
        self.expect(isinstance(x, TensorType) and 0 <= self.axis < x.rank, f"{x} lacks the axis")
        return Reserve(self.axis, 0, 0, self.capacity).result_types(x)


_VERSION_1 = {"winograd_conv": _WinogradConvV1, "append": _AppendV1, "with_room": _WithRoomV1}


def legacy_operators(version: int) -> Operators:
    """The operators whose meaning has changed since `version`. `migrate` replaces them."""
    return {name: (kind, {}) for name, kind in _VERSION_1.items()} if version == 1 else {}


def migrate(module: Module) -> Module:
    def change(body: Block) -> Block:
        is_old = any(type(node.op) in _VERSION_1.values() for node in body.walk())
        return _replay(body, Builder(), {}, {}) if is_old else body

    return map_bodies(module, change)


def _replay(
    block: Block, builder: Builder, new: dict[Value, Value], added: dict[Node, list[Value]]
) -> Block:
    """`added` has the parameters that a fused block gains for each of its convolutions."""
    new.update((param, param) for param in block.params)
    for node in block.nodes:
        builder.origins = node.origins
        op, inputs = node.op, [new[x] for x in node.inputs]
        gained: dict[Node, list[Value]] = {}
        if isinstance(op, _WinogradConvV1):
            inputs += added.get(node) or _direct_operands(builder, node, inputs[1])
            op = op.current
        elif isinstance(op, _AppendV1):
            op = Concat(op.axis)
        elif isinstance(op, _WithRoomV1):
            builder.emit_node(NameSize(op.capacity, inputs[0].shape[op.axis]))
            op = Reshape(node.output.shape)
        elif isinstance(op, Fused):
            arguments = dict(zip(node.blocks[0].params, inputs, strict=True))
            for inner in node.blocks[0].nodes:
                if isinstance(inner.op, _WinogradConvV1):
                    panels = inner.inputs[1]
                    operands = _direct_operands(builder, inner, arguments.get(panels, panels))
                    gained[inner] = [Value(x.type) for x in operands]
                    inputs += operands
        blocks = [
            _replay(inner, Builder() if isinstance(op, Fused) else builder.nested(), new, gained)
            for inner in node.blocks
        ]
        replace(new, node, builder.emit_node(op, inputs, blocks))
    params = [*block.params, *(x for values in added.values() for x in values)]
    return builder.finish(params, [new[x] for x in block.results])


def _direct_operands(builder: Builder, node: Node, panels: Value) -> list[Value]:
    """The convolution's own weights, found by undoing their transform, and their gains."""
    op, source = node.op, constant_data(panels)
    assert isinstance(op, _WinogradConvV1)
    if source is None:
        raise CompileError("the weights of winograd_conv must be constants")

    def recover() -> Array:
        inverses = [np.linalg.pinv(axis.filter_matrix()) for axis in op.current.axes]
        return along_leading_axes(inverses, unpack_panels(source.read(), op.columns)).astype(F32)

    weights = Data(op.weights_type(node.inputs[0].tensor), recover, (op, source), source.depth + 1)
    return [builder.emit(Constant(data)) for data in (weights, channel_gains(weights))]
