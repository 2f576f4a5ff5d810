"""Stores at indices that are data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.routine import Cells, Routine
from lissom.compiler.loop.scalar import BOOL, I64, Check, Fn, call, index_value
from lissom.compiler.loop.stage import Operand
from lissom.compiler.ops.gather import checked_index, checked_indices
from lissom.compiler.ops.reduce import REDUCERS
from lissom.compiler.sym import Dim
from lissom.errors import ExecutionError

_TASK_COLUMNS = 256
_TOO_FEW = "the mask has too few true elements"


@dataclass(frozen=True)
class Scatter(SequentialOp):
    """The inverse of `GatherElements`: a copy of `x` with the `updates` put at the `indices`.

    Updates of one element apply in order, each combined with it by `reducer` or else replacing it.
    """

    axis: int
    reducer: Fn | None = None

    def may_fail(self, *inputs: TensorType) -> bool:
        return True

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        self.expect(
            indices.dtype.kind == "i"
            and 0 <= self.axis < x.rank == indices.rank
            and updates == x.with_shape(indices.shape),
            f"{updates} cannot be put into {x} at {indices}",
        )
        self.expect(
            self.reducer is None or (self.reducer in REDUCERS and x.dtype.kind in "iuf"),
            f"cannot combine {x}",
        )
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        result = x.copy()
        if not result.size:
            return result
        grid: list[Array] = list(np.indices(indices.shape, sparse=True))
        grid[self.axis] = checked_indices(indices, x.shape[self.axis]) % x.shape[self.axis]
        targets = np.ravel_multi_index(np.broadcast_arrays(*grid), x.shape).ravel()
        if self.reducer is None:
            result.ravel()[targets] = updates.ravel()
        else:
            REDUCERS[self.reducer].at(result.ravel(), targets, updates.ravel())
        return result

    def write(
        self, routine: Routine, result: Cells, x: Operand, indices: Operand, updates: Operand
    ) -> None:
        routine.copy(x, result)

        def update(*index: Dim) -> None:
            at = routine.index(checked_index(indices[index], x.shape[self.axis]))
            target = (*index[: self.axis], at, *index[self.axis + 1 :])
            new = updates[index]
            result[target] = call(self.reducer, result[target], new) if self.reducer else new

        # Updates that differ on another axis never meet, so they can be tasks and lanes.
        before, (count, *after) = indices.shape[: self.axis], indices.shape[self.axis :]
        if not after:
            with routine.tasks(before, 2 * count) as outer, routine.loop(count) as step:
                update(*outer, step)
            return
        *middle, width = after
        tasks = (*before, *middle, sym.ceildiv(width, _TASK_COLUMNS))
        cycles = count * sym.minimum(width, _TASK_COLUMNS)
        with routine.tasks(tasks, cycles) as task, routine.loop(count) as step:
            row, start = (*task[: self.axis], step, *task[self.axis : -1]), task[-1] * _TASK_COLUMNS
            columns = sym.minimum(width - start, _TASK_COLUMNS)
            routine.in_vectors(columns, lambda column: update(*row, start + column))


@dataclass(frozen=True)
class Compact(SequentialOp):
    """The positions at which a bool vector is true, of which there are `count`."""

    count: Dim

    def may_fail(self, *inputs: TensorType) -> bool:
        return True

    def infer(self, mask: TensorType) -> TensorType:
        self.expect(mask.dtype == BOOL and mask.rank == 1, f"{mask} is not a bool vector")
        return TensorType(I64, (self.count,))

    def evaluate(self, mask: Array) -> Array:
        found = np.flatnonzero(mask)[: concrete((self.count,))[0]]
        if len(found) != self.count:
            raise ExecutionError(_TOO_FEW)
        return found

    def write(self, routine: Routine, result: Cells, mask: Operand) -> None:
        count, length = index_value(self.count), index_value(mask.shape[0])
        with routine.tasks((), 2 * mask.shape[0]):
            found, position = routine.variable("found", 0), routine.variable("position", 0)
            with routine.repeat_while(found.value < count):
                at = routine.index(Check(I64, position.value < length, position.value, _TOO_FEW))
                # The next true position overwrites a false one, so nothing branches on the mask.
                result[routine.index(found.value)] = position.value
                found.add(mask[at,])
                position.add(1)
