"""The addresses that a `Prefetch` asks for."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.place import Place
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
    ahead = host.entered[wish.ahead]
    if not isinstance(ahead, Symbol):
        return ()
    stage, point = nest.stage, cursor.point()
    stream = next(x for x in scalar.loads(stage.value) if x.buffer.name == wish.buffer)
    extents = [axis.extent for axis in stage.reduced]
    done = sym.flatten([point[axis.symbol] for axis in stage.reduced], extents)
    done += host.entered[wish.spread] * sym.product(extents)
    progress = done * sym.ceildiv(PANEL, host.extent(wish.spread))
    columns = stage.axes[-1]
    width = sym.bounds(cursor.remaining()[columns.name].extent)[1]
    hints = []
    for column in range(0, int(width), PANEL):
        start = {**point, **{axis.symbol: 0 for axis in stage.reduced}}
        start[columns.symbol] += column
        address = sym.substitute(sym.substitute(stream.index[0], start), {ahead: ahead + 1})
        hints.append(Fetch(stream.buffer, address + progress))
    return tuple(hints)
