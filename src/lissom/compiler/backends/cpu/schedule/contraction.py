"""The schedule for matmul, batched matmul and convolution.

A register tile of some rows by some vectors runs through the whole reduction: each step broadcasts
one element for each row, and multiplies it by a line of the packed panels. The root stage is the
epilogue, which finishes the tile while it is still in registers or in L1.
"""

from __future__ import annotations

from collections.abc import Iterator

from lissom.compiler import sym
from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.schedule.outer_loop import outer_vector_axis
from lissom.compiler.backends.cpu.schedule.register_tiles import (
    choose_tile,
    has_ranged_depth,
    register_tile,
)
from lissom.compiler.backends.cpu.schedule.rowwise import (
    schedule_producer,
    vector_width,
)
from lissom.compiler.backends.cpu.schedule.vectors import split_vectors, vectorize
from lissom.compiler.backends.cpu.schedule.window import schedule_window
from lissom.compiler.backends.patterns import (
    Contraction,
    producer_of,
    window_reduction,
)
from lissom.compiler.loop.cost import instructions
from lissom.compiler.loop.scalar import loads
from lissom.compiler.loop.schedule import (
    ComputeAt,
    Parallelize,
    Prefetch,
    Primitive,
    ReadAhead,
    Reorder,
    Specialize,
    Split,
    Unroll,
    Warm,
)
from lissom.compiler.loop.stage import Definition, Stage, Term

_CHEAP_EPILOGUE = 10
_WINDOW_BLOCK_ROWS = 192
_HALO_BLOCK_ROWS = 256
"""A block of a 1-D convolution also copies its neighbours' edges, which are few beside these."""
_HALO_L2_DIVISOR = 8
_MANY_ROWS = 192
_BLOCK_ROWS = (132, 264)
"""The range of a block's rows. Fewer would reread the weights too often, even to stay in L2."""
_ASSUMED_DEPTH = 512
_TALL_TILES = 4
"""With this many full tiles, the speed of a remainder hardly matters."""
_IMAGE_AXES = 3
"""Rows that depend on this many sizes are taken for pixels: a batch, a height and a width."""


