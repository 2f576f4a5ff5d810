"""How far a stage has come through dense runs of memory, which is what `ReadAhead` follows."""

from __future__ import annotations

from typing import NamedTuple

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.regions import Cursor
from lissom.compiler.loop.scalar import Load
from lissom.compiler.loop.schedule import LoopKind
from lissom.compiler.loop.stage import PANEL, Axis, Stage
from lissom.compiler.loop.statements import LINE_BYTES, Body, PrefetchHint
from lissom.compiler.loop.work_groups import only_if
from lissom.compiler.sym import Dim, Shape, Symbol

_PAGES_ALONE, _PAGES_TOGETHER = 4, 2
"""In flight for each stream. More would read too far beyond the end of a thread's share."""
_ENOUGH_STREAMS, _ENOUGH_STREAMS_ACROSS_PAGES = 8, 3
"""The hardware follows so many at the memory's full speed."""
_BUSY_ROWS = 6
_LEAD_BYTES, _BUSY_LEAD_BYTES = 4096, 2048


class _Streams(NamedTuple):
    positions: Shape
    step: int
    """Elements of each, for a pass of the loop."""


def reading_ahead(cursor: Cursor, loop: str) -> Body:
    nest, step_, stage = cursor.nest, cursor.nest.read_ahead, cursor.nest.stage
    rolled = [x for x in nest.loops if nest.kind(x) is LoopKind.SERIAL and nest.limit(x) > 1]
    if step_ is None or [loop] != rolled[-1:] or len(stage.axes) < 2:
        return ()
    read = next(load for load in scalar.loads(stage.value) if load.buffer.name == step_.buffer)
    from_data = {x.symbol for x in scalar.walk(stage.value) if isinstance(x, scalar.Bind)}
    if not from_data.isdisjoint(sym.symbols(*read.index)):
        return ()
    find = _of_panels if stage.term else _of_sums if stage.reduced else _of_copy
    streams = find(cursor, loop, read)
    if streams is None:
        return ()
    hints = _hints(read, streams, _is_busy(cursor), step_.by_pages)
    if nest.prefetch is None or not hints:
        return hints
    # With more rows in all, `Prefetch` serves the panels.
    has_few_rows = sym.at_least(_BUSY_ROWS - 1, stage.axes[-2].extent)
    return () if _is_busy(cursor) else only_if(has_few_rows, hints)


def _is_busy(cursor: Cursor) -> bool:
    """Whether a tile waits for arithmetic and not for memory, and so takes cheaper hints."""
    stage = cursor.nest.stage
    if stage.term is None:
        return False
    return stage.term.lines == 0 or _most(cursor, stage.axes[-2]) >= _BUSY_ROWS


def _hints(read: Load, streams: _Streams, is_busy: bool, by_pages: bool) -> Body:
    enough = _ENOUGH_STREAMS if by_pages or is_busy else _ENOUGH_STREAMS_ACROSS_PAGES
    if len(streams.positions) >= enough:
        return ()
    if by_pages and not is_busy:
        pages, lead = _PAGES_ALONE if len(streams.positions) == 1 else _PAGES_TOGETHER, 0
    else:
        pages, lead = 0, (_BUSY_LEAD_BYTES if is_busy else _LEAD_BYTES) // read.dtype.itemsize
    count = -(-streams.step * read.dtype.itemsize // (max(pages, 1) * LINE_BYTES))
    return tuple(
        PrefetchHint(
            read.buffer, position + lead + n * streams.step // count, is_near=True, pages=pages
        )
        for position in streams.positions
        for n in range(count)
    )


def _of_panels(cursor: Cursor, loop: str, read: Load) -> _Streams | None:
    stage, point, [address] = cursor.nest.stage, cursor.point(), read.index
    columns, step = stage.axes[-1], _step(cursor, loop, read)
    line = columns.extent if _stride(address, columns.symbol) == 1 else PANEL
    if not step or not isinstance(line, int):
        return None
    width = int(_most(cursor, columns))
    if width < line:
        address, step = _paced(address, stage, width, line), step * width // line
    starts = ({columns.symbol: point[columns.symbol] + n} for n in range(0, width, line))
    return _Streams(tuple(sym.substitute(address, point | start) for start in starts), step)


def _paced(address: Dim, stage: Stage, width: int, line: int) -> Dim:
    """Where tiles of that `width` cross a panel in turn, each fetches its share of the next one.

    Otherwise the first would wait for memory, and memory for the others.
    """
    start = sym.substitute(address, {axis.symbol: 0 for axis in stage.reduced})
    outermost = next((axis for axis in stage.reduced if axis.extent != 1), stage.reduced[0])
    panel = outermost.extent * (_stride(address, outermost.symbol) or 0)
    lane = sym.mod(stage.axes[-1].symbol, line)
    return start - lane + panel + sym.floordiv(lane * panel + width * (address - start), line)


def _of_sums(cursor: Cursor, loop: str, read: Load) -> _Streams | None:
    """Each pass sums a run that follows the last one's."""
    step = _step(cursor, loop, read)
    if not step or step != sym.product(axis.extent for axis in cursor.nest.stage.reduced):
        return None
    return _Streams((sym.substitute(read.index[0], cursor.point()),), step)


def _of_copy(cursor: Cursor, _loop: str, read: Load) -> _Streams | None:
    """The stage fills its last two axes, in any order, from as many neighbouring elements."""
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


def _most(cursor: Cursor, axis: Axis) -> float:
    return sym.bounds(cursor.remaining()[axis.name].extent)[1]


def _stride(address: Dim, symbol: Symbol) -> int | None:
    stride, _ = sym.linear(address, symbol) or (None, 0)
    return stride if isinstance(stride, int) else None
