"""The interpreter's random keys, which are those of native/vm/random_streams.cpp."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Hashable

INCREMENT = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
"""SplitMix64 scrambles multiples of `INCREMENT`. A round is `(x ^ x >> shift) * factor`."""


class RandomStreams:
    def __init__(self, seed: int | None = None) -> None:
        self._seed = secrets.randbits(64) if seed is None else ~seed
        self._draws: Counter[Hashable] = Counter()

    def next(self, owner: Hashable, seed: int | None) -> int:
        """The next key, from the `owner`'s own stream if it has a seed, else the shared one."""
        if seed is None:
            owner, seed = None, self._seed
        self._draws[owner] += 1
        return _scramble(_scramble(seed) + self._draws[owner] * INCREMENT)


def _scramble(bits: int) -> int:
    bits %= 2**64
    for shift, factor in ROUNDS:
        bits = (bits ^ bits >> shift) * factor % 2**64
    return bits