def schedule_contraction(
    definition: Definition, root: Stage, product: Contraction, machine: Machine
) -> Iterator[Primitive]:
    """One operand stays in cache while the other streams past it.

    Usually a block of rows stays, and a task is that block by one panel. Small weights stay
    instead, so that the result is written in order.
    Rows that come from a depthwise convolution are computed for each block. Where the weights stay,
    so are rows that are scaled, gated or padded first, which saves a pass over memory.
    """
    left = producer_of(definition, product.left.buffer)
    window = left and window_reduction(definition, left)
    packing = producer_of(definition, product.panels.buffer)
    *batch, rows, columns = root.axes
    tile = choose_tile(rows.extent, columns.extent, machine, product.stage)
    weight_stationary = bool(window) or (not packing and is_weight_stationary(product, machine))
    copies_rows = left and not (window or packing) and _reads_own_rows(definition, product, left)
    has_halo = copies_rows and product.left.index[-2] != product.stage.axes[-2].symbol
    if window:
        most = _WINDOW_BLOCK_ROWS
    elif has_halo and _weight_bytes(product) <= machine.l2_bytes // _HALO_L2_DIVISOR:
        weight_stationary, most = True, _HALO_BLOCK_ROWS
    else:
        copies_rows = copies_rows and not has_halo
        most = tile.rows if weight_stationary else _rows_in_cache(product, machine)
    name = root.name
    is_doubled = vector_width(root, machine) > machine.lanes(root.buffer.dtype)
    lanes = tile.lanes * (2 if is_doubled and tile.vectors % 2 == 0 else 1)

    yield Split(name, rows.name, "tiles", "row", tile.rows)
    yield Split(name, "tiles", "block", "tile", max(most // tile.rows, 1), even=True)
    yield from split_vectors(name, columns.name, "panel", "column", tile.columns, lanes)
    middle = ("tile", "panel") if weight_stationary else ("panel", "tile")
    outer = [*(axis.name for axis in batch), "block"]
    if weight_stationary and not window and _has_groups_within_rows(root):
        outer.reverse()
    yield Reorder(name, (*outer, *middle, "row", "vector", "lane"))
    yield Specialize(name, "column")
    if instructions(root.value) <= _CHEAP_EPILOGUE:
        yield Specialize(name, "row")
        yield Unroll(name, "row")
    yield from vectorize(name, ["vector"])
    yield Parallelize(name, (*outer, *(() if weight_stationary else ("panel",))))
    yield Warm(name, middle[-1])

    may_be_short = not (window or is_tall(rows.extent, tile.rows))
    yield from register_tile(product.stage, tile, may_be_short=may_be_short)
    yield ComputeAt(product.stage.name, name, middle[-1])
    read_ahead = ReadAhead(
        product.stage.name, product.panels.buffer.name, machine.prefetches_by_page
    )
    if left and copies_rows and weight_stationary:
        yield from schedule_producer(left, machine)
        yield ComputeAt(left.name, name, outer[-1])
    if left and window:
        site = ComputeAt(left.name, name, "block")
        yield from schedule_window(definition, left, window, machine, site)
    elif packing:
        yield from _pack(definition, packing, machine)
        yield ComputeAt(packing.name, name, "panel")
    elif (product.stage.term or Term()).lines != 1:
        yield read_ahead
    elif not weight_stationary:
        if sym.bounds(rows.extent)[1] > tile.rows:
            yield Prefetch(product.stage.name, product.panels.buffer.name, "panel", "tile")
        if definition.is_cold:  # prefetching slows down plain weights that are already cached
            yield read_ahead


def _reads_own_rows(definition: Definition, product: Contraction, left: Stage) -> bool:
    """Whether `left` is a pointwise stage, of which some rows of the result read only some rows."""
    *batch, rows, _ = product.stage.axes
    *outer, row, _ = product.left.index
    return (
        not left.reduced
        and definition.consumers(left) == [product.stage]
        and bool(sym.stride(row, rows.symbol))
        and all(axis.extent == 1 or axis.symbol in sym.symbols(*outer) for axis in batch)
    )


def _pack(definition: Definition, stage: Stage, machine: Machine) -> Iterator[Primitive]:
    yield from schedule_producer(stage, machine)
    source = next((x.buffer for x in loads(stage.value)), None)
    if source in definition.inputs and source and outer_vector_axis(stage, machine):
        yield ReadAhead(stage.name, source.name, machine.prefetches_by_page)


def _has_groups_within_rows(root: Stage) -> bool:
    """Whether a row of the result holds the columns of each product in turn, as a pixel does.

    If groups were the outer loop, threads would write to the same cache lines.
    """
    *batch, _, columns = root.axes
    return len(batch) == 1 and sym.stride(root.position[0], batch[0].symbol) == columns.extent


def is_tall(rows: sym.Dim, tile_rows: int) -> bool:
    is_image = len(sym.symbols(rows)) >= _IMAGE_AXES
    return is_image or sym.estimate(rows, 1) >= _TALL_TILES * tile_rows


def is_weight_stationary(product: Contraction, machine: Machine) -> bool:
    """Whether the weights stay in cache. Tasks then split only rows, so large ones need many."""
    fewest = sym.estimate(product.stage.axes[-2].extent, 1)
    # The larger the weights, the more rows it takes to pay for each thread reading all of them.
    l2_divisor = 2 if fewest >= _MANY_ROWS else 8 if fewest > 1 else 32
    return _weight_bytes(product) <= machine.l2_bytes // l2_divisor


def _weight_bytes(product: Contraction) -> float:
    return sym.bounds(product.panels.buffer.shape[0])[1] * product.panels.dtype.itemsize


def _rows_in_cache(product: Contraction, machine: Machine) -> int:
    """How many rows of the left operand stay in L2 while the panels stream past them."""
    depth = product.stage.reduced[-1].extent
    depth *= (product.stage.term or Term()).products
    if not isinstance(depth, int):
        depth = int(sym.bounds(depth)[1]) if has_ranged_depth(product.stage) else _ASSUMED_DEPTH
    row_bytes = depth * product.left.dtype.itemsize
    least, most = _BLOCK_ROWS
    return min(max(machine.l2_bytes // 2 // max(row_bytes, 1), least), most)
