"""Sorting and top-k."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import BOOL, I64, Fn, call, index_value, literal
from lissom.compiler.loop.sorting import SortBuffer, key_dtype, sort_key
from lissom.compiler.loop.stage import Operand
from lissom.compiler.sym import Dim, Shape

_SHORT_LIST = 48
"""Up to this length, inserting into a sorted list beats merging."""


@dataclass(frozen=True)
class Sort(SequentialOp):
    """The positions of the first `count` elements of each row, in stable order.

    NaN is larger than every number. Unless rows provably have `count` elements, require it first.
    """

    count: Dim
    descending: bool = False

    def infer(self, x: TensorType) -> TensorType:
        self.expect(x.rank > 0 and x.dtype.kind in "iuf", f"cannot sort {x}")
        self.expect(sym.at_least(x.shape[-1], self.count) != 0, f"the rows of {x} are too short")
        return TensorType(I64, (*x.shape[:-1], self.count))

    def evaluate(self, x: Array) -> Array:
        order: Array
        if self.descending:
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(x, kind="stable")
        return order[..., : concrete((self.count,))[0]]

    def write(self, builder: LoopBuilder, result: MutableArray, x: Operand) -> None:
        *rows, length = x.shape
        is_short = sym.at_least(_SHORT_LIST, self.count)
        with builder.tasks(tuple(rows), 2 * length + 100 * self.count) as row:
            entries = SortBuffer(builder, x.dtype, sym.minimum(2 * self.count, length))
            for condition, select in ((is_short, self._insert), (1 - is_short, self._merge)):
                if condition != 0:
                    with builder.only_if(condition):
                        select(builder, entries, x, row)
            with builder.loop(self.count) as rank:
                result[(*row, rank)] = entries.position(index_value(rank))

    def _insert(self, builder: LoopBuilder, entries: SortBuffer, x: Operand, row: Shape) -> None:
        worst = builder.variable("worst", literal(0, key_dtype(x.dtype)))
        with builder.loop(x.shape[-1]) as at:
            key = builder.snapshot("key", sort_key(x[(*row, at)], descending=self.descending))
            has_space = index_value(at) < index_value(self.count)
            with builder.only_if(has_space | (key < worst.value)):
                entries.length.add(has_space)
                entries.insert(key, index_value(at))
                worst.set(entries.key(entries.length.value - 1))

    def _merge(self, builder: LoopBuilder, entries: SortBuffer, x: Operand, row: Shape) -> None:
        """Collects elements that beat the worst one kept, and halves the list when it is full."""
        count, length = index_value(self.count), index_value(x.shape[-1])
        worst = builder.variable("worst", literal(0, key_dtype(x.dtype)))
        is_first = builder.variable("is_first", literal(True, BOOL))
        position = builder.variable("position", 0)
        with builder.repeat_while(position.value < length):
            with builder.repeat_while(
                (position.value < length) & (entries.length.value < count * 2)
            ):
                element = x[(*row, builder.index(position.value))]
                key = builder.snapshot("key", sort_key(element, descending=self.descending))
                with builder.only_if(is_first.value | (key < worst.value)):
                    entries.append(key, position.value)
                position.add(1)
            entries.sort()
            entries.length.set(call(Fn.MIN, entries.length.value, count))
            worst.set(entries.key(entries.length.value - 1))
            is_first.set(literal(False, BOOL))
