"""The addresses that `Prefetch` and `Warm` ask for."""

from __future__ import annotations

from collections.abc import Collection

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.place import Place, bare_loops
from lissom.compiler.loop.scalar import Buffer
from lissom.compiler.loop.schedule import Kind
from lissom.compiler.loop.stage import PANEL
from lissom.compiler.loop.statements import Body, Fetch
from lissom.compiler.sym import Symbol


def fetches(place: Place, loop: str) -> Body:
    """What to fetch in an iteration of `loop`: a little of each panel of the next tile."""
    cursor = place.cursor
    nest, wish, host = cursor.nest, cursor.nest.prefetch, cursor.host
    rolled = [x for x in nest.loops if nest.reduces(x) and nest.kind(x) is Kind.SERIAL]
    if wish is None or host is None or [loop] != rolled[-1:]:
        return ()
    if wish.own:
        host = cursor
    ahead = host.entered.get(wish.ahead)
    if not isinstance(ahead, Symbol) or wish.spread not in host.entered:
        return ()
    stage, point = nest.stage, cursor.point()
    stream = next(x for x in scalar.loads(stage.value) if x.buffer.name == wish.buffer)
    extents = [axis.extent for axis in stage.reduced]
    done = sym.flatten([point[axis.symbol] for axis in stage.reduced], extents)
    done += host.entered[wish.spread] * sym.product(extents)
    # What is read but once is a plain stream, for which these hints are too far ahead.
    passes = host.extent(wish.spread)
    progress = done * sym.ceildiv(PANEL, passes) * (1 if wish.own else sym.at_least(passes, 2))
    columns = stage.axes[-1]
    width = sym.bounds(cursor.remaining()[columns.name].extent)[1]
    hints = []
    for column in range(0, int(width), PANEL):
        start = {**point, **{axis.symbol: 0 for axis in stage.reduced}}
        start[columns.symbol] += column
        address = sym.substitute(sym.substitute(stream.index[0], start), {ahead: ahead + 1})
        hints.append(Fetch(stream.buffer, address + progress))
    return tuple(hints)


def warming(place: Place, loop: str, inputs: Collection[Buffer]) -> Body:
    nest = place.cursor.nest
    if nest.warmed_at != loop:
        return ()
    stage = nest.stage
    own = {axis.symbol for axis in stage.axes[-2:] if axis.extent != 1}
    from_data = {node.symbol for node in scalar.walk(stage.value) if isinstance(node, scalar.Bind)}
    streams = [
        (load.buffer, load.index[0])
        for load in scalar.loads(stage.value)
        if load.buffer in inputs
        and own <= sym.symbols(*load.index)
        and from_data.isdisjoint(sym.symbols(*load.index))
    ]

    def hints(at: Place) -> Body:
        point = at.cursor.point()
        reads = ((buffer, sym.substitute(index, point)) for buffer, index in streams)
        return tuple(Fetch(*item, is_near=True) for item in dict.fromkeys([at.target(), *reads]))

    inner = nest.loops[nest.loops.index(loop) + 1 :]
    return bare_loops(place, [x for x in inner if nest.kind(x) is not Kind.VECTOR], hints)
