"""Operators that compare each element's position with a number."""

from __future__ import annotations

from lissom.compiler.loop.scalar import I64, Fn
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.arithmetic import equal, where
from lissom.frontend.tensors.creation import iota, positions
from lissom.frontend.tensors.indexing import narrow, take_along_axis, take_coordinates
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.shaping import broadcast_to, conform, stack, unsqueeze, view
from lissom.frontend.tensors.sizes import checked_size, read_elements, size_scalar


@converts("EyeLike")
def _eye_like(node: Node) -> Tensor:
    x = node.input()
    if x.rank != 2:
        raise ShapeError(f"{x.type} is not a matrix")
    dtype = node.dtype("dtype", x.dtype)
    return equal(positions(x, 1) - positions(x, 0), node.integer("k")).astype(dtype)


@converts("OneHot")
def _one_hot(node: Node) -> Tensor:
    tracer, given = node.tracer, node.input()
    [depth] = read_elements(node.scalar(1).astype(I64))
    depth = checked_size(tracer, depth)
    indices = given.astype(I64)
    if node.version >= 11 and given.dtype.kind != "u":
        indices = where(indices < 0, indices + size_scalar(tracer, depth), indices)
    indices = unsqueeze(indices, [node.integer("axis")])
    axis = indices.axis(node.integer("axis"))
    classes = view(iota(tracer, depth), (depth, *[1] * (indices.rank - axis - 1)))
    values = conform(node.input(2), [2], "'values'")
    off, on = (view(narrow(values, 0, index, 1), ()) for index in range(2))
    return where(equal(indices, classes), on, off)


@converts("ReverseSequence")
def _reverse_sequence(node: Node) -> Tensor:
    x, time, batch = node.input(), node.integer("time_axis"), node.integer("batch_axis")
    if {time, batch} != {0, 1}:
        raise CompileError(f"'time_axis' and 'batch_axis' must be 0 and 1, not {time} and {batch}")
    steps = x.shape[x.axis(time)]
    lengths = conform(node.input(1), [x.shape[x.axis(batch)]], "'sequence_lens'")
    is_wrong = (lengths < 0) | (lengths > size_scalar(node.tracer, steps))
    [any_wrong] = read_elements(reduce(Fn.MAX, is_wrong, [0]))
    node.tracer.require(1 - any_wrong, "'sequence_lens' must lie between 0 and {0}", steps)
    lengths, plane = unsqueeze(lengths, [time]), x.shape[:2]
    step, row = (view(p, p.shape[:2]) for p in (positions(x, time), positions(x, batch)))
    source = broadcast_to(where(step < lengths, lengths - 1 - step, step), plane)
    if x.rank == 2:
        return take_along_axis(x, source, time)
    pair = [source, broadcast_to(row, plane)]
    return take_coordinates(x, stack(pair if time == 0 else pair[::-1], 2), 0)
