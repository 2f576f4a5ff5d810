"""How far a stage has come through a dense run of memory, which is what `ReadAhead` follows."""

from __future__ import annotations

from typing import NamedTuple

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.regions import Cursor
from lissom.compiler.loop.scalar import Load
from lissom.compiler.loop.schedule import Kind
from lissom.compiler.loop.stage import PANEL, Axis, Stage
from lissom.compiler.loop.statements import LINE_BYTES, STREAM_STEP_BYTES, Body, Fetch, Reach
from lissom.compiler.sym import Dim, Symbol

_BUSY_ROWS = 6
"""A tile of so many waits for arithmetic and not for memory, so it takes cheaper hints."""
_BUSY_LEAD_BYTES = 2048


class _Progress(NamedTuple):
    position: Dim
    step: int
    """Elements for each pass."""


def reading_ahead(cursor: Cursor, loop: str) -> Body:
    nest, wish = cursor.nest, cursor.nest.read_ahead
    rolled = [x for x in nest.loops if nest.kind(x) is Kind.SERIAL and nest.limit(x) > 1]
    if wish is None or [loop] != rolled[-1:]:
        return ()
    stage = nest.stage
    read = next(load for load in scalar.loads(stage.value) if load.buffer.name == wish.buffer)
    from_data = {x.symbol for x in scalar.walk(stage.value) if isinstance(x, scalar.Bind)}
    if not from_data.isdisjoint(sym.symbols(*read.index)):
        return ()
    progress = _through_panels(cursor, loop, read) if stage.term else _through_copy(cursor, read)
    if progress is None:
        return ()
    position, step = progress
    reach, spacing = Reach.STREAM, STREAM_STEP_BYTES
    if stage.term and _most(cursor, stage.axes[-2]) >= _BUSY_ROWS:
        reach, spacing = Reach.NEAR, LINE_BYTES
        position += _BUSY_LEAD_BYTES // read.dtype.itemsize
    count = -(-step * read.dtype.itemsize // spacing)
    return tuple(Fetch(read.buffer, position + n * step // count, reach) for n in range(count))


def _through_panels(cursor: Cursor, loop: str, read: Load) -> _Progress | None:
    """A tile that is not as wide as the lines reads out of order, so it fetches for later tiles.

    Narrow ones cross a panel in turn, and each fetches its share of the next. Otherwise the first
    would wait for memory, and memory for the others.
    """
    stage, point, [address] = cursor.nest.stage, cursor.point(), read.index
    columns, counter = stage.axes[-1], cursor.entered[loop]
    if not stage.reduced or not isinstance(counter, Symbol):
        return None
    step = _stride(sym.substitute(address, point), counter)
    line = columns.extent if _stride(address, columns.symbol) == 1 else PANEL
    if not step or not isinstance(line, int):
        return None
    width = int(_most(cursor, columns))
    if width != line:
        outermost = next(axis for axis in stage.reduced if axis.extent != 1)
        run = outermost.extent * (_stride(address, outermost.symbol) or 0)
        start = sym.substitute(address, {axis.symbol: 0 for axis in stage.reduced})
        lane = sym.mod(columns.symbol, line)
        done = sym.floordiv(lane * run + width * (address - start), line)
        address = start - lane + run * max(width // line, 1) + done
    return _Progress(sym.substitute(address, point), step * width // line)


def _through_copy(cursor: Cursor, read: Load) -> _Progress | None:
    """The stage fills its last two axes, in any order, from as many neighbouring elements."""
    nest, stage = cursor.nest, cursor.nest.stage
    size = _dense_block(stage, read)
    loops = [x for axis in stage.axes[-2:] for x in nest.leaves(axis.name)]
    rolled = [x for x in nest.loops if x in loops and x in cursor.entered]
    extents = [cursor.extent(x) for x in rolled]
    passes = sym.product(extents)
    if size is None or not isinstance(passes, int):
        return None
    corner = cursor.point() | {axis.symbol: 0 for axis in stage.axes[-2:]}
    done = sym.flatten([cursor.entered[x] for x in rolled], extents)
    step = size // passes
    return _Progress(sym.substitute(read.index[0], corner) + done * step, step)


def _dense_block(stage: Stage, read: Load) -> int | None:
    if len(stage.axes) < 2:
        return None
    a, b = stage.axes[-2:]
    strides = tuple(_stride(read.index[0], axis.symbol) for axis in (a, b))
    size = a.extent * b.extent
    return size if isinstance(size, int) and strides in ((b.extent, 1), (1, a.extent)) else None


def _most(cursor: Cursor, axis: Axis) -> float:
    return sym.bounds(cursor.remaining()[axis.name].extent)[1]


def _stride(address: Dim, symbol: Symbol) -> int | None:
    stride, _ = sym.linear(address, symbol) or (None, 0)
    return stride if isinstance(stride, int) else None
