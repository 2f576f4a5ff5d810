"""The one schedule for matmul, batched matmul, convolution and attention.

A register tile of some rows by some vectors runs through the whole reduction: each step
broadcasts one element for each row, and multiplies it by a line of the packed panels. The host
stage, the epilogue, finishes the tile while it is still in registers or the nearest cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.loop.cost import instructions
from lissom.compiler.loop.schedule import (
    Align,
    ComputeAt,
    Parallelize,
    Prefetch,
    Primitive,
    Reorder,
    Specialize,
    Split,
    Unroll,
    Vectorize,
)
from lissom.compiler.loop.stage import PANEL, Definition, Stage
from lissom.compiler.schedule.machine import Machine
from lissom.compiler.schedule.rows import schedule_inner
from lissom.compiler.schedule.structure import Contraction, as_contraction, stage_of, upstream
from lissom.compiler.sym import Dim

_MAX_ROWS = 8
"""Each row takes a general register for its address."""
_EASY_ROWS = 6
"""More rows, at a stride of a power of two, crowd the panels out of their set of L1."""
_BUSY_ACCUMULATORS = 8
"""Fewer leave the multiply-add units waiting for their own results."""
_CHEAP_EPILOGUE = 10
_DEPTH_UNROLL = 2
_ATTENTION_BLOCK_ROWS = 192
_MANY_ROWS = 192
_BLOCK_ROWS = (132, 264)
"""Shorter blocks read the weights too often, even if the rows then come from L3."""
_ASSUMED_DEPTH = 512


@dataclass(frozen=True)
class _Tile:
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def schedule_contraction(
    definition: Definition, host: Stage, product: Contraction, machine: Machine
) -> Iterator[Primitive]:
    """One operand stays in cache while the other streams past it.

    Usually a block of rows stays, and a task is that block by one panel. Small weights stay
    instead, so that the result is written in order, and so do the keys and values of attention.
    """
    left = stage_of(definition, product.left.buffer)
    computes_rows = left is not None and any(s.reduced for s in (left, *upstream(definition, left)))
    packing = stage_of(definition, product.panels.buffer)
    *batch, rows, columns = host.axes
    tile = _choose_tile(rows.extent, columns.extent, machine, product.stage)
    rows_stream = computes_rows or (not packing and _has_small_weights(product, machine))
    if computes_rows:
        most = _ATTENTION_BLOCK_ROWS
    else:
        most = tile.rows if rows_stream else _rows_in_cache(product, machine)
    name = host.name

    yield Split(name, rows.name, "tiles", "row", tile.rows)
    yield Split(name, "tiles", "block", "tile", max(most // tile.rows, 1), even=True)
    yield Split(name, columns.name, "panel", "column", tile.columns)
    yield Split(name, "column", "vector", "lane", tile.lanes)
    middle = ("tile", "panel") if rows_stream else ("panel", "tile")
    yield Reorder(name, ("block", *middle, "row", "vector", "lane"))
    yield Specialize(name, "column")
    if instructions(host.value) <= _CHEAP_EPILOGUE:
        yield Specialize(name, "row")
        yield Unroll(name, "row")
    yield Unroll(name, "vector")
    yield Vectorize(name, "lane")
    tasks = (*(axis.name for axis in batch), "block", *(() if rows_stream else ("panel",)))
    yield Parallelize(name, tasks)

    yield from _register_tile(product.stage, tile)
    yield ComputeAt(product.stage.name, name, middle[-1])
    if computes_rows:
        yield from _row_producers(definition, host, product, tile, machine)
    elif packing:
        yield from schedule_inner(packing, machine)
        yield ComputeAt(packing.name, name, "panel")
    elif not rows_stream and sym.bounds(rows.extent)[1] > tile.rows:
        # With one tile of rows the weights are a plain stream, which the hardware follows better.
        yield Prefetch(product.stage.name, product.panels.buffer.name, ahead="panel", spread="tile")


def _row_producers(
    definition: Definition, host: Stage, product: Contraction, tile: _Tile, machine: Machine
) -> Iterator[Primitive]:
    """Attention: a tile's rows of scores exist only for that tile, and a block packs once."""
    stages = upstream(definition, product.stage)
    contractions = [product, *filter(None, map(as_contraction, stages))]
    packed = {contraction.panels.buffer for contraction in contractions}
    for stage in stages:
        if as_contraction(stage):
            own = _choose_tile(tile.rows, stage.axes[-1].extent, machine, stage)
            yield from _register_tile(stage, own)
        else:
            yield from schedule_inner(stage, machine)
        yield ComputeAt(stage.name, host.name, "block" if stage.buffer in packed else "tile")


