"""Work-groups: which item takes which iteration, and how the items combine their results.

All items run the code outside spread loops alike, so only there may they wait for each other.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.scalar import Buffer, Scalar
from lissom.compiler.loop.schedule import LoopKind, Nest, Schedule
from lissom.compiler.loop.statements import Allocate, Barrier, Body, If, Scope, Store
from lissom.compiler.sym import Dim, Symbol

_FAN_IN = 4
"""Of each node of a tree. A few more reads cost less than another barrier."""


def spread_loops(nest: Nest) -> list[str]:
    return [loop for loop in nest.loops if nest.kind(loop) is LoopKind.ITEM]


def item_of(schedule: Schedule, root: Nest) -> Symbol:
    """An item's number in a group that is large enough for `root` and all that runs inside it."""

    def is_inside(nest: Nest) -> bool:
        return nest is root or (nest.site is not None and is_inside(schedule.nests[nest.site.host]))

    inside = filter(is_inside, schedule.nests.values())
    return sym.index_symbol("item", max(_count(nest, spread_loops(nest)) for nest in inside))


def position(nest: Nest, loop: str, item: Symbol) -> Dim:
    """The iteration that an item takes. A spare item gets one beyond the first loop's last."""
    number = sym.floordiv(item, _stride(nest, loop))
    return number if loop == spread_loops(nest)[0] else sym.mod(number, int(nest.limit(loop)))


def only_if(condition: Dim, body: Body) -> Body:
    return body if condition == 1 else (If(condition, body),)


def tree_reduce(
    nest: Nest, loop: str, item: Symbol, own: Scalar, store: Callable[[Scalar], Body]
) -> Body:
    """Combines each item's `own` result along the reduced `loop`, whose first item then stores."""
    reducer, at = nest.stage.reducer, position(nest, loop, item)
    assert reducer is not None
    parts = Buffer(f"{nest.stage.name}_parts", own.dtype, (int(item.bounds[1]) + 1,))
    is_used = sym.at_least(_count(nest, spread_loops(nest)) - 1, item)
    body: Body = (Store(parts, item, own), Barrier())
    left = int(nest.limit(loop))
    while left > 1:
        fan_in = min(_FAN_IN, left)
        left //= fan_in
        places = (item + n * left * _stride(nest, loop) for n in range(fan_in))
        terms: list[Scalar] = [scalar.load(parts, (place,)) for place in places]
        total = functools.reduce(functools.partial(scalar.call, reducer), terms)
        body += only_if(is_used * sym.at_least(left - 1, at), (Store(parts, item, total),))
        body += (Barrier(),)
    body += only_if(sym.at_least(0, at), store(scalar.load(parts, (item,))))
    return (Allocate(parts, Scope.GROUP, body),)


def _stride(nest: Nest, loop: str) -> int:
    loops = spread_loops(nest)
    return _count(nest, loops[loops.index(loop) + 1 :])


def _count(nest: Nest, loops: list[str]) -> int:
    return math.prod(int(nest.limit(loop)) for loop in loops)
