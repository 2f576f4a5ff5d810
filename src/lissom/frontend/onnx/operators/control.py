"""Operators with subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.control import cond
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.loops import loop
from lissom.frontend.tensors.shaping import move_axis, reshape, squeeze, view
from lissom.frontend.tensors.sizes import read_elements, size_scalar, tamed
from lissom.frontend.tensors.tensor import constant

_Outcome = tuple[Dim, Sequence[Tensor], Sequence[Tensor]]


@converts("If")
def _if(node: Node) -> list[Tensor]:
    return cond(
        node.scalar(0),
        lambda: node.run_subgraph("then_branch"),
        lambda: node.run_subgraph("else_branch"),
    )


@converts("Loop")
def _loop(node: Node) -> list[Tensor]:
    limit = None if node.optional(0) is None else tamed(read_elements(node.scalar(0))[0])
    starts = 1 if node.optional(1) is None else read_elements(node.scalar(1))[0]
    first = [x for x in node.operands[2:] if x is not None]
    declared = node.attributes["body"].g.input[:2]

    def body(number: Dim, states: Sequence[Tensor]) -> _Outcome:
        # A step only runs while the condition holds. Some exporters declare both as vectors.
        scalars = (size_scalar(node.tracer, number), constant(node.tracer, True))
        shapes = ([1] * len(info.type.tensor_type.shape.dim) for info in declared)
        outputs = node.run_subgraph("body", [*map(view, scalars, shapes), *states])
        if len(outputs) <= len(states) or outputs[0].dtype.kind != "b":
            raise CompileError(f"the body must give a bool, and then {len(states)} states")
        # As in ONNX Runtime, the body can end the loop even if it has no condition to start with.
        [goes_on] = read_elements(reshape(outputs[0], ()))
        return goes_on, outputs[1 : 1 + len(states)], outputs[1 + len(states) :]

    states, stacks = loop(node.tracer, limit, starts, first, body)
    return [*states, *stacks]


@converts("Scan")
def _scan(node: Node) -> list[Tensor]:
    if node.version < 9:
        raise CompileError("the form with a batch axis, of opset 8, is not supported")
    inputs, scanned = node.inputs, node.integer("num_scan_inputs")
    if not 0 < scanned <= len(inputs):
        raise CompileError(f"num_scan_inputs must be from 1 to {len(inputs)}, not {scanned}")
    first, sequences = inputs[:-scanned], inputs[-scanned:]
    ways = list(zip(sequences, *_ways(node, "input", scanned), strict=True))
    count, *others = [x.shape[x.axis(axis)] for x, axis, _ in ways]
    for other in others:
        count = node.tracer.require_equal(count, other, "sequences have {0} and {1} steps")

    def body(number: Dim, states: Sequence[Tensor]) -> _Outcome:
        items = [
            squeeze(narrow(x, axis, count - 1 - number if backward else number, 1), [axis])
            for x, axis, backward in ways
        ]
        outputs = node.run_subgraph("body", [*states, *items])
        if len(outputs) < len(states):
            raise CompileError(f"the body must give at least its {len(states)} states")
        return 1, outputs[: len(states)], outputs[len(states) :]

    states, stacks = loop(node.tracer, count, 1, first, body)
    for stack, axis, backward in zip(stacks, *_ways(node, "output", len(stacks)), strict=True):
        steps = stack.shape[0]
        ordered = narrow(stack, 0, steps - 1, steps, -1) if backward else stack
        states.append(move_axis(ordered, 0, axis))
    return states


def _ways(node: Node, side: str, count: int) -> tuple[list[int], list[int]]:
    """For each sequence on one side of a Scan, its axis and whether it runs backward."""
    axes, directions = (
        node.integers(f"scan_{side}_{name}", [0] * count) for name in ("axes", "directions")
    )
    if len(axes) != count or len(directions) != count or not set(directions) <= {0, 1}:
        raise CompileError(
            f"each of the {count} scan {side}s needs an axis, and 0 or 1 as direction"
        )
    return axes, directions
