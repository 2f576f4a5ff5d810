"""Lowers `Prefetch`, `Warm`, `ReadAhead` and `PaceStream` to software prefetch hints."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.context import Context, plain_loops
from lissom.compiler.loop.regions import Cursor
from lissom.compiler.loop.scalar import Buffer, Load
from lissom.compiler.loop.stage import PANEL, Axis, Stage
from lissom.compiler.loop.statements import LINE_BYTES, Body, LoopKind, PrefetchHint, only_if
from lissom.compiler.sym import Dim, Shape, Symbol

_PAGES_ALONE, _PAGES_TOGETHER = 4, 2
"""Pages in flight for one stream, and for each of several. More overshoot a thread's share."""
_ENOUGH_STREAMS, _ENOUGH_STREAMS_ACROSS_PAGES = 8, 3
"""With this many streams, the hardware prefetcher alone reaches the memory's bandwidth."""
_COMPUTE_BOUND_ROWS = 6
_FAR_BYTES, _NEAR_BYTES = 4096, 2048
_PACED_BYTES = 16384


def prefetch_hints(ctx: Context, loop: str, inputs: Collection[Buffer]) -> Body:
    """The hints that start an iteration of `loop`."""
    hints = _next_panel_hints(ctx, loop) + _read_ahead_hints(ctx.cursor, loop)
    return hints + _paced_hints(ctx.cursor, loop) + _warming_hints(ctx, loop, inputs)


