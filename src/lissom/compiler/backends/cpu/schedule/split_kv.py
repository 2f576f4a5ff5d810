"""Adds a split-KV variant to attention kernels, for few queries and many keys, as in decoding.

Heads and rows are then too few to occupy the threads, and reading the keys and values takes all the
time. So this variant splits the keys among the threads, in four parallel steps: the scores, their
softmax, a product for each chunk of the values, and the sum of those. The sizes alone choose the
variant, so that results do not depend on the number of threads.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from lissom.compiler import sym
from lissom.compiler.backends.cpu.schedule.dot_product import is_dot_product
from lissom.compiler.backends.patterns import (
    Contraction,
    all_producers,
    as_contraction,
    producer_of,
    vectorizable_reduction,
)
from lissom.compiler.kernels.source import needed_stages
from lissom.compiler.loop import scalar
from lissom.compiler.loop.inline import inlining, value_at
from lissom.compiler.loop.scalar import Buffer, Fn, Load, Scalar
from lissom.compiler.loop.stage import PANEL, Axis, Definition, Stage, Term, own_index
from lissom.compiler.sym import Dim

_MAX_QUERY_ROWS = 16
_CHUNK_KEYS = 128
_KEYS_PER_ROW = 64
"""With fewer keys per query, the extra steps cost more than they save, as in any encoder."""
_SCORES_PER_KEY = 256
_VALUES_PER_SCORE = 8


def with_split_kv_variant(definition: Definition) -> Definition:
    """Adds the variant's stages to an attention kernel. Other kernels are unchanged."""
    product = _last_of_two_products(definition)
    splits = _split_condition(product) if product else 0
    if product is None or splits == 0:
        return definition
    usual = [dataclasses.replace(stage, when=1 - splits) for stage in definition.stages]
    stages = needed_stages([*_split_stages(definition, product.stage)], definition.output)
    own = (dataclasses.replace(stage, when=splits) for stage in _renamed(stages, definition.output))
    return dataclasses.replace(definition, stages=tuple(x for x in (*usual, *own) if x.when != 0))


def _last_of_two_products(definition: Definition) -> Contraction | None:
    stage = vectorizable_reduction(definition, definition.stages[-1]) if definition.stages else None
    if stage is None or len(stage.reduced) != 1:
        return None
    follows_product = any(map(as_contraction, all_producers(definition, stage)))
    return as_contraction(stage) if follows_product else None


def _split_condition(product: Contraction) -> Dim:
    rows, terms = product.stage.axes[-2].extent, product.stage.reduced[0].extent
    is_long = sym.at_least(terms, _CHUNK_KEYS + _KEYS_PER_ROW * rows)
    return sym.at_least(_MAX_QUERY_ROWS, rows) * is_long * _scores_fit(product)


def _scores_fit(product: Contraction) -> Dim:
    """All scores are in memory at once, so they must be few, or few relative to the values."""
    *batch, rows, columns = product.stage.axes
    own = [axis for axis in batch if axis.symbol in sym.symbols(*product.panels.index)]
    scores = sym.product(axis.extent for axis in (*batch, rows))
    values = sym.product(axis.extent for axis in (*own, columns))
    limit = sym.maximum(_SCORES_PER_KEY, sym.floordiv(values, _VALUES_PER_SCORE))
    return sym.at_least(limit, scores)


def _split_stages(definition: Definition, last: Stage) -> Iterator[Stage]:
    """Each product is a step of its own, and so is the stage that computes its left operand."""
    lefts = {x.left.buffer for x in map(as_contraction, definition.stages) if x}
    for stage in definition.stages:
        if stage is last:
            yield from _in_chunks(stage)
        elif product := as_contraction(stage):
            yield from _unpacked(definition, product) or _with_epilogue(stage)
        else:
            yield dataclasses.replace(stage, compute_root=stage.buffer in lefts)


def _unpacked(definition: Definition, product: Contraction) -> list[Stage]:
    """The product as dot products with the unpacked keys, or nothing if that would be slow."""
    stage, packing = product.stage, producer_of(definition, product.panels.buffer)
    if packing is None or stage.term != Term():
        return []
    *others, padded = stage.axes
    columns = Axis(padded.name, _columns_in_use(definition, stage))
    axes = (*others, columns)
    value = value_at(inlining(stage, [packing]).value, [padded], own_index([columns]))
    direct = Stage(stage.name, stage.buffer, axes, own_index(axes), value, Fn.ADD, stage.reduced)
    return [dataclasses.replace(direct, compute_root=True)] if is_dot_product(direct) else []


def _columns_in_use(definition: Definition, product: Stage) -> Dim:
    """The number of columns, without the padding of the last panel."""
    ends = {
        next((x.extent for x in reader.all_axes if x.symbol == load.index[-1]), None)
        for reader in definition.consumers(product)
        for load in scalar.loads(reader.value)
        if load.buffer is product.buffer
    }
    end = ends.pop() if len(ends) == 1 else None
    padded = product.axes[-1].extent
    return end if end is not None and sym.round_up(end, PANEL) == padded else padded


def _with_epilogue(product: Stage) -> tuple[Stage, Stage]:
    """The product, and the stage that a contraction's schedule needs to store its tiles."""
    name = f"{product.name}_tiles"
    tiles = dataclasses.replace(product.buffer, name=name)
    stored = scalar.load(tiles, product.position)
    epilogue = Stage(product.name, product.buffer, product.axes, product.position, stored)
    producer = dataclasses.replace(product, name=name, buffer=tiles)
    return producer, dataclasses.replace(epilogue, compute_root=True)


def _in_chunks(product: Stage) -> Iterator[Stage]:
    [depth], (*batch, rows, columns) = product.reduced, product.axes
    chunk = Axis("piece", sym.ceildiv(depth.extent, _CHUNK_KEYS))
    within = Axis(depth.name, _CHUNK_KEYS)
    term = chunk.symbol * _CHUNK_KEYS + within.symbol
    axes, value = (
        (*batch, chunk, rows, columns),
        scalar.substitute(product.value, {depth.symbol: term}),
    )
    exists = sym.at_least(depth.extent - 1, term)
    parts = Stage.temporary(f"{product.name}_parts", axes, value, reducer=Fn.ADD, term=product.term)
    yield from _with_epilogue(dataclasses.replace(parts, reduced=(within,), condition=exists))
    part = scalar.load(parts.buffer, parts.position)
    yield dataclasses.replace(product, value=part, reduced=(chunk,), term=None)


def _renamed(stages: Sequence[Stage], output: Buffer) -> Iterator[Stage]:
    """Prefixes the names, so that the stages can share a kernel with the usual variant's."""
    buffers: Mapping[Buffer, Buffer] = {
        stage.buffer: dataclasses.replace(stage.buffer, name=f"few_{stage.name}")
        for stage in stages
        if stage.buffer is not output
    }

    def moved(node: Scalar) -> Scalar:
        if isinstance(node, Load) and node.buffer in buffers:
            return scalar.load(buffers[node.buffer], node.index)
        return node

    for stage in stages:
        yield dataclasses.replace(
            stage,
            name=f"few_{stage.name}",
            buffer=buffers.get(stage.buffer, output),
            value=scalar.transform(stage.value, moved),
        )
