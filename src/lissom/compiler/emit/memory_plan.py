"""Places the temporaries of a block in a few arenas, at offsets that are expressions of its sizes.

Temporaries whose lives do not overlap share a slot, which is as large as the largest of them. An
arena is allocated once all the sizes in it are known, so a size that is only found while the block
runs starts a new one.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from lissom.compiler import sym
from lissom.compiler.sym import Dim

_ALIGNMENT = 64
_TYPICAL_SIZE = 64
"""Stands in for every symbol when sizes are compared. A wrong guess wastes memory, nothing more."""


@dataclass(frozen=True)
class Temporary:
    """Bytes that are written at step `first` and last read at step `last`."""

    key: Hashable
    nbytes: Dim
    first: int
    last: int


@dataclass
class _Slot:
    sizes: list[Dim] = field(default_factory=list)
    typical: int = 0
    last: int = -1


@dataclass(frozen=True, eq=False)
class Arena:
    nbytes: Dim
    offsets: dict[Hashable, Dim]


def plan_arena(temporaries: Iterable[Temporary]) -> Arena:
    slots: list[_Slot] = []
    chosen: dict[Hashable, int] = {}
    for temporary in sorted(temporaries, key=lambda t: t.first):
        typical = _typical(temporary.nbytes)
        free = [n for n, slot in enumerate(slots) if slot.last < temporary.first]
        if not free:
            free.append(len(slots))
            slots.append(_Slot())
        # The least growth, and then the tightest fit.
        number = min(free, key=lambda n: (max(typical - slots[n].typical, 0), slots[n].typical))
        slot = slots[number]
        slot.sizes.append(temporary.nbytes)
        slot.typical, slot.last = max(slot.typical, typical), temporary.last
        chosen[temporary.key] = number
    starts: list[Dim] = [0]
    for slot in slots:
        starts.append(starts[-1] + sym.round_up(sym.maximum(0, *slot.sizes), _ALIGNMENT))
    return Arena(starts[-1], {key: starts[number] for key, number in chosen.items()})


def _typical(nbytes: Dim) -> int:
    return sym.evaluate(nbytes, dict.fromkeys(sym.symbols(nbytes), _TYPICAL_SIZE))
