"""What a back end offers the tuner: a space of schedules, each made by named decisions (genes)."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from lissom.compiler.loop.schedule import Schedule

Gene: TypeAlias = int | float | str | bool
Genes: TypeAlias = Mapping[str, Gene]
T = TypeVar("T", bound=Gene)


@dataclass(frozen=True)
class Candidate:
    schedule: Schedule
    genes: Genes | None = None
    """The decisions that gave it, unless its trace was changed afterwards."""


@dataclass(frozen=True)
class Description:
    features: tuple[float, ...]
    cycles: float
    """A rough estimate, which the tuner's cost model learns to correct."""


class SearchSpace(ABC):
    """The schedules of one kernel. A method gives None if its random draw was not legal."""

    start: Candidate

    @abstractmethod
    def build(self, chooser: Chooser) -> Candidate | None:
        """The schedule that results from `chooser`'s decisions."""

    @abstractmethod
    def mutate(self, parent: Candidate, rng: random.Random) -> Candidate | None: ...

    @abstractmethod
    def describe(self, schedule: Schedule) -> Description: ...

    def sample(self, rng: random.Random) -> Candidate | None:
        return self.build(Chooser(rng, {}))

    def cross(self, a: Candidate, b: Candidate, rng: random.Random) -> Candidate | None:
        if not (a.genes and b.genes):
            return self.mutate(a, rng)
        taken = {name: gene for name, gene in b.genes.items() if rng.random() < 0.5}
        return self.build(Chooser(rng, {**a.genes, **taken}))


class Chooser:
    """Repeats the `inherited` decisions that are still valid, and draws the others at random."""

    def __init__(self, rng: random.Random, inherited: Genes, changed: Sequence[str] = ()) -> None:
        self._rng, self._inherited, self._changed = rng, inherited, changed
        self.genes: dict[str, Gene] = {}

    def choose(self, name: str, options: Sequence[T]) -> T:
        """An option that is listed twice is twice as likely. A mutated number stays nearby."""
        distinct = list(dict.fromkeys(options))
        if len(distinct) == 1:
            return distinct[0]
        old = self._inherited.get(name)
        at = next((n for n, option in enumerate(distinct) if option == old), None)
        if at is None:
            chosen = self._rng.choice(options)
        elif name not in self._changed:
            chosen = distinct[at]
        else:
            reach = len(distinct) if isinstance(old, str) else self._rng.choice([1, 2, 4, 16])
            near = [x for n, x in enumerate(distinct) if 0 < abs(n - at) <= reach]
            chosen = self._rng.choice(near)
        self.genes[name] = chosen
        return chosen

    def flip(self, name: str) -> bool:
        return self.choose(name, (False, True))

    def order(self, name: str, items: Sequence[str]) -> list[str]:
        left, result = list(items), list[str]()
        while left:
            result.append(self.choose(f"{name}{len(result)}", left))
            left.remove(result[-1])
        return result
