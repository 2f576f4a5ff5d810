"""The addresses that `Prefetch` and `Warm` ask for."""

from __future__ import annotations

from collections.abc import Collection

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.context import LoweringContext, lower_plain_loops
from lissom.compiler.loop.scalar import Buffer
from lissom.compiler.loop.schedule import LoopKind
from lissom.compiler.loop.stage import PANEL
from lissom.compiler.loop.statements import Body, PrefetchHint
from lissom.compiler.sym import Symbol


def fetches(context: LoweringContext, loop: str) -> Body:
    """What to fetch in an iteration of `loop`: a little of each panel of the next tile."""
    cursor = context.cursor
    nest, step_, host = cursor.nest, cursor.nest.prefetch, cursor.host
    rolled = [x for x in nest.loops if nest.reduces(x) and nest.kind(x) is LoopKind.SERIAL]
    if step_ is None or host is None or [loop] != rolled[-1:]:
        return ()
    if step_.own:
        host = cursor
    ahead = host.entered.get(step_.ahead)
    if not isinstance(ahead, Symbol) or step_.spread not in host.entered:
        return ()
    stage, point = nest.stage, cursor.point()
    stream = next(x for x in scalar.loads(stage.value) if x.buffer.name == step_.buffer)
    extents = [axis.extent for axis in stage.reduced]
    done = sym.flatten([point[axis.symbol] for axis in stage.reduced], extents)
    done += host.entered[step_.spread] * sym.product(extents)
    # What is read but once is a plain stream, for which these hints are too far ahead.
    passes = host.extent(step_.spread)
    progress = done * sym.ceildiv(PANEL, passes) * (1 if step_.own else sym.at_least(passes, 2))
    columns = stage.axes[-1]
    width = sym.bounds(cursor.remaining()[columns.name].extent)[1]
    hints = []
    for column in range(0, int(width), PANEL):
        start = {**point, **{axis.symbol: 0 for axis in stage.reduced}}
        start[columns.symbol] += column
        address = sym.substitute(sym.substitute(stream.index[0], start), {ahead: ahead + 1})
        hints.append(PrefetchHint(stream.buffer, address + progress))
    return tuple(hints)


def warming(context: LoweringContext, loop: str, inputs: Collection[Buffer]) -> Body:
    nest = context.cursor.nest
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

    def hints(at: LoweringContext) -> Body:
        point = at.cursor.point()
        reads = ((buffer, sym.substitute(index, point)) for buffer, index in streams)
        return tuple(
            PrefetchHint(*item, is_near=True) for item in dict.fromkeys([at.target(), *reads])
        )

    inner = nest.loops[nest.loops.index(loop) + 1 :]
    return lower_plain_loops(
        context, [x for x in inner if nest.kind(x) is not LoopKind.VECTOR], hints
    )
