"""The minimum cut of a hypergraph: each net with ends on both sides adds its cost."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

_Capacities: TypeAlias = dict[Hashable, dict[Hashable, float]]


class Net(NamedTuple):
    ends: Sequence[Hashable]
    cost: int


def source_side(nets: Iterable[Net], source: Hashable, sink: Hashable) -> set[Hashable]:
    """The smallest source side of any minimum cut, by the Edmonds-Karp algorithm."""
    residual: _Capacities = defaultdict(lambda: defaultdict(float))
    for number, net in enumerate(nets):
        entrance, exit_ = (number, "in"), (number, "out")
        residual[entrance][exit_] = net.cost
        for end in net.ends:
            residual[end][entrance] = residual[exit_][end] = math.inf
    while sink in (came_from := _search(residual, source)):
        path, at = [], sink
        while at != source:
            path.append((came_from[at], at))
            at = came_from[at]
        amount = min(residual[a][b] for a, b in path)
        for a, b in path:
            residual[a][b] -= amount
            residual[b][a] += amount
    return set(came_from)


def _search(residual: _Capacities, source: Hashable) -> dict[Hashable, Hashable]:
    came_from, pending = {source: source}, deque([source])
    while pending:
        at = pending.popleft()
        for other, left in residual[at].items():
            if left > 0 and other not in came_from:
                came_from[other] = at
                pending.append(other)
    return came_from
