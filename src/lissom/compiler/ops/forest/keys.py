"""Features as unsigned *keys*, so that every test in a tree is `key & mask > bound`."""

from __future__ import annotations

import enum

import numpy as np

from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import I32, DType, Scalar, cast, equal, literal, where
from lissom.compiler.loop.sorting import sort_key

CATEGORIES = 31


class KeyEncoding(enum.Enum):
    NAN_HIGH = enum.auto()
    """In the order of the numbers, with NaN above infinity."""
    NAN_LOW = enum.auto()
    ONE_HOT = enum.auto()
    """Bit `x` for an integer below `CATEGORIES`, the next bit for NaN, and else no bit."""


def word_dtype(dtype: DType) -> DType:
    """The dtype of the keys, and of the tables, for features of `dtype`."""
    return np.dtype(f"u{dtype.itemsize}")


def ordered_keys(x: Array) -> Array:
    """Keys that are in the order of the floats `x`. That of NaN has no meaning."""
    word = word_dtype(x.dtype)
    middle, magnitude = word.type(1 << (8 * word.itemsize - 1)), np.abs(x).view(word)
    keys: Array = np.where(x < 0, middle - magnitude, middle + magnitude)
    return keys


def infinity_key(dtype: DType) -> int:
    return int(ordered_keys(np.array([np.inf], dtype))[0])


def encode_array(x: Array, encoding: KeyEncoding) -> Array:
    word = word_dtype(x.dtype)
    if encoding is KeyEncoding.ONE_HOT:
        is_category = np.isin(x, np.arange(CATEGORIES))
        keys: Array = is_category.astype(word) << np.where(is_category, x, 0).astype(word)
    else:
        keys = ordered_keys(x)
    keys[np.isnan(x)] = _nan_key(x.dtype, encoding)
    return keys


def encode(x: Scalar, encoding: KeyEncoding) -> Scalar:
    word = word_dtype(x.dtype)
    if encoding is KeyEncoding.ONE_HOT:
        category = cast(where((x > 0) & (x < CATEGORIES), x, 0), I32)
        key = where(equal(cast(category, x.dtype), x), literal(1, word) << cast(category, word), 0)
    else:
        key = cast(sort_key(x, descending=False), word) + (1 << (8 * word.itemsize - 1))
    return where(equal(x, x), key, _nan_key(x.dtype, encoding))


def _nan_key(dtype: DType, encoding: KeyEncoding) -> int:
    return {
        KeyEncoding.NAN_HIGH: infinity_key(dtype) + 1,
        KeyEncoding.NAN_LOW: 0,
        KeyEncoding.ONE_HOT: 1 << CATEGORIES,
    }[encoding]
