"""Generic tilings of any stage, and of the reduction whose epilogue it is.

Each axis is split into blocks, which are tasks, and a block into tiles. One axis of a tile is
vectorised, and one more may be unrolled. The reduction fills one tile at a time in registers, or is
itself split into blocks, each of which passes over all of a task's tiles.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from lissom.compiler import sym
from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.schedule.rowwise import schedule_producer
from lissom.compiler.backends.cpu.schedule.vectors import vectorize
from lissom.compiler.backends.patterns import as_contraction, exclusive_producers, fused_reduction
from lissom.compiler.backends.search import Chooser, T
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
    Warm,
)
from lissom.compiler.loop.stage import Axis, Definition, Stage, Term
from lissom.compiler.loop.strides import count_gathers
from lissom.compiler.sym import Symbol

_TILES_PER_BLOCK = (1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 44, 64, 128, 256, 1024)
_UNROLLED_ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14)
_VECTORS = (1, 2, 3, 4, 5, 6, 7, 8)
_REDUCTION_BLOCKS = (4, 8, 16, 32, 64, 128, 256, 512, 1024)
_SHORT_SUM = 7
_LONG_TERM_ROWS = 8


def can_tile(definition: Definition, root: Stage) -> bool:
    """False if other reductions feed it, as in a norm, since those need whole rows."""
    reduction = fused_reduction(definition, root)
    others = (x for x in exclusive_producers(definition, root) if x is not reduction)
    return any(axis.extent != 1 for axis in root.axes) and not any(x.reduced for x in others)


class Tiling:
    def __init__(
        self,
        definition: Definition,
        root: Stage,
        sizes: Mapping[Symbol, int],
        machine: Machine,
        chooser: Chooser,
    ) -> None:
        self._definition, self._root, self._machine = definition, root, machine
        self._sizes, self._chooser = sizes, chooser
        self._reduction = fused_reduction(definition, root)
        self._main = main = self._reduction or root
        self._axes = axes = [axis for axis in root.axes if axis.extent != 1]

        own = {axis.name: axis for axis in main.axes}
        strided = {axis.name: count_gathers(main, own[axis.name]) for axis in axes}
        tested = sym.symbols(main.condition) if main.reduced else ()
        free = [axis for axis in axes if own[axis.name].symbol not in tested] or axes
        fewest = min(strided[axis.name] for axis in free)
        self._vector_axis = self._axis("along", [x for x in free if strided[x.name] == fewest])
        lanes = machine.lanes(main.buffer.dtype)
        self._lanes = self._choose("lanes", [max(lanes // 2, 2), *[lanes] * 4, lanes * 2])
        # A term of many instructions takes too long to compile in many copies.
        self._has_long_terms = (main.term or Term()).lines > 1
        counts = _VECTORS[:1] if self._has_long_terms else _VECTORS
        vectors = self._choose("vectors", self._up_to_size(counts, self._vector_axis, self._lanes))
        self._factors = {self._vector_axis.name: vectors * self._lanes}
        others = [axis for axis in axes if axis is not self._vector_axis]
        self._row_axis = self._axis("across", others) if others else None
        if self._row_axis:
            fitting = 2 * machine.vector_registers // vectors
            most = _LONG_TERM_ROWS if self._has_long_terms else fitting
            rows = [n for n in self._up_to_size(_UNROLLED_ROWS, self._row_axis) if n <= most]
            self._factors[self._row_axis.name] = self._choose("rows", rows)
        self._tiled = self._chooser.order(f"{root.name}.tiles", [axis.name for axis in axes])

    def steps(self) -> Iterator[Primitive]:
        root, name = self._root, self._root.name
        yield from self._register_splits(root)
        for axis in self._axes:
            counts = self._up_to_size(_TILES_PER_BLOCK, axis, self._factors.get(axis.name, 1))
            count, even = (
                self._choose(f"{axis.name}.tiles", counts),
                self._flip(f"{axis.name}.even"),
            )
            yield Split(
                name, self._tiles(axis.name), f"{axis.name}_block", f"{axis.name}_tile", count, even
            )
        order = self._chooser.order(f"{name}.blocks", [axis.name for axis in self._axes])
        blocks, tiles = [f"{x}_block" for x in order], [f"{x}_tile" for x in self._tiled]
        units = [axis.name for axis in root.axes if axis.extent == 1]
        if root.reduced:
            yield from self._reduce(root, [*units, *blocks], tiles)
        else:
            yield Reorder(name, (*blocks, *tiles, *self._registers()))
            yield from self._mark_registers(root, unrolls_rows=self._flip("unrolled"))
        yield Parallelize(name, (*units, *blocks))

        site = tiles[-1]
        if reduction := self._reduction:
            site = blocks[-1] if self._flip("by block") else site
            yield from self._reduction_steps(reduction, site, tiles)
        if not root.reduced and self._flip("warm"):
            yield Warm(name, tiles[-1])
        loops = [blocks[-1], *tiles]
        for stage in exclusive_producers(self._definition, root):
            if stage is not reduction:
                place = self._choose(
                    f"{stage.name}.place", ["root", *loops[: loops.index(site) + 1]]
                )
                if place == "root":
                    break  # and so is all that comes before it
                yield from schedule_producer(stage, self._machine)
                yield ComputeAt(stage.name, name, site := place)

    def _reduction_steps(self, stage: Stage, site: str, tiles: list[str]) -> Iterator[Primitive]:
        along = next(axis for axis in stage.axes if axis.name == self._vector_axis.name)
        if sym.mod(along.extent, self._lanes) == 0:
            yield Align(stage.name, along.name, self._lanes)
        yield from self._register_splits(stage)
        units = [axis.name for axis in self._root.axes if axis.extent == 1]
        yield from self._reduce(stage, units, [self._tiles(name) for name in self._tiled])
        yield ComputeAt(stage.name, self._root.name, site)
        product = as_contraction(stage)
        if product and self._row_axis and product.panels.buffer in self._definition.inputs:
            ahead, spread = f"{self._vector_axis.name}_tile", f"{self._row_axis.name}_tile"
            if site == tiles[-1] == spread and self._flip("prefetch"):
                yield Prefetch(stage.name, product.panels.buffer.name, ahead, spread)

    def _reduce(self, stage: Stage, outer: list[str], tiles: list[str]) -> Iterator[Primitive]:
        """Blocks of the reduction go outside the tiles, and the rest of it inside them."""
        name = stage.name
        depth = [axis for axis in stage.reduced if axis.extent != 1] or list(stage.reduced)
        loops, block_loops, unrolled = [axis.name for axis in depth], [], []
        lengths = [n for n in _REDUCTION_BLOCKS if n < sym.bounds(depth[-1].extent)[1]]
        if block := self._choose("stretch", [*lengths, *[0] * (1 + len(lengths))]):
            yield Split(name, loops[-1], "stretch", "term", block)
            block_loops, loops = [*loops[:-1], "stretch"], ["term"]
        elif len(loops) > 1 and self._flip("taps outside"):
            block_loops, loops = loops[:1], loops[1:]
        last = block or depth[-1].extent
        is_short = isinstance(last, int) and last <= _SHORT_SUM and not self._has_long_terms
        if is_short and self._flip("short unrolled"):
            unrolled = [loops[-1]]
        elif (step := self._choose("step", [1] if self._has_long_terms else [1, 2, 4])) > 1:
            yield Split(name, loops.pop(), "steps", "step", step)
            loops, unrolled = [*loops, "steps", "step"], ["step"]
        yield Reorder(name, (*outer, *block_loops, *tiles, *loops, *self._registers()))
        if unrolled == ["step"]:
            yield Specialize(name, "step")
        yield from (Unroll(name, x, interleaved=self._flip("interleaved")) for x in unrolled)
        yield from self._mark_registers(stage, unrolls_rows=True)

    def _register_splits(self, stage: Stage) -> Iterator[Primitive]:
        for axis, inner in ((self._vector_axis, "column"), (self._row_axis, "row")):
            if axis:
                factor = self._factors[axis.name]
                yield Split(stage.name, axis.name, self._tiles(axis.name), inner, factor)
        yield Split(stage.name, "column", "vector", "lane", self._lanes)

    def _mark_registers(self, stage: Stage, *, unrolls_rows: bool) -> Iterator[Primitive]:
        yield Specialize(stage.name, "column")
        if self._row_axis and unrolls_rows:
            yield Specialize(stage.name, "row", every=bool(stage.reduced))
            yield Unroll(stage.name, "row")
        yield from vectorize(stage.name, ["vector"])

    def _registers(self) -> list[str]:
        return ["row", "vector", "lane"] if self._row_axis else ["vector", "lane"]

    def _tiles(self, axis: str) -> str:
        return f"{axis}_tiles" if axis in self._factors else axis

    def _up_to_size(self, options: Sequence[int], axis: Axis, unit: int = 1) -> list[int]:
        """The options that are less than the axis needs, plus its whole and its half."""
        needed = max(-(-sym.evaluate(axis.extent, self._sizes) // unit), 1)
        ends = [n for n in (-(-needed // 2), needed) if n <= options[-1]]
        return sorted({*(n for n in options if n < needed), *ends})

    def _axis(self, name: str, axes: Sequence[Axis]) -> Axis:
        chosen = self._choose(name, [axis.name for axis in axes])
        return next(axis for axis in axes if axis.name == chosen)

    def _choose(self, name: str, options: Sequence[T]) -> T:
        return self._chooser.choose(f"{self._root.name}.{name}", options)

    def _flip(self, name: str) -> bool:
        return self._chooser.flip(f"{self._root.name}.{name}")
