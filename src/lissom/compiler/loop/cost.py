"""Rough amounts of work, for deciding whether threads pay and for reporting."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.attention import AttentionDefinition
from lissom.compiler.loop.scalar import Buffer, Fn, Scalar
from lissom.compiler.loop.schedule import Nest, Schedule
from lissom.compiler.loop.stage import Definition, Stage
from lissom.compiler.loop.statements import LoopKind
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
        for node in _computed(value)
    )


def _computed(value: Scalar) -> set[Scalar]:
    """The nodes but for constants, among them the floats whose bits a kernel is given."""
    nodes: set[Scalar] = set()
    for node in scalar.walk(value):
        match node:
            case scalar.Call(fn=Fn.BITCAST, args=[bits]) if isinstance(
                _before_cast(bits), scalar.Index
            ):
                nodes -= {bits, _before_cast(bits)}
            case scalar.Literal():
                pass
            case _:
                nodes.add(node)
    return nodes


def _before_cast(node: Scalar) -> Scalar:
    return node.args[0] if isinstance(node, scalar.Call) and node.fn is Fn.CAST else node


def points(stage: Stage) -> Dim:
    return sym.product(axis.extent for axis in stage.all_axes)


def operations(definition: Definition) -> Dim:
    """Arithmetic operations, with a multiply-add as two and any other function as one."""
    if isinstance(definition, AttentionDefinition):
        x = definition.problem
        return sym.product((*x.batch, x.rows, x.length, 2 * (x.depth + x.width)))
    usual = (stage for stage in definition.stages if not stage.is_rare)
    return sym.total(points(stage) * _operations_at_a_point(stage) for stage in usual)


def _operations_at_a_point(stage: Stage) -> int:
    return 2 * stage.term.products if stage.term else _arithmetic(stage.value) + bool(stage.reduced)


def _arithmetic(value: Scalar) -> int:
    """The number of operations, without those that compute an index from data."""
    nodes = _computed(value)
    for lookup in [node for node in nodes if isinstance(node, scalar.Bind)]:
        nodes -= set(scalar.walk(lookup.value))
    return sum(isinstance(node, scalar.Call) for node in nodes)


def cycles(schedule: Schedule, root: Nest) -> Dim:
    """One core's time for `root` and the stages computed inside it."""
    result: Dim = 0
    for nest in (x for x in schedule.nests.values() if schedule.root_of(x) is root):
        lanes = max((int(nest.limit(x)) for x in nest.loops_of(LoopKind.VECTOR)), default=1)
        work = points(nest.stage) * (instructions(nest.stage.value) + 1)
        result += _quotient(work, lanes * _INSTRUCTIONS_PER_CYCLE) + _streaming(nest.stage)
        result += _gathering(nest.stage)
    return result


def _quotient(work: Dim, divisor: int) -> Dim:
    """Not simplified: the proofs for a product of many sizes take longer than the whole kernel."""
    if isinstance(work, int):
        return work // divisor
    return sym.Apply(sym.Operator.FLOORDIV, (work, divisor))


def _streaming(stage: Stage) -> Dim:
    """The cycles to read a product's weights, which dominate when it has few rows."""
    if stage.term is None:
        return 0
    columns = stage.axes[-1]
    weights = sym.product(axis.extent for axis in (columns, *stage.reduced)) * stage.term.products
    return sym.floordiv(weights, _WEIGHTS_PER_CYCLE)


def _gathering(stage: Stage) -> Dim:
    """A lookup whose index changes along the last axis takes a cycle for each lane."""
    last = {axis.symbol for axis in stage.axes[-1:]}
    lookups = (node for node in scalar.walk(stage.value) if isinstance(node, scalar.Bind))
    return points(stage) if any(last & scalar.symbols(x.value) for x in lookups) else 0


def _places_read(stage: Stage, load: scalar.Load) -> Dim:
    axes, used = stage.all_axes, sym.symbols(*load.index)
    if used & scalar.data_indices(stage.value):
        return points(stage)
    return sym.product(axis.extent for axis in axes if axis.symbol in used)


def bytes_moved(definition: Definition) -> Dim:
    """A lower bound on memory traffic: the result, and once each input element that is read."""
    reads: dict[Buffer, Dim] = dict.fromkeys(definition.inputs, 0)
    for stage in definition.stages:
        for load in scalar.loads(stage.value):
            if load.buffer in reads:
                reads[load.buffer] += _places_read(stage, load)
    buffers = (*definition.inputs, definition.output)
    touched = definition.touched or [buffer.shape[0] for buffer in buffers]
    more = sym.total(x.dtype.itemsize * x.shape[0] for x in definition.more_outputs)
    return more + sym.total(
        x.dtype.itemsize * (sym.minimum(size, reads[x]) if reads.get(x, 0) != 0 else size)
        for x, size in zip(buffers, touched, strict=True)
    )
