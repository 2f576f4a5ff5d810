"""Operators with subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from lissom.compiler import sym
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.onnx.graphs import passed_through
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.onnx.weights import element_type
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.control import choose, for_each_rank
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import flip, narrow, slice_at
from lissom.frontend.tensors.items import Boxed, Item, element_of, only_tensors
from lissom.frontend.tensors.loops import iterate, loop
from lissom.frontend.tensors.shaping import (
    common_size,
    concat,
    conform,
    move_axis,
    reshape,
    view,
)
from lissom.frontend.tensors.sizes import checked_size, clamp_index, read_elements, size_scalar
from lissom.frontend.tensors.tensor import constant
from lissom.frontend.tensors.tracer import escape

_Outcome = tuple[Dim, Sequence[Item], Sequence[Tensor]]


@converts("If")
def _if(node: Node) -> list[Item]:
    return choose(
        node.tracer,
        node.size(0),
        lambda: node.run_subgraph("then_branch"),
        lambda: node.run_subgraph("else_branch"),
    )


@converts("Loop")
def _loop(node: Node) -> list[Item]:
    limit = None if node.optional(0) is None else clamp_index(node.size(0))
    starts = 1 if node.optional(1) is None else node.size(1)
    first = [x for x in node.operands[2:] if x is not None]
    graph = node.attributes["body"].g
    # A state that the body returns unchanged stays outside the loop, and keeps its static shape.
    pairs = zip(graph.input[2 : 2 + len(first)], passed_through(graph)[1:], strict=False)
    invariant = {n for n, (info, source) in enumerate(pairs) if info.name == source}

    def changing(states: Sequence[Item]) -> list[Item]:
        return [x for n, x in enumerate(states) if n not in invariant]

    def complete(states: Sequence[Item]) -> list[Item]:
        remaining = iter(states)
        return [x if n in invariant else next(remaining) for n, x in enumerate(first)]

    def body(number: Dim, states: Sequence[Item]) -> _Outcome:
        # A step only runs while the condition holds. Some exporters declare both as vectors.
        scalars = (size_scalar(node.tracer, number), constant(node.tracer, True))
        shapes = ([1] * len(info.type.tensor_type.shape.dim) for info in graph.input[:2])
        outputs = node.run_subgraph("body", [*map(view, scalars, shapes), *complete(states)])
        if len(outputs) <= len(first) or element_of(outputs[0]).dtype.kind != "b":
            raise CompileError(f"the body must give a bool, and then {len(first)} states")
        # As in ONNX Runtime, the body can end the loop even if it has no condition to start with.
        rows = only_tensors(outputs[1 + len(first) :], "a scan output")
        return _truth(node, outputs[0]), changing(outputs[1 : 1 + len(first)]), rows

    mark = len(node.tracer.functions)
    try:
        states, stacks = iterate(node.tracer, limit, starts, changing(first), body)
    except ShapeError as error:
        # A body that is invalid for these shapes is an error only if it runs.
        del node.tracer.functions[mark:]
        rows = [info.type.tensor_type for info in graph.output[1 + len(first) :]]
        runs = starts if limit is None else starts * sym.at_least(limit, 1)
        if runs == 1 or not all(row.elem_type for row in rows):
            raise
        node.tracer.require(1 - runs, escape(str(error)))
        return [*first, *(_no_rows(node, row) for row in rows)]
    return [*complete(states), *stacks]


def _no_rows(node: Node, row: onnx.TypeProto.Tensor) -> Tensor:
    """A scan output of no steps, of which only the declaration is known. Open sizes are 0."""
    shape = [0, *(max(dim.dim_value, 0) for dim in row.shape.dim)]
    return full(shape, constant(node.tracer, 0, element_type(row.elem_type)))


def _truth(node: Node, flag: Item) -> Dim:
    if isinstance(flag, Boxed):
        [flag] = for_each_rank(node.tracer, flag, lambda x: [reshape(x, ())])
    return read_elements(reshape(only_tensors([flag], "the condition")[0], ()))[0]


@converts("Scan")
def _scan(node: Node) -> list[Tensor]:
    is_batched = node.version < 9
    inputs = [node.input(index) for index in range(is_batched, len(node.operands))]
    scanned = node.integer("num_scan_inputs")
    if not 0 < scanned <= len(inputs):
        raise CompileError(f"num_scan_inputs must be from 1 to {len(inputs)}, not {scanned}")
    first, sequences = inputs[:-scanned], inputs[-scanned:]
    if is_batched:
        return _scan_each_sample(node, first, sequences)
    states, stacks = _scan_along(
        node, first, sequences, *_axes_and_directions(node, "input", scanned)
    )
    for stack, axis, backward in zip(
        stacks, *_axes_and_directions(node, "output", len(stacks)), strict=True
    ):
        states.append(move_axis(flip(stack, 0) if backward else stack, 0, axis))
    return states


def _scan_along(
    node: Node,
    first: Sequence[Tensor],
    sequences: Sequence[Tensor],
    axes: Sequence[int],
    directions: Sequence[int],
) -> tuple[list[Tensor], list[Tensor]]:
    count = common_size(sequences, axes, "sequences have {0} and {1} steps")

    def body(number: Dim, states: Sequence[Tensor]) -> tuple[Dim, list[Tensor], list[Tensor]]:
        rows = [
            slice_at(x, axis, count - 1 - number if backward else number)
            for x, axis, backward in zip(sequences, axes, directions, strict=True)
        ]
        outputs = only_tensors(node.run_subgraph("body", [*states, *rows]), "an output of the body")
        if len(outputs) < len(states):
            raise CompileError(f"the body must give at least its {len(states)} states")
        return 1, outputs[: len(states)], outputs[len(states) :]

    return loop(node.tracer, count, 1, first, body)


def _scan_each_sample(
    node: Node, first: Sequence[Tensor], sequences: Sequence[Tensor]
) -> list[Tensor]:
    """Opset 8: all values have a batch axis, and short outputs are padded with zeros."""
    tracer, lengths, zeros = node.tracer, node.optional(0), [0] * len(sequences)
    directions = node.integers("directions", zeros)
    if len(directions) != len(sequences) or not set(directions) <= {0, 1}:
        raise CompileError(f"each of the {len(sequences)} scan inputs needs 0 or 1 as direction")
    batched = [*first, *sequences, *([] if lengths is None else [lengths])]
    batch = common_size(batched, [0] * len(batched), "inputs have batches of {0} and {1}")
    longest = common_size(sequences, [1] * len(sequences), "sequences have {0} and {1} steps")

    def sample(number: Dim, _: Sequence[Tensor]) -> tuple[Dim, list[Tensor], list[Tensor]]:
        count = longest
        if lengths is not None:
            count = checked_size(
                tracer, read_elements(reshape(slice_at(lengths, 0, number), ()))[0]
            )
            message = "a sequence has the length {0}, but only {1} steps"
            tracer.require(sym.at_least(longest, count), message, count, longest)
        own = [narrow(slice_at(x, 0, number), 0, 0, count) for x in sequences]
        states, stacks = _scan_along(
            node, [slice_at(x, 0, number) for x in first], own, zeros, directions
        )
        for stack in stacks:
            rest = stack.shape[1:]
            filler = full((checked_size(tracer, longest - count), *rest), stack.scalar(0))
            states.append(conform(concat([stack, filler], 0), (longest, *rest), "a scan output"))
        return 1, [], states

    return loop(tracer, batch, 1, [], sample)[1]


def _axes_and_directions(node: Node, side: str, count: int) -> tuple[list[int], list[int]]:
    """For each sequence on one side of a Scan, its axis and whether it runs backward."""
    axes, directions = (
        node.integers(f"scan_{side}_{name}", [0] * count) for name in ("axes", "directions")
    )
    if len(axes) != count or len(directions) != count or not set(directions) <= {0, 1}:
        raise CompileError(
            f"each of the {count} scan {side}s needs an axis, and 0 or 1 as direction"
        )
    return axes, directions
