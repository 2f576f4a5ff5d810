"""Attention on a GPU: a work-group takes a tile of queries, or a chunk of keys for a few."""

from __future__ import annotations

import functools

from lissom.compiler import sym
from lissom.compiler.backends.attention.schedule import (
    FEW_ROWS,
    KeyChunks,
    divides_keys,
    write_tiles,
)
from lissom.compiler.backends.attention.softmax import OnlineSoftmax
from lissom.compiler.backends.attention.visibility import Run
from lissom.compiler.backends.gpu.attention.group_tile import GroupTile
from lissom.compiler.backends.gpu.context import GpuLimits
from lissom.compiler.backends.gpu.group_builder import GroupBuilder
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.loop.attention import AttentionDefinition
from lissom.compiler.loop.scalar import F64, Fn, call
from lissom.compiler.loop.summation import MAX_TERMS
from lissom.compiler.ops import Attention
from lissom.compiler.passes.attention import decompose_attention
from lissom.compiler.sym import Dim

_ITEMS = 128
_LOCAL_BYTES = 32 << 10
_MAX_WIDTH = 256
"""The sums of wider values would not fit in registers."""
_MAX_TERMS_READ = 16
"""Each takes up to three of a kernel's limited arguments."""
_CHUNK_KEYS = 256


def attention_rules(gpu: GpuLimits) -> tuple[Rule, ...]:
    """Writes out the attention that has no kernel on that device."""

    def unless_supported(builder: Builder, op: Attention, *inputs: Value) -> Value | None:
        dtypes = [*(x.dtype for x in inputs), *(step.dtype for step in op.steps if step.dtype)]
        width, terms = inputs[2].shape[-1], op.named(inputs).terms
        fits = isinstance(width, int) and 0 < width <= _MAX_WIDTH and len(terms) <= _MAX_TERMS_READ
        has_room = gpu.group_items >= _ITEMS and gpu.local_bytes >= _LOCAL_BYTES
        is_supported = fits and has_room and F64 not in dtypes
        return None if is_supported else decompose_attention(builder, op, *inputs)

    return ((Attention, unless_supported),)


def with_attention_loops(definition: AttentionDefinition) -> AttentionDefinition:
    builder, problem = GroupBuilder(_ITEMS), definition.problem
    softmax, splits = OnlineSoftmax(problem, functools.partial(call, Fn.EXP)), divides_keys(problem)
    if splits != 0:
        _write_chunks(builder, softmax, splits)
    if splits != 1:
        rows_each = 4 if sym.bounds(problem.width)[1] <= _MAX_WIDTH // 2 else 2
        tile = GroupTile(builder, softmax, rows=(16, rows_each), run_keys=32)
        tiles = sym.ceildiv(problem.rows, tile.size)
        write_tiles(tile, tiles, problem.length, 1 - splits, measures_ahead=True)
    return definition.with_loops_of(builder)


def _write_chunks(builder: GroupBuilder, softmax: OnlineSoftmax, applies: Dim) -> None:
    """Chunks grow with a very long cache, so that the merge adds few enough terms."""
    problem = softmax.problem
    size = _CHUNK_KEYS * sym.maximum(sym.ceildiv(problem.length, _CHUNK_KEYS * MAX_TERMS), 1)
    chunks = KeyChunks(builder, softmax, size, applies)
    tile = GroupTile(builder, softmax, rows=(2, FEW_ROWS // 2), run_keys=64)
    with chunks.tasks(size) as (head, chunk, keys):
        tile.allocate(head)
        tile.start(0, counts_sink=False)
        with builder.loop(sym.ceildiv(keys.length, tile.run_keys)) as number:
            done = number * tile.run_keys
            count = builder.named(sym.minimum(keys.length - done, tile.run_keys))
            tile.add(Run(builder.named(keys.start + done), count))
        tile.finish()
        for row, column, place in tile.cells(tile.rows):
            part = (*head, row.offset, chunk)
            chunks.sums[(*part, column)] = tile.sums[place]
            with builder.only_if(sym.equal(column, 0)):
                chunks.store_softmax(part, tile.peaks[row.place], tile.totals[row.place])
    chunks.merge(problem.dtype)
