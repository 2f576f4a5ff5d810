"""The one loop that times contestants against each other.

Every contestant takes one turn in each round. A slow period of the machine therefore affects them
all alike, and two times from the same round can be compared as a pair.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
TurnOrder: TypeAlias = Callable[[int], Iterator[Sequence[int]]]
"""Takes the number of contestants, and gives their order in each round."""


def rotated(count: int) -> Iterator[Sequence[int]]:
    """The next contestant goes first in each round."""
    return itertools.cycle([*range(first, count), *range(first)] for first in range(count))


def shuffled(count: int, group_size: int | None = None) -> Iterator[Sequence[int]]:
    """A new, seeded order in each round. Consecutive contestants of one group stay together."""
    rng, size = np.random.default_rng(0), group_size or count
    while True:
        yield [start + n for start in range(0, count, size) for n in rng.permutation(size)]


def take_turns(
    contestants: Sequence[Callable[[], T]],
    rounds: int,
    *,
    seconds: float = 0,
    max_rounds: float = math.inf,
    order: TurnOrder = rotated,
) -> Iterator[list[T]]:
    """Yields each round's measurements, by contestant. A contestant is a function that takes one.

    After `rounds`, it goes on until `seconds` have passed or `max_rounds` are done.
    """
    deadline = time.monotonic() + seconds
    for done, positions in enumerate(order(len(contestants))):
        if done >= rounds and (done >= max_rounds or time.monotonic() >= deadline):
            return
        measured = {position: contestants[position]() for position in positions}
        yield [measured[position] for position in range(len(contestants))]
