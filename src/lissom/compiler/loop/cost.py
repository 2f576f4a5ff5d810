"""Rough amounts of work, for deciding whether threads pay and for reporting."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.scalar import Buffer, Fn, Scalar
from lissom.compiler.loop.schedule import LoopKind, Nest, Schedule
from lissom.compiler.loop.stage import Definition, Stage
from lissom.compiler.sym import Dim

_INSTRUCTIONS = {
    Fn.DIV: 8,
    Fn.SQRT: 8,
    Fn.EXP: 14,
    Fn.TANH: 20,
    Fn.SIGMOID: 20,
    Fn.ERF: 20,
    Fn.LOG: 25,
    Fn.SIN: 40,
    Fn.COS: 40,
    Fn.POW: 100,
}
_INSTRUCTIONS_PER_CYCLE = 3
_WEIGHTS_PER_CYCLE = 8


def instructions(value: Scalar) -> int:
    """About how many instructions one element, or one vector of them, takes."""
    return sum(
        _INSTRUCTIONS.get(node.fn, 1) if isinstance(node, scalar.Call) else 1
        for node in scalar.walk(value)
        if not isinstance(node, scalar.Literal)
    )


def points(stage: Stage) -> Dim:
    return stage.when * sym.product(axis.extent for axis in (*stage.axes, *stage.reduced))


def operations(definition: Definition) -> Dim:
    """Arithmetic operations, with a multiply-add as two and any other function as one."""
    return sym.total(points(stage) * _operations_at_a_point(stage) for stage in definition.stages)


def _operations_at_a_point(stage: Stage) -> int:
    return 2 * stage.term.products if stage.term else _arithmetic(stage.value) + bool(stage.reduced)


def _arithmetic(value: Scalar) -> int:
    """Working out an index that comes from data does not count."""
    nodes = set(scalar.walk(value))
    for lookup in [node for node in nodes if isinstance(node, scalar.Bind)]:
        nodes -= set(scalar.walk(lookup.value))
    return sum(isinstance(node, scalar.Call) for node in nodes)


def cycles(schedule: Schedule, root: Nest) -> Dim:
    """One core's time for `root` and the stages computed inside it."""
    name = root.stage.name
    inside = [
        nest
        for nest in schedule.nests.values()
        if root.loops and schedule.runs_inside(nest.stage.name, name, root.loops[0])
    ]
    result: Dim = 0
    for nest in (root, *inside):
        lanes = max(
            [1, *(int(nest.limit(x)) for x in nest.loops if nest.kind(x) is LoopKind.VECTOR)]
        )
        work = points(nest.stage) * (instructions(nest.stage.value) + 1)
        result += sym.floordiv(work, lanes * _INSTRUCTIONS_PER_CYCLE) + _streaming(nest.stage)
    return result


def _streaming(stage: Stage) -> Dim:
    """With few rows, a product of narrow types waits for its weights longer than it multiplies."""
    if stage.term is None:
        return 0
    columns = stage.axes[-1]
    weights = sym.product(axis.extent for axis in (columns, *stage.reduced)) * stage.term.products
    return sym.floordiv(weights, _WEIGHTS_PER_CYCLE)


def _places_read(stage: Stage, load: scalar.Load) -> Dim:
    axes, used = (*stage.axes, *stage.reduced), sym.symbols(*load.index)
    if any(isinstance(x, scalar.Bind) and x.symbol in used for x in scalar.walk(stage.value)):
        return points(stage)
    return stage.when * sym.product(axis.extent for axis in axes if axis.symbol in used)


def bytes_moved(definition: Definition) -> Dim:
    """The least traffic: the result, and each input once, or as much of it as is looked up."""
    reads: dict[Buffer, Dim] = dict.fromkeys(definition.inputs, 0)
    for stage in definition.stages:
        for load in scalar.loads(stage.value):
            if load.buffer in reads:
                reads[load.buffer] += _places_read(stage, load)
    return sym.total(
        buffer.dtype.itemsize
        * (
            sym.minimum(*buffer.shape, reads[buffer])
            if reads.get(buffer, 0) != 0
            else buffer.shape[0]
        )
        for buffer in (*definition.inputs, definition.output)
    )
