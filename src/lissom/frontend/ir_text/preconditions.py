"""Finds nodes that provably violate a precondition that the compiler assumes of its frontends.

A type rule does not check that a slice lies inside its input, since an earlier `require` may ensure
it. So only what is wrong for all sizes is refused, and only in reachable code.
"""

from __future__ import annotations

import math
import string
from collections.abc import Iterator

from lissom.compiler import sym
from lissom.compiler.graph.buffers import BufferOp, Strided, Trim
from lissom.compiler.graph.control import Construct, Fused, Scan, Unpack, Unreachable
from lissom.compiler.graph.ir import Block, Node
from lissom.compiler.graph.op import Op
from lissom.compiler.graph.structure import NameSize, ReadSize, Require
from lissom.compiler.graph.types import IntType, TensorType
from lissom.compiler.loop.narrow import is_float
from lissom.compiler.ops import Broadcast, GatherElements, Insert, Pad, Reshape, Scatter, Slice
from lissom.compiler.passes.fuse.epilogues import find_epilogues
from lissom.compiler.passes.fuse.uses import Uses, is_anchor
from lissom.compiler.sym import MAX_SIZE, Dim


def violated_preconditions(block: Block) -> Iterator[tuple[Node, str]]:
    for node in block.nodes:
        op = node.op
        yield from ((node, problem) for problem in _problems(node))
        if not (isinstance(op, Scan) and op.count == 0):
            for inner in node.blocks:
                yield from violated_preconditions(inner)
        if isinstance(op, Unreachable) or (isinstance(op, Require) and op.condition == 0):
            return


def _less(a: Dim, b: Dim) -> bool:
    return sym.proves_nonnegative(b - a - 1)


def _differ(a: Dim, b: Dim) -> bool:
    return _less(a, b) or _less(b, a)


def _problems(node: Node) -> Iterator[str]:
    for value in node.outputs:
        if isinstance(value.type, TensorType) and any(_less(dim, 0) for dim in value.shape):
            yield f"{value.type} has a negative size"
    match op := node.op:
        case _ if _is_from_buffer_pass(op):
            yield "the stage `buffers` cannot be compiled again: use the text of an earlier one"
        case Insert():
            whole = Slice(op.starts, (1,) * len(op.starts), node.inputs[1].shape)
            yield from _slice_problems(whole, node.output.tensor)
            if any(map(_less, op.shape, node.inputs[0].shape)):
                yield f"{node.inputs[0].type} does not fit in {node.output.type}"
        case Scatter() if op.axis != 0:
            x, indices, _ = node.inputs
            if _less(op.first, 0) or _less(x.shape[0], op.first + indices.shape[0]):
                yield f"{indices.type} does not fit in {x.type} from row {op.first} on"
        case Slice():
            yield from _slice_problems(op, node.inputs[0].tensor)
        case Reshape() if _differ(node.inputs[0].tensor.size, node.output.tensor.size):
            yield f"{node.inputs[0].type} cannot become {node.output.type}"
        case Broadcast():
            pairs = zip(node.inputs[0].shape, op.shape, strict=True)
            if any(_differ(old, 1) and _differ(old, new) for old, new in pairs):
                yield f"{node.inputs[0].type} does not broadcast to {node.output.type}"
        case GatherElements():
            x, indices = node.inputs
            if any(_less(x.shape[n], indices.shape[n]) for n in range(x.rank) if n != op.axis):
                yield f"{indices.type} is longer than {x.type} off axis {op.axis}"
        case Pad() if any(_less(amount, 0) for amount in (*op.before, *op.after)):
            yield "an amount is negative"
        case Pad() if not is_float(node.output.dtype) and not math.isfinite(op.value):
            yield f"{node.output.type} cannot hold {op.value}"
        case ReadSize() if op.position < 0:
            yield "the position is negative"
        case NameSize():
            low, high = sym.bounds(op.value)
            if high < op.symbol.bounds[0] or low > op.symbol.bounds[1]:
                yield f"{op.value} is outside the bounds of {op.symbol}"
        case Require() if not _is_message(op.message, len(op.values)):
            yield "each `{0}`, `{1}`... in the message needs a value, and other braces are doubled"
        case Construct() if op.tag < 0:
            yield "the tag is negative"
        case Unpack() if any(isinstance(result, IntType) for result in op.results):
            yield "a record holds no unboxed integers"
        case Scan():
            yield from _scan_problems(op, node)
        case Fused():
            yield from _kernel_problems(node)


def _is_from_buffer_pass(op: Op) -> bool:
    writes_in_place = isinstance(op, Fused) and (op.into, op.alias) != (None, None)
    return writes_in_place or isinstance(op, BufferOp | Strided | Trim)


def _slice_problems(op: Slice, x: TensorType) -> Iterator[str]:
    spans = zip(op.starts, op.steps, op.shape, x.shape, strict=True)
    for axis, (start, step, size, extent) in enumerate(spans):
        # An empty slice may start anywhere, and an earlier check may allow only an empty one.
        if size == 0 or not (size == extent or _less(0, size)):
            continue
        for index in (start, start + step * (size - 1)):
            if _less(index, 0) or _less(extent - 1, index):
                yield f"index {index} is outside axis {axis} of {x}"


def _is_message(message: str, values: int) -> bool:
    fields = {None, *map(str, range(values))}
    try:
        parts = list(string.Formatter().parse(message))
    except ValueError:
        return False
    return all(field in fields and not spec and not convert for _, field, spec, convert in parts)


def _scan_problems(op: Scan, node: Node) -> Iterator[str]:
    if any(isinstance(state.type, IntType) for state in node.inputs):
        yield "a state cannot be an unboxed integer"
    if op.step in sym.symbols(op.count, *(dim for row in op.rows for dim in row.shape)):
        yield "neither the count nor the rows' types may depend on the step"
    # Kernels drop the guards that these bounds make needless, so here a proof is required.
    low, high = op.step.low, op.step.high
    covered = high is None or high == MAX_SIZE or sym.proves_nonnegative(high - op.count + 1)
    if not covered or (low is not None and low > 0):
        yield f"the bounds of {op.step} must cover 0 to {op.count - 1}"


def _kernel_problems(fused: Node) -> Iterator[str]:
    [block] = fused.blocks
    if block.tail is None or not all(isinstance(x.type, TensorType) for x in block.params):
        yield "a kernel takes tensors, and gives the result of its last node alone"
        return
    anchors = [node for node in block.nodes if is_anchor(node)]
    if anchors and find_epilogues(block, Uses(block))[anchors[-1]][-1] is not block.tail:
        yield f"only pointwise work and reshapes can follow {anchors[-1].op.name} in a kernel"
    for origin in (origin for node in block.nodes for origin in node.origins):
        if origin not in fused.origins:
            yield f"its origins must include {origin!r}, which a node inside it has"
