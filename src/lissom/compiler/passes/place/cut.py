"""The cheapest way to part some things in two, where each net that spans both sides has a cost."""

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
    """The smallest of the best, by Edmonds and Karp's maximum flow."""
    room: _Capacities = defaultdict(lambda: defaultdict(float))
    for number, net in enumerate(nets):
        entrance, way_out = (number, "in"), (number, "out")
        room[entrance][way_out] = net.cost
        for end in net.ends:
            room[end][entrance] = room[way_out][end] = math.inf
    while sink in (came_from := _reach(room, source)):
        path, at = [], sink
        while at != source:
            path.append((came_from[at], at))
            at = came_from[at]
        amount = min(room[a][b] for a, b in path)
        for a, b in path:
            room[a][b] -= amount
            room[b][a] += amount
    return set(came_from)


def _reach(room: _Capacities, source: Hashable) -> dict[Hashable, Hashable]:
    came_from, pending = {source: source}, deque([source])
    while pending:
        at = pending.popleft()
        for other, left in room[at].items():
            if left > 0 and other not in came_from:
                came_from[other] = at
                pending.append(other)
    return came_from
