"""A stable sort of integer keys, in explicit loops."""

from __future__ import annotations

import numpy as np

from lissom.compiler.loop.builder import LoopBuilder
from lissom.compiler.loop.scalar import (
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
from lissom.compiler.sym import Dim

_DIGITS = 256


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
        # Each pass of the sort copies from one half of these arrays to the other.
        self._keys = builder.scratch("keys", key_dtype(dtype), 2 * capacity + 1)
        self._positions = builder.scratch("positions", I64, 2 * capacity + 1)
        self._dtype, self._counts = key_dtype(dtype), builder.scratch("counts", I64, _DIGITS)
        self._half = builder.variable("half", 0)
        self.length = builder.variable("length", 0)

    def key(self, rank: Scalar) -> Scalar:
        return self._keys[self._builder.index(self._half.value + rank)]

    def position(self, rank: Scalar) -> Scalar:
        return self._positions[self._builder.index(self._half.value + rank)]

    def append(self, key: Scalar, position: Scalar) -> None:
        self._put(self._half.value + self.length.value, key, position)
        self.length.add(1)

    def insert(self, key: Scalar, position: Scalar) -> None:
        """Replaces the last entry of a sorted list, which stays sorted."""
        builder, first = self._builder, self._half.value
        slot = builder.variable("slot", first + self.length.value - 1)
        moving = builder.variable("moving", first < slot.value)
        with builder.repeat_while(moving.value):
            earlier = builder.index(slot.value - 1)
            moving.set(key < self._keys[earlier])
            with builder.only_if(moving.value):
                self._put(slot.value, self._keys[earlier], self._positions[earlier])
                slot.add(-1)
                moving.set(first < slot.value)
        self._put(slot.value, key, position)

    def sort(self) -> None:
        is_long = self._builder.snapshot("is_long", self.length.value > _DIGITS)
        with self._builder.only_if(is_long):
            self._sort_by_bytes()
        with self._builder.only_if(call(Fn.NOT, is_long)):
            self._sort_by_merging()

    def _sort_by_bytes(self) -> None:
        """A radix sort: one counting sort for each byte of the keys, the lowest first."""
        builder, source, counts = self._builder, self._half.value, self._counts
        length = builder.index(self.length.value)
        sign = 1 << (8 * self._dtype.itemsize - 1) if self._dtype.kind == "i" else 0

        def digit(at: Dim, byte: Dim) -> Dim:
            key = call(Fn.XOR, self._keys[at], -sign)
            shifted = call(Fn.SHIFT_RIGHT, cast(key, I64), index_value(8 * byte))
            return builder.index(shifted & (_DIGITS - 1))

        with builder.loop(self._dtype.itemsize) as byte:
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

    def _sort_by_merging(self) -> None:
        """Merges runs of 1, 2, 4... entries."""
        builder, length, source = self._builder, self.length.value, self._half.value
        run = builder.variable("run", 1)
        with builder.repeat_while(run.value < length):
            start = builder.variable("start", 0)
            with builder.repeat_while(start.value < length):
                middle = call(Fn.MIN, start.value + run.value, length)
                end = call(Fn.MIN, middle + run.value, length)
                target = self._capacity - source + start.value
                self._merge(source + start.value, source + middle, source + end, target)
                start.set(end)
            self._half.set(self._capacity - source)
            run.add(run.value)

    def _merge(self, start: Scalar, middle: Scalar, end: Scalar, target: Scalar) -> None:
        """Nothing branches on the keys. The entry after a finished run is read, but not used."""
        builder = self._builder
        middle, end = builder.snapshot("middle", middle), builder.snapshot("end", end)
        left, right = builder.variable("left", start), builder.variable("right", middle)
        first = builder.snapshot("first", target)
        with builder.loop(builder.index(end - start)) as done:
            a, b = builder.index(left.value), builder.index(right.value)
            right_wins = builder.snapshot(
                "right_wins",
                (middle <= left.value) | ((right.value < end) & (self._keys[b] < self._keys[a])),
            )
            winner = builder.index(where(right_wins, right.value, left.value))
            self._put(first + index_value(done), self._keys[winner], self._positions[winner])
            right.add(right_wins)
            left.add(cast(call(Fn.NOT, right_wins), I64))

    def _put(self, slot: Scalar, key: Scalar, position: Scalar) -> None:
        at = self._builder.index(slot)
        self._keys[at] = key
        self._positions[at] = position
