"""A stable sort of integer keys, in explicit loops."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.builder import LoopBuilder
from lissom.compiler.loop.scalar import (
    I32,
    I64,
    DType,
    Fn,
    Scalar,
    bitcast,
    call,
    cast,
    index_value,
    literal,
    where,
)
from lissom.compiler.loop.stage import PANEL
from lissom.compiler.sym import Dim

_DIGITS = 256
_SHORT_LIST = 192
"""Up to this length, comparing all pairs in vectors beats a radix sort."""


def sort_key(value: Scalar, *, descending: bool) -> Scalar:
    """An integer that sorts as `value` does. NaN is the largest float, and -0 equals 0."""
    key = value
    if value.dtype.kind == "f":
        integer = key_dtype(value.dtype)
        magnitude = bitcast(call(Fn.ABS, value), integer)
        signed = where(value < 0, -magnitude, magnitude)
        key = where(call(Fn.EQUAL, value, value), signed, literal(np.iinfo(integer).max, integer))
    return call(Fn.NOT, key) if descending else key


def key_dtype(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}") if dtype.kind == "f" else dtype


class SortBuffer:
    """A list of up to `capacity` keys, each with the position that it came from."""

    def __init__(self, builder: LoopBuilder, dtype: DType, capacity: Dim) -> None:
        self._builder, self._capacity = builder, index_value(capacity)
        self._may_be_long, self.dtype = sym.bounds(capacity)[1] > _SHORT_LIST, key_dtype(dtype)
        # Each pass of the sort copies from one half of these arrays to the other.
        self._keys = builder.scratch("keys", self.dtype, 2 * capacity + PANEL)
        self._positions = builder.scratch("positions", I64, 2 * capacity + 1)
        self._half = builder.variable("half", 0)
        self.length = builder.variable("length", 0)

    def position(self, rank: Scalar) -> Scalar:
        return self._positions[self._builder.index(self._half.value + rank)]

    def append(self, key: Scalar, position: Scalar, is_wanted: Scalar | int = 1) -> None:
        """The next entry overwrites an unwanted one, so nothing branches."""
        self._put(self._half.value + self.length.value, key, position)
        self.length.add(is_wanted)

    def sort(self) -> None:
        if not self._may_be_long:
            self._sort_by_ranks()
            return
        with self._builder.only_if(self.length.value > _SHORT_LIST):
            self._sort_by_bytes()
        with self._builder.only_if(self.length.value <= _SHORT_LIST):
            self._sort_by_ranks()

    def _sort_by_bytes(self) -> None:
        """A radix sort: one counting sort for each byte of the keys, the lowest first."""
        builder, source = self._builder, self._half.value
        counts = builder.scratch("counts", I64, _DIGITS)
        length = builder.index(self.length.value)
        sign = 1 << (8 * self.dtype.itemsize - 1) if self.dtype.kind == "i" else 0

        def digit(at: Dim, byte: Dim) -> Dim:
            key = call(Fn.XOR, self._keys[at], -sign)
            shifted = call(Fn.SHIFT_RIGHT, cast(key, I64), index_value(8 * byte))
            return builder.index(shifted & (_DIGITS - 1))

        with builder.loop(self.dtype.itemsize) as byte:
            with builder.loop(_DIGITS) as value:
                counts[value] = literal(0, I64)
            with builder.loop(length) as rank:
                found = digit(builder.index(source + index_value(rank)), byte)
                counts[found] = counts[found] + 1
            start = builder.variable("start", self._capacity - source)
            with builder.loop(_DIGITS) as value:
                count = builder.snapshot("count", counts[value])
                counts[value] = start.value
                start.add(count)
            with builder.loop(length) as rank:
                at = builder.index(source + index_value(rank))
                found = digit(at, byte)
                self._put(counts[found], self._keys[at], self._positions[at])
                counts[found] = counts[found] + 1
            self._half.set(self._capacity - source)

    def _sort_by_ranks(self) -> None:
        """An entry's rank is the number of lesser keys, and of equal ones before it."""
        builder, keys = self._builder, self._keys
        source, length = builder.index(self._half.value), builder.index(self.length.value)
        target, stored = self._capacity - index_value(source), builder.scratch("ranks", I32, PANEL)
        with builder.loop(sym.ceildiv(length, PANEL)) as vector:
            first = vector * PANEL
            lanes = builder.named(sym.minimum(length - first, PANEL))
            own = builder.vector("own", lambda lane: keys[source + first + lane])
            ranks = builder.vector("rank", lambda _lane: literal(0, I32))

            def count(precedes: Callable[[Dim], Scalar]) -> None:
                ranks.set(lambda lane: ranks[lane] + cast(precedes(lane), I32))

            with builder.loop(first) as earlier:
                count(lambda lane: keys[source + earlier] <= own[lane])
            with builder.loop(lanes) as near:
                key, number = keys[source + first + near], cast(index_value(near), I32)
                count(
                    lambda lane: where(
                        number < cast(index_value(lane), I32), key <= own[lane], key < own[lane]
                    )
                )
            with builder.loop(length - first - lanes) as later:
                count(lambda lane: keys[source + first + PANEL + later] < own[lane])
            builder.each_lane(lambda lane: stored.put(lane, ranks[lane]))
            with builder.loop(lanes) as lane:
                at = source + first + lane
                self._put(target + cast(stored[lane], I64), keys[at], self._positions[at])
        self._half.set(target)

    def _put(self, slot: Scalar, key: Scalar, position: Scalar) -> None:
        at = self._builder.index(slot)
        self._keys[at] = key
        self._positions[at] = position