def _register_tile(stage: Stage, tile: _Tile) -> Iterator[Primitive]:
    name, (rows, columns) = stage.name, stage.axes[-2:]
    depth = [axis.name for axis in stage.reduced]
    yield Align(name, columns.name, tile.lanes if isinstance(columns.extent, int) else PANEL)
    yield Split(name, rows.name, "tile", "row", tile.rows)
    yield Split(name, columns.name, "panel", "column", tile.columns)
    yield Split(name, "column", "vector", "lane", tile.lanes)
    unrolled = ["row", "vector"]
    if sym.mod(stage.reduced[-1].extent, _DEPTH_UNROLL) == 0:
        yield Split(name, depth.pop(), "steps", "step", _DEPTH_UNROLL)
        depth += ["steps", "step"]
        unrolled.append("step")
    yield Reorder(name, ("panel", "tile", *depth, "row", "vector", "lane"))
    yield Specialize(name, "row", every=True)
    yield Specialize(name, "column")
    yield from (Unroll(name, loop) for loop in unrolled)
    yield Vectorize(name, "lane")


def _choose_tile(rows: Dim, columns: Dim, machine: Machine, stage: Stage) -> _Tile:
    lanes = min(machine.lanes(stage.buffer.dtype), PANEL)
    most_rows = int(min(max(sym.bounds(rows)[1], 1), _MAX_ROWS))
    tiles = []
    for vectors in range(1, _BUSY_ACCUMULATORS + 1):
        # Beside the accumulators: one line of the panels and one broadcast, unless a single row
        # lets the multiply-add read the panels itself.
        height = min(most_rows, max((machine.vector_registers - vectors - 1) // vectors, 1))
        if isinstance(columns, int) or vectors == max(PANEL // lanes, 2):
            tiles.append(_Tile(height, vectors, lanes))
    return min(tiles, key=lambda tile: _relative_time(tile, rows, columns))


def _relative_time(tile: _Tile, rows: Dim, columns: Dim) -> float:
    """Issue slots for one step of the reduction over all tiles, the short ones included."""
    height = rows if isinstance(rows, int) else tile.rows * 1000
    width = -(-columns // tile.lanes) if isinstance(columns, int) else tile.vectors
    time = 0.0
    for r, row_tiles in ((tile.rows, height // tile.rows), (height % tile.rows, 1)):
        for v, column_tiles in ((tile.vectors, width // tile.vectors), (width % tile.vectors, 1)):
            if r and v:
                # Loads rarely limit a tile, but those from the panels come from further away.
                slots = max(r * v, r + v, _BUSY_ACCUMULATORS) + 0.1 * r + 0.4 * v
                slots += 0.3 * max(r - _EASY_ROWS, 0)
                time += slots * row_tiles * column_tiles
    return time / max(height * width, 1)


def _has_small_weights(product: Contraction, machine: Machine) -> bool:
    """With the weights fixed in cache only rows are shared out, so larger ones need many rows."""
    rows = product.stage.axes[-2].extent
    fewest = sym.evaluate(rows, dict.fromkeys(sym.symbols(rows), 1))
    nbytes = sym.bounds(product.panels.buffer.shape[0])[1] * product.panels.dtype.itemsize
    return nbytes <= machine.l2_bytes // (2 if fewest >= _MANY_ROWS else 8)


def _rows_in_cache(product: Contraction, machine: Machine) -> int:
    """How many rows of the left operand stay in L2 while the panels stream past them."""
    depth = product.stage.reduced[-1].extent
    row_bytes = (depth if isinstance(depth, int) else _ASSUMED_DEPTH) * product.left.dtype.itemsize
    least, most = _BLOCK_ROWS
    return min(max(machine.l2_bytes // 2 // max(row_bytes, 1), least), most)
