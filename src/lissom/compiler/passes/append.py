"""Lets the VM grow a tensor that comes from outside, is lengthened, and is handed on.

That is what a key/value cache does. Kernels read such a tensor as a slice of all its room.
"""

from __future__ import annotations

import itertools

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import TensorOp
from lissom.compiler.graph.rewrite import map_bodies, prune, replace
from lissom.compiler.graph.structure import Constant, ReadSize, WithRoom
from lissom.compiler.ops import Append, Concat, Reshape, Slice
from lissom.compiler.sym import Symbol


def append_in_place(module: Module) -> Module:
    return map_bodies(module, lambda body: _Appender(body).run())


def _through_renames(x: Value) -> list[Value]:
    """`x`, and what it is a reshape of where that may only be giving its sizes other names."""
    is_renaming = isinstance(x.op, Reshape) and x.inputs[0].rank == x.rank
    return [x, *_through_renames(x.inputs[0])] if is_renaming else [x]


class _Appender:
    def __init__(self, body: Block) -> None:
        self._body, self._numbers = body, itertools.count()
        self._new: dict[Value, Value] = {}
        self._appends: set[Node] = set()
        self._axes: dict[Value, int] = {}
        """For each value that may have room, along which axis."""
        nodes = list(body.walk())
        blocks = [body, *(block for node in nodes for block in node.blocks)]
        leaving = [x for block in blocks for x in block.results] + [
            x for node in nodes if not isinstance(node.op, TensorOp | ReadSize) for x in node.inputs
        ]
        escaping = {y for x in leaving for y in _through_renames(x)}
        for node in nodes:
            if isinstance(node.op, Concat) and len(node.inputs) == 2 and node.output in escaping:
                past, axis = _through_renames(node.inputs[0]), node.op.axis
                is_given = not isinstance(past[-1].op, TensorOp | Constant)
                if is_given and sym.symbols(past[0].shape[axis]):
                    self._appends.add(node)
                    self._axes |= dict.fromkeys([*past, node.output], axis)
            elif isinstance(node.op, Reshape) and _through_renames(node.output)[-1] in self._axes:
                self._axes[node.output] = self._axes[node.inputs[0]]

    def run(self) -> Block:
        return prune(self._replay(self._body, Builder())) if self._appends else self._body

    def _replay(self, block: Block, builder: Builder) -> Block:
        new = self._new
        new.update((param, param) for param in block.params)
        for node in block.nodes:
            builder.origins, op = node.origins, node.op
            if node in self._appends:
                op = Append(self._axes[node.output])
            is_kernel = isinstance(op, TensorOp) and node.output not in self._axes
            inputs = [self._sliced(builder, x) if is_kernel else new[x] for x in node.inputs]
            blocks = tuple(self._replay(inner, builder.nested()) for inner in node.blocks)
            replace(new, node, builder.emit_node(op, inputs, blocks))
        return builder.finish(block.params, [new[value] for value in block.results])

    def _sliced(self, builder: Builder, x: Value) -> Value:
        if x not in self._axes:
            return self._new[x]
        *_, source = _through_renames(x)
        capacity = Symbol(f"?room{next(self._numbers)}", 0, sym.MAX_SIZE)
        whole = builder.emit(WithRoom(self._axes[source], capacity), self._new[source])
        part = builder.emit(Slice((0,) * x.rank, (1,) * x.rank, source.shape), whole)
        return part if x is source else builder.emit(Reshape(x.shape), part)