def _paced_hints(cursor: Cursor, loop: str) -> Body:
    """For `PaceStream`: the passes over one stretch of a stream share the hints for a later one."""
    nest, wanted = cursor.nest, cursor.nest.paced_stream
    if wanted is None or [loop] != nest.loops_of(LoopKind.SERIAL)[-1:]:
        return ()
    read = next(x for x in scalar.loads(nest.stage.value) if x.buffer.name == wanted.buffer)
    if wanted.spread not in cursor.entered or not (step := _step(cursor, loop, read)):
        return ()
    passes, counter = cursor.extent(wanted.spread), cursor.entered[loop]
    done = cursor.entered[wanted.spread] * cursor.extent(loop) + counter
    start = sym.substitute(read.index[0], cursor.point()) - counter * step
    pace = sym.ceildiv(step, passes) * (1 if wanted.is_cold else sym.at_least(passes, 2))
    position = start + _PACED_BYTES // read.dtype.itemsize + done * pace
    offsets = range(0, step, LINE_BYTES // read.dtype.itemsize)
    hints = tuple(PrefetchHint(read.buffer, position + n, is_near=True) for n in offsets)
    half = -(-len(hints) // 2)
    return hints[:half] + only_if(sym.at_least(1, passes), hints[half:] * wanted.is_cold)


def _next_panel_hints(ctx: Context, loop: str) -> Body:
    """For `Prefetch`: each iteration of `loop` fetches a part of the next tile's panels."""
    cursor = ctx.cursor
    nest, wanted, host = cursor.nest, cursor.nest.prefetch, cursor.parent
    if wanted is None or host is None:
        return ()
    rolled = [x for x in nest.loops_of(LoopKind.SERIAL) if nest.reduces(x)]
    if [loop] != rolled[-1:]:
        return ()
    if wanted.own:
        host = cursor
    ahead = host.entered.get(wanted.ahead)
    if not isinstance(ahead, Symbol) or wanted.spread not in host.entered:
        return ()
    stage, point = nest.stage, cursor.point()
    stream = next(x for x in scalar.loads(stage.value) if x.buffer.name == wanted.buffer)
    extents = [axis.extent for axis in stage.reduced]
    done = sym.flatten([point[axis.symbol] for axis in stage.reduced], extents)
    done += host.entered[wanted.spread] * sym.product(extents)
    # Panels that are read only once are a plain stream, for which these hints come too early.
    passes = host.extent(wanted.spread)
    progress = done * sym.ceildiv(PANEL, passes) * (1 if wanted.own else sym.at_least(passes, 2))
    columns = stage.axes[-1]
    width = sym.bounds(cursor.remaining()[columns.name].extent)[1]
    hints = []
    for column in range(0, int(width), PANEL):
        start = {**point, **{axis.symbol: 0 for axis in stage.reduced}}
        start[columns.symbol] += column
        address = sym.substitute(sym.substitute(stream.index[0], start), {ahead: ahead + 1})
        hints.append(PrefetchHint(stream.buffer, address + progress, is_near=wanted.is_near))
    return tuple(hints)


def _warming_hints(ctx: Context, loop: str, inputs: Collection[Buffer]) -> Body:
    nest = ctx.cursor.nest
    if nest.warmed_at != loop:
        return ()
    stage = nest.stage
    own = {axis.symbol for axis in stage.axes[-2:] if axis.extent != 1}
    data_indices = scalar.data_indices(stage.value)
    streams = [
        (load.buffer, load.index[0])
        for load in scalar.loads(stage.value)
        if load.buffer in inputs
        and own <= sym.symbols(*load.index)
        and data_indices.isdisjoint(sym.symbols(*load.index))
    ]

    def hints(at: Context) -> Body:
        point = at.cursor.point()
        reads = ((buffer, sym.substitute(index, point)) for buffer, index in streams)
        written = PrefetchHint(*at.target(), is_near=True, is_written=True)
        return written, *(PrefetchHint(*element, is_near=True) for element in dict.fromkeys(reads))

    inner = nest.loops[nest.loops.index(loop) + 1 :]
    return plain_loops(ctx, [x for x in inner if nest.kind(x) is not LoopKind.VECTOR], hints)


class _Streams(NamedTuple):
    positions: Shape
    step: int
    """The elements that each stream advances in one iteration of the loop."""


def _read_ahead_hints(cursor: Cursor, loop: str) -> Body:
    nest, wanted, stage = cursor.nest, cursor.nest.read_ahead, cursor.nest.stage
    if wanted is None or len(stage.axes) < 2:
        return ()
    rolled = [x for x in nest.loops_of(LoopKind.SERIAL) if nest.limit(x) > 1]
    if [loop] != rolled[-1:]:
        return ()
    read = next(load for load in scalar.loads(stage.value) if load.buffer.name == wanted.buffer)
    data_indices = scalar.data_indices(stage.value)
    if not data_indices.isdisjoint(sym.symbols(*read.index)):
        return ()
    streams = (_panel_streams if stage.term else _copy_streams)(cursor, loop, read)
    if streams is None:
        return ()
    hints = _stream_hints(read, streams, _is_compute_bound(cursor), wanted.by_pages)
    if nest.prefetch is None or not hints:
        return hints
    # With more rows in all, `Prefetch` serves the panels.
    has_few_rows = sym.at_least(_COMPUTE_BOUND_ROWS - 1, stage.axes[-2].extent)
    return () if _is_compute_bound(cursor) else only_if(has_few_rows, hints)


def _is_compute_bound(cursor: Cursor) -> bool:
    """Whether a tile is limited by arithmetic, not by memory, and so gets fewer hints."""
    stage = cursor.nest.stage
    if stage.term is None:
        return False
    return stage.term.lines == 0 or _max_extent(cursor, stage.axes[-2]) >= _COMPUTE_BOUND_ROWS


def stream_hints(read: Load, step: int, *, by_pages: bool) -> Body:
    """For a loop that is bound by memory, and advances through one stream by `step` elements."""
    return _stream_hints(read, _Streams(read.index, step), False, by_pages)


def _stream_hints(read: Load, streams: _Streams, compute_bound: bool, by_pages: bool) -> Body:
    enough = _ENOUGH_STREAMS if by_pages or compute_bound else _ENOUGH_STREAMS_ACROSS_PAGES
    if len(streams.positions) >= enough:
        return ()
    if by_pages and not compute_bound:
        pages, lead = _PAGES_ALONE if len(streams.positions) == 1 else _PAGES_TOGETHER, 0
    else:
        pages, lead = (0, (_NEAR_BYTES if compute_bound else _FAR_BYTES) // read.dtype.itemsize)
    count = -(-streams.step * read.dtype.itemsize // (max(pages, 1) * LINE_BYTES))
    return tuple(
        PrefetchHint(
            read.buffer, position + lead + n * streams.step // count, is_near=True, pages=pages
        )
        for position in streams.positions
        for n in range(count)
    )


def _panel_streams(cursor: Cursor, loop: str, read: Load) -> _Streams | None:
    stage, point, [address] = cursor.nest.stage, cursor.point(), read.index
    columns, step = stage.axes[-1], _step(cursor, loop, read)
    line = columns.extent if _stride(address, columns.symbol) == 1 else PANEL
    if not step or not isinstance(line, int):
        return None
    width = int(_max_extent(cursor, columns))
    if width < line:
        address, step = _paced(address, stage, width, line), step * width // line
    starts = ({columns.symbol: point[columns.symbol] + n} for n in range(0, width, line))
    return _Streams(tuple(sym.substitute(address, point | start) for start in starts), step)


def _paced(address: Dim, stage: Stage, width: int, line: int) -> Dim:
    """Where several tiles of `width` share a panel, each prefetches its share of the next one.

    Otherwise the first tile would wait for memory, which would then idle during the others.
    """
    start = sym.substitute(address, {axis.symbol: 0 for axis in stage.reduced})
    outermost = next((axis for axis in stage.reduced if axis.extent != 1), stage.reduced[0])
    panel = outermost.extent * (_stride(address, outermost.symbol) or 0)
    lane = sym.mod(stage.axes[-1].symbol, line)
    return start - lane + panel + sym.floordiv(lane * panel + width * (address - start), line)


def _copy_streams(cursor: Cursor, _loop: str, read: Load) -> _Streams | None:
    """The stream of a copy that fills its last two axes, in any order, from a dense block."""
    nest, (a, b) = cursor.nest, cursor.nest.stage.axes[-2:]
    strides = tuple(_stride(read.index[0], axis.symbol) for axis in (a, b))
    leaves = (*nest.leaves(a.name), *nest.leaves(b.name))
    rolled = [x for x in nest.loops if x in leaves and x in cursor.entered]
    extents = [cursor.extent(x) for x in rolled]
    size, passes = a.extent * b.extent, sym.product(extents)
    is_dense = strides in ((b.extent, 1), (1, a.extent))
    if not (is_dense and isinstance(size, int) and isinstance(passes, int) and passes):
        return None
    corner = sym.substitute(read.index[0], cursor.point() | {a.symbol: 0, b.symbol: 0})
    done = sym.flatten([cursor.entered[x] for x in rolled], extents)
    return _Streams((corner + done * (size // passes),), size // passes)


def _step(cursor: Cursor, loop: str, read: Load) -> int | None:
    counter, address = cursor.entered[loop], sym.substitute(read.index[0], cursor.point())
    return _stride(address, counter) if isinstance(counter, Symbol) else None


def _max_extent(cursor: Cursor, axis: Axis) -> float:
    return sym.bounds(cursor.remaining()[axis.name].extent)[1]


def _stride(address: Dim, symbol: Symbol) -> int | None:
    stride = sym.stride(address, symbol)
    return stride if isinstance(stride, int) else None
