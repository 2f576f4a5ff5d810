"""Chooses the algorithm for a forest: sweeps where its trees are small, and else only walks."""

from __future__ import annotations

import functools

from lissom.compiler import sym
from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant
from lissom.compiler.ops import Forest
from lissom.compiler.ops.forest import sweeps
from lissom.compiler.ops.forest.layout import PAIR
from lissom.compiler.ops.forest.walks import CYCLES_PER_STEP

_CYCLES_PER_MOVE = 3
"""For one vector of rows."""
_CYCLES_PER_KEY = 1
_MIN_LANES = 8
"""With fewer, the rows of a sweep do not fit in the registers."""


def forest_rules(machine: Machine) -> tuple[Rule, ...]:
    return ((Forest, functools.partial(_with_sweeps, machine)),)


def _with_sweeps(
    machine: Machine, builder: Builder, op: Forest, x: Value, *tables: Value
) -> Value | None:
    data = [table.op.data for table in tables if isinstance(table.op, Constant)]
    if len(tables) != 3 or len(data) != 3 or sym.bounds(x.shape[0])[1] < sweeps.ROWS:
        return None
    if machine.lanes(x.dtype) < _MIN_LANES:
        return None
    nodes, trees, layout = data[0].read(), data[1].read(), op.layout
    cycles = CYCLES_PER_STEP * (layout.steps + len(trees)) - _CYCLES_PER_KEY * layout.columns
    max_moves = (cycles - layout.targets) * machine.lanes(x.dtype) // _CYCLES_PER_MOVE
    if len(nodes) // PAIR > max_moves:
        return None
    swept = sweeps.sweep_tables(layout, nodes, trees, x.dtype, max_moves)
    return builder.emit(op, x, *tables, *map(builder.constant, swept)) if swept else None
