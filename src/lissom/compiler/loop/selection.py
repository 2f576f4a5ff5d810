"""Finds the few least keys of a row in explicit loops, without sorting the others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.builder import LoopBuilder, MutableArray, Variable, VectorVariable
from lissom.compiler.loop.scalar import (
    F32,
    I32,
    I64,
    DType,
    Fn,
    Scalar,
    bitcast,
    call,
    cast,
    equal,
    identity,
    index_value,
    literal,
    where,
)
from lissom.compiler.loop.sorting import SortBuffer
from lissom.compiler.loop.stage import PANEL
from lissom.compiler.sym import Dim

Keys: TypeAlias = Callable[[Dim], Scalar]
"""The key at each position."""
_Store: TypeAlias = Callable[[Dim, Scalar], None]

MAX_LENGTH = 2**31 - 1
"""Vectors count positions in int32."""
_MIN_FOLDED_LENGTH = 3 * PANEL
_DEPTH_DOUBLINGS = 5
_USUAL_HITS = 2
_F32 = np.finfo(np.float32)


@dataclass(frozen=True)
class FoldedRow:
    """A row as a `[depth, columns]` matrix and a short tail. With no columns, it is all tail.

    If `count` columns have a minimum within some bound, then so have the row's `count` least keys.
    Only the columns within that bound need a second look.
    """

    length: Dim
    count: Dim
    depth: Dim
    columns: Dim
    max_candidates: Dim

    @classmethod
    def of(cls, length: Dim, count: Dim) -> FoldedRow:
        # About sqrt(length / count) / 2 balances the search for a bound against the second look.
        steps = (2**n * sym.at_least(length, PANEL * 4**n * count) for n in range(_DEPTH_DOUBLINGS))
        depth = 1 + sym.total(steps)
        pays = sym.at_least(length, _MIN_FOLDED_LENGTH) * sym.at_least(2 * length, 3 * count)
        pays *= sym.at_least(MAX_LENGTH, length)
        candidates = sym.minimum((_with_slack(count) + 1) * depth + count, length)
        columns = pays * sym.floordiv(length, depth)
        return cls(length, count, depth, columns, sym.select(pays, candidates, length))

    def store_minima(
        self, builder: LoopBuilder, keys: Keys, start: Dim, stop: Dim, store: _Store
    ) -> None:
        """Calls `store` in vector loops, for the columns from `start` to `stop`: 16 or more."""
        depth, columns = builder.named(self.depth), builder.named(self.columns)

        with builder.loop(sym.ceildiv(stop - start, PANEL)) as vector:
            # The last vector overlaps the one before it.
            first = builder.named(sym.minimum(start + vector * PANEL, stop - PANEL))
            least = builder.vector("least", lambda lane: keys(first + lane))
            with builder.loop(depth - 1) as done:
                at = first + (done + 1) * columns
                least.set(lambda lane: call(Fn.MIN, least[lane], keys(at + lane)))
            builder.each_lane(lambda lane: store(first + lane, least[lane]))

    def collect(
        self,
        builder: LoopBuilder,
        keys: Keys,
        entries: SortBuffer,
        fill: Callable[[MutableArray, Dim], None],
    ) -> None:
        """Appends the `count` least keys, and a few more, in the order of their positions.

        `fill` stores the minima of that many columns.
        """
        bound = builder.variable("bound", identity(Fn.MIN, entries.dtype))
        wants_ties = entries.length.value < index_value(self.count)
        depth, columns = builder.named(self.depth), builder.named(self.columns)

        def admit(at: Dim) -> None:
            key = builder.snapshot("key", keys(at))
            entries.append(key, index_value(at), _is_within(key, bound.value, wants_ties))

        if columns != 0:
            with builder.only_if(sym.at_least(columns, 1)):
                minima = builder.scratch("minima", entries.dtype, self.columns + PANEL)
                fill(minima, columns)
                bound.set(_bisect(builder, minima, columns, self.count))
                self._scan(builder, minima, bound.value, wants_ties, admit)
        with builder.loop(self.length - depth * columns) as offset:
            admit(depth * columns + offset)

    def _scan(
        self,
        builder: LoopBuilder,
        minima: MutableArray,
        bound: Scalar,
        wants_ties: Scalar,
        admit: Callable[[Dim], None],
    ) -> None:
        """Visits the columns within `bound`. If many are tied, they drop out once enough are in."""
        columns = builder.named(self.columns)
        hits, start = builder.scratch("hits", I32, self.columns + 1), builder.variable("start", 0)
        is_unfinished = start.value < builder.snapshot("end", index_value(columns * self.depth))
        with builder.repeat_while(is_unfinished):
            found = _find(
                builder, lambda at: _is_within(minima[at], bound, wants_ties), columns, hits
            )
            are_few = found <= index_value(_with_slack(self.count))
            with builder.repeat_while(is_unfinished & (are_few | wants_ties)):
                with builder.loop(builder.index(found)) as number:
                    admit(builder.index(start.value + cast(hits[number], I64)))
                start.add(index_value(columns))


def _with_slack(count: Dim) -> Dim:
    """A bound that admits this many columns is not worth tightening."""
    return count + sym.floordiv(count, 8) + 1


def _is_within(key: Scalar, bound: Scalar, with_ties: Scalar) -> Scalar:
    return (key < bound) | (equal(key, bound) & with_ties)


def _find(
    builder: LoopBuilder, holds: Callable[[Dim], Scalar], length: Dim, places: MutableArray
) -> Scalar:
    """Lists the places where a rare condition `holds`, which is read in whole vectors."""
    found = builder.variable("found", 0)
    with builder.loop(sym.ceildiv(length, PANEL)) as vector:
        first = cast(index_value(vector * PANEL), I32)

        def bit(lane: Dim) -> Scalar:
            number = cast(index_value(lane), I32)
            is_inside = first + number < cast(index_value(length), I32)
            return where(holds(vector * PANEL + lane) & is_inside, literal(1, I32) << number, 0)

        bits = builder.variable("bits", builder.reduce_lanes(Fn.OR, bit))

        def take_lowest() -> None:
            lowest = cast(bits.value & -bits.value, F32)
            exponent = (bitcast(lowest, I32) >> _F32.nmant) - (_F32.maxexp - 1)
            places[builder.index(found.value)] = first + exponent
            found.add(bits.value > 0)
            bits.set(bits.value & (bits.value - 1))

        # Most vectors have so few that no branch is mispredicted.
        for _ in range(_USUAL_HITS):
            take_lowest()
        with builder.repeat_while(bits.value > 0):
            take_lowest()
    return found.value


def _bracket(
    builder: LoopBuilder, keys: MutableArray, length: Dim, count: Dim
) -> tuple[Variable, Variable]:
    """The least key, and a bound that at least `count` of them are within."""

    def lane_minima(start: Dim, vectors: Dim) -> VectorVariable:
        least = builder.vector("lows", lambda lane: keys[start + lane])
        with builder.loop(vectors - 1) as done:
            first = start + (done + 1) * PANEL
            least.set(lambda lane: call(Fn.MIN, least[lane], keys[first + lane]))
        return least

    low = builder.variable("low", lane_minima(0, sym.ceildiv(length, PANEL)).reduced(Fn.MIN))
    high = builder.variable("high", low.value)
    # Each lane of each part has a key that is within the bound. One key needs no such proof.
    parts = builder.named(sym.ceildiv(count, PANEL))
    vectors = builder.named(sym.floordiv(length, parts * PANEL))
    with builder.loop(parts * sym.at_least(count, 2)) as part:
        greatest = lane_minima(part * vectors * PANEL, vectors).reduced(Fn.MAX)
        high.set(call(Fn.MAX, high.value, greatest))
    return low, high


def _bisect(builder: LoopBuilder, keys: MutableArray, length: Dim, count: Dim) -> Scalar:
    """A bound that `count` of the keys are within, and few more unless they equal it."""
    builder.each_lane(lambda lane: keys.put(length + lane, identity(Fn.MIN, keys.buffer.dtype)))
    low, high = _bracket(builder, keys, length, count)
    within = builder.variable("within", length)
    are_many = index_value(_with_slack(count)) < within.value
    with builder.repeat_while((low.value < high.value) & are_many):
        # The mean, rounded down, without an overflow.
        mean = (low.value & high.value) + (call(Fn.XOR, low.value, high.value) >> 1)
        middle = builder.snapshot("middle", mean)
        counts = builder.vector("counts", lambda _lane: literal(0, I32))
        with builder.loop(sym.ceildiv(length, PANEL)) as vector:
            first = vector * PANEL
            counts.set(lambda lane: counts[lane] + cast(keys[first + lane] <= middle, I32))
        found = builder.snapshot("found", cast(counts.reduced(Fn.ADD), I64))
        is_enough = index_value(count) <= found
        low.set(where(is_enough, low.value, middle + 1))
        high.set(where(is_enough, middle, high.value))
        within.set(where(is_enough, found, within.value))
    return high.value


def least_in_lanes(
    builder: LoopBuilder, keys: Callable[[Dim, Dim], Scalar], dtype: DType, length: Dim, count: int
) -> MutableArray:
    """`[count, lanes]`: the positions of the least `keys(lane, position)`, for a row in each lane.

    Each key is inserted into a sorted list in registers, with no branch.
    """
    greatest = identity(Fn.MIN, dtype)
    kept = [builder.vector("kept", lambda _lane: greatest) for _ in range(count)]
    places = [builder.vector("places", lambda _lane: literal(0, I32)) for _ in range(count)]
    with builder.loop(length) as done:
        # From the last to the first, so that a key goes before those that equal it.
        at = length - 1 - done
        new = builder.vector("new", lambda lane: keys(lane, at))

        def insert(lane: Dim) -> None:
            for rank in reversed(range(count)):
                key, place = new[lane], cast(index_value(at), I32)
                if rank:
                    earlier = kept[rank - 1][lane]
                    place = where(key <= earlier, places[rank - 1][lane], place)
                    key = call(Fn.MAX, key, earlier)
                places[rank][lane] = where(new[lane] <= kept[rank][lane], place, places[rank][lane])
                kept[rank][lane] = call(Fn.MIN, key, kept[rank][lane])

        builder.each_lane(insert)
    result = builder.scratch("ranked", I32, count, PANEL)

    def store(lane: Dim) -> None:
        for rank in range(count):
            result[rank, lane] = places[rank][lane]

    builder.each_lane(store)
    return result
