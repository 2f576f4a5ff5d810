"""Lets the VM grow a key/value cache in place.

The pattern is a tensor that comes from outside, is concatenated with more, and is returned or
passed on. Kernels then read it as a slice of its whole capacity.
"""

from __future__ import annotations

import itertools

from lissom.compiler import sym
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import TensorOp
from lissom.compiler.graph.rewrite import Replay, map_bodies, transform
from lissom.compiler.graph.structure import Constant, ReadSize, WithRoom
from lissom.compiler.ops import Append, Concat, Reshape, Slice
from lissom.compiler.sym import Symbol


def append_in_place(module: Module) -> Module:
    return map_bodies(module, _with_appends)


def _with_appends(body: Block) -> Block:
    axes, numbers = _growing_axes(body), itertools.count()

    def sliced(replay: Replay, x: Value) -> Value:
        if x not in axes:
            return replay.new[x]
        builder, source = replay.builder, _through_renames(x)[-1]
        capacity = Symbol(f"?room{next(numbers)}", 0, sym.MAX_SIZE)
        whole = builder.emit(WithRoom(axes[source], capacity), replay.new[source])
        part = builder.emit(Slice((0,) * x.rank, (1,) * x.rank, source.shape), whole)
        return part if x is source else builder.emit(Reshape(x.shape), part)

    def visit(replay: Replay, node: Node) -> None:
        if isinstance(node.op, Concat) and node.output in axes:
            replay.emit(node, Append(axes[node.output]))
        elif isinstance(node.op, TensorOp) and node.output not in axes:
            replay.emit(node, inputs=[sliced(replay, x) for x in node.inputs])
        else:
            replay.emit(node)

    return transform(body, visit) if axes else body


def _growing_axes(body: Block) -> dict[Value, int]:
    """For each value that may have spare capacity, the axis along which it grows."""
    nodes = list(body.walk())
    leaving = [x for block in body.walk_blocks() for x in block.results]
    leaving += [x for n in nodes if not isinstance(n.op, TensorOp | ReadSize) for x in n.inputs]
    escaping = {y for x in leaving for y in _through_renames(x)}
    axes: dict[Value, int] = {}
    for node in nodes:
        if isinstance(node.op, Concat) and len(node.inputs) == 2 and node.output in escaping:
            past, axis = _through_renames(node.inputs[0]), node.op.axis
            is_given = not isinstance(past[-1].op, TensorOp | Constant)
            if is_given and sym.symbols(past[0].shape[axis]):
                axes |= dict.fromkeys([*past, node.output], axis)
        elif isinstance(node.op, Reshape) and _through_renames(node.output)[-1] in axes:
            axes[node.output] = axes[node.inputs[0]]
    return axes


def _through_renames(x: Value) -> list[Value]:
    """`x`, and its sources through reshapes that may only be renaming its sizes."""
    is_renaming = isinstance(x.op, Reshape) and x.inputs[0].rank == x.rank
    return [x, *_through_renames(x.inputs[0])] if is_renaming else [x]
