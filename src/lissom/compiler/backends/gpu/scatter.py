"""A scatter on a GPU, so that a cache of fixed capacity need not visit the host at each step.

Updates that differ off the scatter's axis never collide. So each work-item takes one such column,
and applies its updates in order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.backends.gpu.context import typical
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType
from lissom.compiler.kernels.source import KernelSource
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.stage import Operand
from lissom.compiler.ops import Scatter
from lissom.compiler.ops.gather import checked_index
from lissom.compiler.ops.scatter import is_alias
from lissom.compiler.sym import Shape

_ITEMS = 64
"""In a work-group. With fewer columns than that, the host's loop is the better one."""
_MAX_ROWS_PER_COLUMN = 16
"""Likewise where few items would each apply very many updates."""


def with_parallel_scatter(source: KernelSource) -> KernelSource:
    """`source` itself, unless it ends in a scatter that replaces elements and has many columns."""
    *others, last = source.steps
    if not isinstance(last.op, Scatter) or last.op.reducer is not None:
        return source
    indices = source.block().nodes[-1].inputs[1]
    columns = typical(sym.product(_columns(last.op, indices.shape)))
    if columns < max(_ITEMS, typical(indices.shape[last.op.axis]) // _MAX_ROWS_PER_COLUMN):
        return source
    parallel = dataclasses.replace(last, op=_ParallelScatter(last.op))
    return dataclasses.replace(source, steps=(*others, parallel))


def _columns(op: Scatter, shape: Shape) -> Shape:
    return (*shape[: op.axis], *shape[op.axis + 1 :])


@dataclass(frozen=True)
class _ParallelScatter(SequentialOp):
    op: Scatter

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.op.infer(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        return self.op.evaluate(*inputs)

    def write(
        self,
        builder: LoopBuilder,
        result: MutableArray,
        x: Operand,
        indices: Operand,
        updates: Operand,
    ) -> None:
        axis = self.op.axis
        if not is_alias(x, result):
            with _item_for_each(builder, x.shape) as index:
                result[index] = x[index]
        with (
            _item_for_each(builder, _columns(self.op, indices.shape)) as column,
            builder.loop(indices.shape[axis]) as step,
        ):
            index = (*column[:axis], step, *column[axis:])
            checked = checked_index(indices[index], x.shape[axis])
            row = builder.index(checked)
            with builder.only_if(checked.condition):  # A failure does not stop an item.
                result[self.op.target(index, row)] = updates[index]


@contextmanager
def _item_for_each(builder: LoopBuilder, shape: Shape) -> Iterator[Shape]:
    """A step of the kernel, with a work-item for each index of `shape`."""
    count, item = sym.product(shape), sym.index_symbol("item", _ITEMS)
    with builder.tasks((sym.ceildiv(count, _ITEMS),), _ITEMS) as (group,):
        position = group * _ITEMS + item
        with builder.only_if(sym.at_least(count - 1, position)):
            yield sym.unflatten(position, shape)
    builder.steps[-1] = dataclasses.replace(builder.steps[-1], item=item)
