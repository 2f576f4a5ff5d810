"""Computes at compile time what depends on constants alone."""

from __future__ import annotations

import numpy as np

from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.interpreter import evaluate
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.op import PureOp, symbols_in
from lissom.compiler.graph.structure import SMALL_BYTES, Constant, Data
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.stage import PANEL
from lissom.compiler.ops import PackPanels
from lissom.errors import ExecutionError

_MAX_DEFERRED_DEPTH = 8


def _fold(builder: Builder, op: PureOp, *inputs: Value) -> Value | None:
    sources = [value.op.data for value in inputs if isinstance(value.op, Constant)]
    if len(sources) != len(inputs) or symbols_in(op):
        return None
    types = [source.type for source in sources]

    def compute() -> Array:
        return evaluate(op, [source.read() for source in sources])

    depth = 1 + max((source.depth for source in sources), default=0)
    result = Data(op.infer(*types), compute, (op, *sources), depth)
    # What is much larger than its inputs, such as a broadcast, is cheaper to compute than to read.
    growth = PANEL if isinstance(op, PackPanels) else 2
    if result.nbytes > max(SMALL_BYTES, growth * sum(source.nbytes for source in sources)):
        return None
    if result.nbytes <= SMALL_BYTES or result.depth > _MAX_DEFERRED_DEPTH or op.may_fail(*types):
        try:
            result = Data.of(np.array(compute(), order="C"))
        except ExecutionError:
            return None  # Only an error if this node runs.
    return builder.emit(Constant(result))


FOLD: tuple[Rule, ...] = ((PureOp, _fold),)
