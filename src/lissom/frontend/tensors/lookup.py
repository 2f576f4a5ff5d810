"""Looks the elements of a tensor up among constant keys, each in constant time."""

from __future__ import annotations

import itertools
from typing import TypeVar

import numpy as np

from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import F64, I32, I64
from lissom.frontend.tensors.arithmetic import equal, is_nan, maximum, minimum, where
from lissom.frontend.tensors.casts import reinterpret
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import take
from lissom.frontend.tensors.tensor import Tensor, constant

_Words = TypeVar("_Words", Tensor, Array)

_U64 = np.dtype(np.uint64)
_NAN_BITS = -1
_FACTORS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9)
_MAX_EVICTIONS = 200


def table_lookup(keys: Array, values: Array, default: float, x: Tensor) -> Tensor:
    """For each element of `x`, the value of the last key that equals it, or else `default`.

    Both zeros are one key, and so are all NaNs. The result has the dtype of `values`.
    """
    tracer = x.tracer
    distinct, from_end = np.unique(_key_numbers(keys)[::-1], return_index=True)
    table = np.full(distinct.size + 1, default, values.dtype)
    table[:-1] = values[::-1][from_end]
    if not distinct.size:
        return full(x.shape, constant(tracer, table.reshape(())))
    numbers, low, high = _numbers(x), int(distinct[0]), int(distinct[-1])
    if high - low > 4 * distinct.size + 256 or max(-low, high) > 2**62:
        return take(constant(tracer, table), _hashed_positions(distinct, numbers), 0)
    dense = np.full(high - low + 3, default, values.dtype)
    dense[distinct - (low - 1)] = table[:-1]
    inside = minimum(maximum(numbers, low - 1), high + 1)
    return take(constant(tracer, dense), inside - (low - 1), 0)


def _key_numbers(keys: Array) -> Array:
    if keys.dtype.kind != "f":
        return keys.astype(I64)
    return np.where(np.isnan(keys), _NAN_BITS, np.where(keys == 0, 0, keys).astype(F64).view(I64))


def _numbers(x: Tensor) -> Tensor:
    """Equal where the elements are. It agrees with `_key_numbers`."""
    if x.dtype.kind != "f":
        return x.astype(I64)
    return where(is_nan(x), _NAN_BITS, where(equal(x, 0), 0, reinterpret(x.astype(F64), I64)))


def _hashed_positions(keys: Array, x: Tensor) -> Tensor:
    """Positions among the distinct `keys`, or else their count. Each key has two possible slots."""
    seed, bits = 0, (keys.size + keys.size // 4).bit_length()
    while (slots := _cuckoo_table(keys, seed, bits)) is None:
        seed += 1
        bits += seed % 4 == 0
    stored, positions = constant(x.tracer, keys[slots]), constant(x.tracer, slots, I32)
    first, second = (h.astype(I64) for h in _hashes(x.astype(_U64), seed, bits))
    slot = where(equal(take(stored, first, 0), x), first, second)
    return where(equal(take(stored, slot, 0), x), take(positions, slot, 0), keys.size)


def _hashes(words: _Words, seed: int, bits: int) -> tuple[_Words, _Words]:
    """One in each half of a table of `2 << bits` slots."""

    def word(number: int) -> _Words:
        if isinstance(words, Tensor):
            return constant(words.tracer, number, _U64)
        return np.array(number, _U64)

    for factor in _FACTORS:
        words = (words ^ (words >> word(32))) * word(factor + 2 * seed)
    words = words ^ (words >> word(32))
    return words >> word(64 - bits), (words & word((1 << bits) - 1)) + word(1 << bits)


def _cuckoo_table(keys: Array, seed: int, bits: int) -> Array | None:
    """The position of each slot's key, if all keys find a slot. An empty slot has any position."""
    table, homeless = np.full(2 << bits, -1), np.arange(keys.size)
    halves = [h.astype(I64) for h in _hashes(keys.astype(_U64), seed, bits)]
    for places in itertools.islice(itertools.cycle(halves), _MAX_EVICTIONS):
        slots = places[homeless]
        evicted = table[np.unique(slots)]
        table[slots] = homeless
        homeless = np.append(homeless[table[slots] != homeless], evicted[evicted >= 0])
        if not homeless.size:
            return np.where(table < 0, 0, table)
    return None
