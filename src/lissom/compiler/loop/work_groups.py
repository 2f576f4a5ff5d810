"""Work-groups: which item takes which iteration, and how the items combine their results.

Barriers may only stand outside spread loops, where all items run the same code.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.scalar import Buffer, Scalar
from lissom.compiler.loop.schedule import Nest, Schedule
from lissom.compiler.loop.statements import Allocate, Barrier, Body, LoopKind, Scope, Store, only_if
from lissom.compiler.sym import Dim, Symbol

_FAN_IN = 4
"""The fan-in of a reduction tree. A few more reads cost less than another barrier."""


def item_of(schedule: Schedule, root: Nest) -> Symbol:
    """An item's number in a group that is large enough for `root` and all that runs inside it."""
    inside = (nest for nest in schedule.nests.values() if schedule.root_of(nest) is root)
    return sym.index_symbol("item", max(_items(nest) for nest in inside))


def position(nest: Nest, loop: str, item: Symbol) -> Dim:
    """The iteration that an item takes. A surplus item gets one past the first loop's end."""
    number = sym.floordiv(item, _stride(nest, loop))
    is_first = loop == nest.loops_of(LoopKind.ITEM)[0]
    return number if is_first else sym.mod(number, int(nest.limit(loop)))


def tree_reduce(
    nest: Nest, loop: str, item: Symbol, own: Scalar, store: Callable[[Scalar], Body]
) -> Body:
    """Combines each item's `own` result along the reduced `loop`, whose first item then stores."""
    reducer, at = nest.stage.reducer, position(nest, loop, item)
    assert reducer is not None
    parts = Buffer(f"{nest.stage.name}_parts", own.dtype, (int(item.bounds[1]) + 1,))
    is_used = sym.at_least(_items(nest) - 1, item)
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
    return _items(nest, nest.loops_of(LoopKind.ITEM).index(loop) + 1)


def _items(nest: Nest, start: int = 0) -> int:
    """How many items the spread loops take, from the one at `start` inwards."""
    return math.prod(int(nest.limit(loop)) for loop in nest.loops_of(LoopKind.ITEM)[start:])
