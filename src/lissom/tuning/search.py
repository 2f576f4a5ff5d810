"""Evolves schedules under the cost model, and proposes the most promising for trials."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import TypeAlias

from lissom.compiler.backends.search import Candidate, Description, SearchSpace
from lissom.tuning.cost_model import CostModel

_Population: TypeAlias = dict[Description, Candidate]
"""Schedules with the same description count as duplicates."""

_PARENTS = 6
_GENERATIONS = 3
_BREADTH = 6
"""The size of a generation, as a multiple of the trials that are wanted."""
_DRAWS = 4
"""The attempts to draw each new candidate, before the space counts as exhausted."""
_RANDOM_SHARE = 0.15
"""The share of trials drawn at random, so that the model also learns of what it ranks low."""


class Search:
    """Without a `model`, it draws at random from the same space."""

    def __init__(self, space: SearchSpace, model: CostModel | None, seed: int = 0) -> None:
        self._space = space
        self._model, self._rng = model, random.Random(seed)
        self._seen: set[Description] = set()
        self._best: list[tuple[float, Candidate]] = []
        self._runners_up: list[Candidate] = []

    def tell(self, candidate: Candidate, ratio: float | None) -> None:
        """`ratio` is its time over any fixed schedule's, or None if it failed."""
        description = self._space.describe(candidate.schedule)
        self._seen.add(description)
        if self._model:
            self._model.learn(self, description, ratio)
        if ratio is not None:
            self._best = sorted([*self._best, (ratio, candidate)], key=lambda x: x[0])[:_PARENTS]

    def propose(self, count: int) -> list[Candidate]:
        """New candidates, the start first. There are fewer once the space is exhausted."""
        chosen = self._novel(lambda: self._space.start, 1)
        drawn = count
        if self._model:
            drawn = sum(self._rng.random() < _RANDOM_SHARE for _ in range(count))
            chosen |= dict(
                itertools.islice(self._evolve(self._model, count).items(), count - drawn)
            )
        chosen |= self._novel(lambda: self._space.sample(self._rng), drawn)
        chosen |= self._novel(lambda: self._child([self._space.start]), count - len(chosen))
        chosen = dict(itertools.islice(chosen.items(), count))
        self._seen.update(chosen)
        return list(chosen.values())

    def _evolve(self, model: CostModel, count: int) -> _Population:
        """Breeds a population, and gives it in the order of the predicted times."""
        breadth, known = _BREADTH * max(count, 4), iter(self._runners_up)
        measured = [candidate for _, candidate in self._best] or [self._space.start]
        population = self._novel(lambda: next(known, None), len(self._runners_up))
        population |= self._novel(lambda: self._space.sample(self._rng), breadth)
        population |= self._novel(lambda: self._child(measured), breadth)
        for generation in range(_GENERATIONS + 1):
            scores = dict(zip(population, model.predict(list(population)), strict=True))
            population = {x: population[x] for x in sorted(scores, key=scores.__getitem__)}
            if generation < _GENERATIONS:
                parents = [*itertools.islice(population.values(), 2 * _PARENTS), *measured[:2]]
                population |= self._novel(lambda: self._child(parents), breadth // 2)  # noqa: B023
        self._runners_up = list(itertools.islice(population.values(), breadth))
        return _diverse_first(population)

    def _child(self, parents: Sequence[Candidate]) -> Candidate | None:
        """Earlier parents are likelier."""
        rng = self._rng
        a, b = rng.choices(parents, [1 / (n + 1) for n in range(len(parents))], k=2)
        return self._space.cross(a, b, rng) if rng.random() < 0.2 else self._space.mutate(a, rng)

    def _novel(self, make: Callable[[], Candidate | None], count: int) -> _Population:
        found: _Population = {}
        for _ in range(count * _DRAWS):
            if len(found) < count and (candidate := make()):
                description = self._space.describe(candidate.schedule)
                if description not in self._seen:
                    found.setdefault(description, candidate)
        return found


def _diverse_first(ranked: _Population) -> _Population:
    """Moves to the end those whose estimated cycles nearly equal a better one's."""
    first: dict[int, Description] = {}
    for description in ranked:
        first.setdefault(round(200 * math.log(description.cycles)), description)
    return {description: ranked[description] for description in first.values()} | ranked
