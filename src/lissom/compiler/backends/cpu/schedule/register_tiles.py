"""The innermost loops of a contraction: some rows by some vectors of accumulators."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lissom.compiler import sym
from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.schedule.vectors import split_vectors, vectorize
from lissom.compiler.loop.schedule import Align, Primitive, Reorder, Specialize, Split, Unroll
from lissom.compiler.loop.stage import PANEL, Stage, Term
from lissom.compiler.sym import Dim

_MAX_ROWS = 8
"""Each row takes a general register for its address."""
_ADDRESS_REGISTERS = 14
"""With more addresses in its loop, LLVM orders a tile so that its accumulators spill."""
_CONFLICT_FREE_ROWS = 6
"""More rows, at a stride that is a power of two, evict the panels from their set in L1."""
_MIN_ACCUMULATORS = 8
"""With fewer, the multiply-add units stall on their own latency."""
_SPILLING_ROWS = 6
"""Even if one vector of columns fills the registers, this many rows share its decoding."""
_DEPTH_UNROLL = 2
_LONG_DEPTH = 256


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int
    partial_sums: int = 1
    """How many accumulators one result may have, which take the steps of its sum in turn."""

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def register_tile(stage: Stage, tile: Tile, *, may_be_short: bool = False) -> Iterator[Primitive]:
    """One tile that skips its missing rows serves all remainders, which halves the code.

    Its branches take up to 5% more time. So each remainder gets its own tile if the product
    `may_be_short`, with so few rows that it is little but the remainder, or has weights to decode.
    """
    name, (rows, columns) = stage.name, stage.axes[-2:]
    depth = [axis.name for axis in stage.reduced]
    yield Align(name, columns.name, tile.lanes if isinstance(columns.extent, int) else PANEL)
    yield Split(name, rows.name, "tile", "row", tile.rows)
    yield from split_vectors(name, columns.name, "panel", "column", tile.columns, tile.lanes)
    unrolled = ["row", "vector"]
    lines = (stage.term or Term()).lines
    if lines == 0:
        unrolled.append(depth[-1])
    elif may_be_short and tile.partial_sums > 1:
        yield Split(name, depth.pop(), "steps", "partial", tile.partial_sums)
        depth += ["steps", "partial"]
    elif lines == 1 and sym.mod(stage.reduced[-1].extent, _DEPTH_UNROLL) == 0:
        yield Split(name, depth.pop(), "steps", "step", _DEPTH_UNROLL)
        depth += ["steps", "step"]
        unrolled.append("step")
    yield Reorder(name, ("panel", "tile", *depth, "row", "vector", "lane"))
    is_encoded = stage.term not in (None, Term())
    yield Specialize(name, "row", every=may_be_short or is_encoded)
    yield Specialize(name, "column")
    if "partial" in depth:
        yield Unroll(name, "partial", interleaved=True)
    yield from vectorize(name, unrolled)


def choose_tile(rows: Dim, columns: Dim, machine: Machine, stage: Stage) -> Tile:
    lanes = min(machine.lanes(stage.buffer.dtype), PANEL)
    most_rows = int(min(max(sym.bounds(rows)[1], 1), _MAX_ROWS))
    term, tiles = stage.term or Term(), []
    # Without the instruction, each side is taken apart into two registers.
    parts = 2 if term.dot and term.dot not in machine.dots else 1
    # A tall matrix gains nothing from a wide tile, and without one it can share a kernel.
    is_tall = len(stage.axes) == 2 and term == Term() and sym.bounds(rows)[0] >= 4 * _MAX_ROWS
    is_narrow = is_tall or has_ranged_depth(stage)
    for vectors in range(1, _MIN_ACCUMULATORS + 1):
        # Besides the accumulators, registers hold one line of the panels and one broadcast.
        free = machine.vector_registers - parts * (vectors * term.registers + 1)
        height = min(most_rows, max(free // vectors, _SPILLING_ROWS if vectors == 1 else 1))
        if vectors > 1 and term.lines > 1:
            break  # Such terms are independent chains, which LLVM interleaves until it spills.
        if height + 2 * vectors > _ADDRESS_REGISTERS and is_narrow:
            continue  # With a ranged depth, each vector's panel and prefetch has its own address.
        is_whole = 0 in (PANEL % (vectors * lanes), sym.mod(columns, vectors * lanes))
        if isinstance(columns, int) or vectors == 2 or is_whole:
            tiles.append(Tile(height, vectors, lanes))
    best = min(tiles, key=lambda tile: _relative_time(tile, rows, columns))
    return replace(best, partial_sums=_partial_sums(best, rows, columns, machine, stage))


def _partial_sums(tile: Tile, rows: Dim, columns: Dim, machine: Machine, stage: Stage) -> int:
    """One row by one panel is a single chain of multiply-adds, unless its sum is split."""
    depth = stage.reduced[-1].extent
    is_chain = sym.estimate(rows, 1) == 1 and sym.bounds(columns)[1] <= PANEL
    if not is_chain or stage.term != Term() or sym.bounds(depth)[0] < _LONG_DEPTH:
        return 1
    most = (machine.vector_registers - tile.vectors - 1) // (tile.rows * tile.vectors)
    return next((n for n in (4, 2) if n <= most and sym.mod(depth, n) == 0), 1)


def has_ranged_depth(stage: Stage) -> bool:
    """Whether the depth is one of several known ones, as in a kernel that products share."""
    shortest, longest = sym.bounds(stage.reduced[-1].extent)
    return PANEL <= shortest < longest < sym.MAX_SIZE


def _relative_time(tile: Tile, rows: Dim, columns: Dim) -> float:
    """Issue slots for one step of the reduction over all tiles, the short ones included."""
    height = rows if isinstance(rows, int) else tile.rows * 1000
    width = -(-columns // tile.lanes) if isinstance(columns, int) else tile.vectors
    time = 0.0
    for r, row_tiles in ((tile.rows, height // tile.rows), (height % tile.rows, 1)):
        for v, column_tiles in ((tile.vectors, width // tile.vectors), (width % tile.vectors, 1)):
            if r and v:
                # Loads rarely limit a tile, but those from the panels come from further away.
                slots = max(r * v, r + v, _MIN_ACCUMULATORS) + 0.1 * r + 0.4 * v
                slots += 0.3 * max(r - _CONFLICT_FREE_ROWS, 0)
                time += slots * row_tiles * column_tiles
    return time / max(height * width, 1)
