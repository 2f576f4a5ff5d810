"""A stable sort of integer keys, as part of a routine."""

from __future__ import annotations

import numpy as np

from lissom.compiler.loop.routine import Routine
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


class Ranking:
    """A list of up to `capacity` keys, each with the position that it came from."""

    def __init__(self, routine: Routine, dtype: DType, capacity: Dim) -> None:
        self._routine, self._capacity = routine, index_value(capacity)
        # A merge goes from one half of these to the other.
        self._keys = routine.scratch("keys", key_dtype(dtype), 2 * capacity + 1)
        self._positions = routine.scratch("positions", I64, 2 * capacity + 1)
        self._dtype, self._counts = key_dtype(dtype), routine.scratch("counts", I64, _DIGITS)
        self._half = routine.variable("half", 0)
        self.length = routine.variable("length", 0)

    def key(self, rank: Scalar) -> Scalar:
        return self._keys[self._routine.index(self._half.value + rank)]

    def position(self, rank: Scalar) -> Scalar:
        return self._positions[self._routine.index(self._half.value + rank)]

    def append(self, key: Scalar, position: Scalar) -> None:
        self._put(self._half.value + self.length.value, key, position)
        self.length.add(1)

    def insert(self, key: Scalar, position: Scalar) -> None:
        """Replaces the last entry of a sorted list, which stays sorted."""
        routine, first = self._routine, self._half.value
        slot = routine.variable("slot", first + self.length.value - 1)
        moving = routine.variable("moving", first < slot.value)
        with routine.repeat_while(moving.value):
            earlier = routine.index(slot.value - 1)
            moving.set(key < self._keys[earlier])
            with routine.only_if(moving.value):
                self._put(slot.value, self._keys[earlier], self._positions[earlier])
                slot.add(-1)
                moving.set(first < slot.value)
        self._put(slot.value, key, position)

    def sort(self) -> None:
        is_long = self._routine.keep("is_long", self.length.value > _DIGITS)
        with self._routine.only_if(is_long):
            self._sort_by_bytes()
        with self._routine.only_if(call(Fn.NOT, is_long)):
            self._sort_by_merging()

    def _sort_by_bytes(self) -> None:
        """A counting sort for each byte of the keys, the lowest first."""
        routine, source, counts = self._routine, self._half.value, self._counts
        length = routine.index(self.length.value)
        sign = 1 << (8 * self._dtype.itemsize - 1) if self._dtype.kind == "i" else 0

        def digit(at: Dim, byte: Dim) -> Dim:
            key = call(Fn.XOR, self._keys[at], -sign)
            shifted = call(Fn.SHIFT_RIGHT, cast(key, I64), index_value(8 * byte))
            return routine.index(shifted & (_DIGITS - 1))

        with routine.loop(self._dtype.itemsize) as byte:
            with routine.loop(_DIGITS) as value:
                counts[value] = literal(0, I64)
            with routine.loop(length) as rank:
                found = digit(routine.index(source + index_value(rank)), byte)
                counts[found] = counts[found] + 1
            start = routine.variable("start", self._capacity - source)
            with routine.loop(_DIGITS) as value:
                count = routine.keep("count", counts[value])
                counts[value] = start.value
                start.add(count)
            with routine.loop(length) as rank:
                at = routine.index(source + index_value(rank))
                found = digit(at, byte)
                self._put(counts[found], self._keys[at], self._positions[at])
                counts[found] = counts[found] + 1
            self._half.set(self._capacity - source)

    def _sort_by_merging(self) -> None:
        """Merges runs of 1, 2, 4... entries."""
        routine, length, source = self._routine, self.length.value, self._half.value
        run = routine.variable("run", 1)
        with routine.repeat_while(run.value < length):
            start = routine.variable("start", 0)
            with routine.repeat_while(start.value < length):
                middle = call(Fn.MIN, start.value + run.value, length)
                end = call(Fn.MIN, middle + run.value, length)
                target = self._capacity - source + start.value
                self._merge(source + start.value, source + middle, source + end, target)
                start.set(end)
            self._half.set(self._capacity - source)
            run.add(run.value)

    def _merge(self, start: Scalar, middle: Scalar, end: Scalar, target: Scalar) -> None:
        """Nothing branches on the keys. The entry after a finished run is read, but not used."""
        routine = self._routine
        middle, end = routine.keep("middle", middle), routine.keep("end", end)
        left, right = routine.variable("left", start), routine.variable("right", middle)
        first = routine.keep("first", target)
        with routine.loop(routine.index(end - start)) as done:
            a, b = routine.index(left.value), routine.index(right.value)
            right_wins = routine.keep(
                "right_wins",
                (middle <= left.value) | ((right.value < end) & (self._keys[b] < self._keys[a])),
            )
            winner = routine.index(where(right_wins, right.value, left.value))
            self._put(first + index_value(done), self._keys[winner], self._positions[winner])
            right.add(right_wins)
            left.add(cast(call(Fn.NOT, right_wins), I64))

    def _put(self, slot: Scalar, key: Scalar, position: Scalar) -> None:
        at = self._routine.index(slot)
        self._keys[at] = key
        self._positions[at] = position
