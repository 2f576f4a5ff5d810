"""A tile of attention on a CPU, with a query in each lane of a vector.

The scores are computed transposed, so the softmax needs no sum or maximum across lanes, and only
the queries are transposed. A task copies the keys and values that it visits into dense scratch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from lissom.compiler import sym
from lissom.compiler.backends.attention.schedule import write_tiles
from lissom.compiler.backends.attention.softmax import OnlineSoftmax
from lissom.compiler.backends.attention.tile import Cell, Row, Tile
from lissom.compiler.backends.attention.visibility import BLOCK, Run
from lissom.compiler.backends.cpu.attention.products import Matrix, Products
from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.loop.attention import varying_axes
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.narrow import bf16
from lissom.compiler.loop.scalar import (
    BOOL,
    F32,
    I32,
    U32,
    Call,
    DType,
    Fn,
    Scalar,
    call,
    cast,
    guard,
    join,
    literal,
)
from lissom.compiler.loop.stage import THREADS, Operand
from lissom.compiler.sym import Dim, Shape

_TILE_VECTORS = 3
_RUN_KEYS = 4 * BLOCK
"""A run's scores and values stay in L1."""
_HEADS_PER_THREAD = 4
_MANY_REGISTERS = 32


class VectorTile(Tile):
    run_keys = _RUN_KEYS
    runs_per_carry = 256

    def __init__(self, builder: LoopBuilder, softmax: OnlineSoftmax, machine: Machine) -> None:
        super().__init__(builder, softmax)
        problem = self.problem
        self._lanes = lanes = machine.lanes(problem.dtype)
        self.size = _TILE_VECTORS * lanes
        self._tiles = sym.ceildiv(problem.rows, self.size)
        self._products = Products(builder, problem.dtype, lanes)
        has_many = machine.vector_registers >= _MANY_REGISTERS
        self._tile_keys = 8 if has_many else 4
        self._value_vectors = 5 if has_many else 3
        is_narrow = sym.bounds(problem.width)[1] <= 2 * lanes
        self._value_rows = min(8 if has_many and is_narrow else 4, lanes)
        uses_dots = problem.in_bf16 and problem.dtype == F32 and Fn.DOT_BF16 in machine.dots
        self._per_word = 2 if uses_dots and sym.mod(problem.depth, 2) == 0 else 1
        """How many elements of a product's operands one word holds."""
        self._word_dtype = U32 if self._per_word == 2 else problem.dtype
        self._depth = sym.floordiv(problem.depth, self._per_word)
        self._width = self._products.padded(problem.width, self._value_vectors)

    def write(self, applies: Dim) -> None:
        """Each task copies its keys again, so heads are only divided if threads need that."""
        problem = self.problem
        heads = sym.maximum(sym.product(problem.batch), 1)
        is_even = sym.at_least(heads, _HEADS_PER_THREAD * THREADS) * sym.equal(
            sym.mod(heads, THREADS), 0
        )
        suffices = sym.maximum(is_even, sym.at_least(heads, _HEADS_PER_THREAD**2 * THREADS))
        split = THREADS * sym.ceildiv(_HEADS_PER_THREAD, heads)
        self._parts = sym.maximum(sym.minimum(self._tiles, sym.select(suffices, 1, split)), 1)
        features = problem.depth + problem.width + 16
        head_cycles = (
            (problem.length + 16) * features * (sym.ceildiv(problem.rows, 2 * self._lanes))
        )
        cycles = sym.floordiv(head_cycles, self._parts)
        write_tiles(self, self._parts, cycles, applies, measures_ahead=False)

    def _in_word(self, word: Dim) -> list[Dim]:
        return [word * self._per_word + n for n in range(self._per_word)]

    def _word(self, elements: Sequence[Scalar]) -> Scalar:
        if self._per_word == 1:
            return elements[0]
        return join([Call(bf16(), Fn.TO_BF16, (x,)) for x in elements])

    def new_rows(self, name: str) -> MutableArray:
        return self.builder.scratch(name, self.problem.dtype, self.size)

    def each_row(self) -> Iterator[Row]:
        yield from (Row(x, x) for x in self.builder.elements(self.size, self._lanes))

    def peak(self, offset: Dim) -> Scalar:
        return self.peaks[offset]

    def new_sums(self, name: str) -> MutableArray:
        return self.builder.scratch(name, self.problem.dtype, self.size, self._width)

    def cells(self, rows: Dim) -> Iterator[Cell]:
        with self.builder.loop(rows) as offset:
            for column in self.builder.elements(self.problem.width, self._lanes):
                yield Cell(Row(offset, offset), column, (offset, column))

    def computed_rows(self) -> Dim:
        return sym.round_up(self.rows, self._value_rows)

    def allocate(self, head: Shape) -> None:
        super().allocate(head)
        builder, problem, rows = self.builder, self.problem, self.size
        self._keeps_keys = sym.at_least(self._tiles, self._parts + 1)
        """Whether a later tile reads the copies again. If not, each run overwrites the last."""
        blocks = sym.ceildiv(problem.length, BLOCK)
        held = sym.maximum(self._keeps_keys * blocks * BLOCK, self.run_keys)
        self._keys = builder.scratch(
            "keys", self._word_dtype, held, sym.round_up(self._depth, self._lanes)
        )
        words = sym.floordiv(held, self._per_word)
        self._values = builder.scratch("values", self._word_dtype, words, self._width)
        self._is_copied = builder.scratch("is_copied", I32, blocks + BLOCK)
        for at in builder.elements(blocks):
            self._is_copied[at] = literal(0, I32)
        self._queries = builder.scratch(
            "queries", self._word_dtype, sym.round_up(self._depth, self._lanes), rows
        )
        self._scores = builder.scratch("scores", problem.dtype, self.run_keys + 1, rows)
        self._weights = self._scores
        if self._per_word == 2:
            self._weights = builder.scratch("weights", U32, self.run_keys // 2, rows)
        self._staged = {
            x: builder.scratch("term", _staged_dtype(x), self.run_keys if by_key else 1, rows)
            for x in problem.terms
            for by_row, by_key in [varying_axes(x)[-2:]]
            if by_row
        }
        """The terms that differ by row, with the rows in lanes."""

    def start(self, first: Dim, *, counts_sink: bool = True) -> None:
        super().start(first, counts_sink=counts_sink)
        builder, problem, head = self.builder, self.problem, self.head
        self._vectors = builder.named(sym.ceildiv(self.rows, self._lanes))

        def query(row: Dim, word: Dim) -> Scalar:
            return self._word([problem.queries[(*head, row, at)] for at in self._in_word(word)])

        self._transpose(self._queries, self._depth, query)
        for term, staged in self._staged.items():
            if staged.shape[0] == 1:
                with builder.loop(self._vectors * self._lanes) as offset:
                    element = term[(*head, builder.named(self.row(offset)), 0)]
                    staged[0, offset] = cast(element, staged.buffer.dtype)

    def _transpose(self, target: MutableArray, columns: Dim, element: Matrix) -> None:
        """Sets `target[column, offset]` for the tile's rows, a square at a time."""
        builder, lanes = self.builder, self._lanes
        zero = literal(0, target.buffer.dtype)
        square = builder.scratch("square", target.buffer.dtype, lanes, target.shape[0])
        with builder.loop(self._vectors) as vector:
            with builder.loop(lanes) as offset:
                row = builder.named(self.row(vector * lanes + offset))
                for at in builder.elements(columns, lanes):
                    square[offset, at] = cast(element(row, at), zero.dtype)
            with (
                builder.loop(sym.ceildiv(columns, lanes)) as number,
                builder.unrolled(lanes) as copy,
                builder.lanes(lanes) as lane,
            ):
                column = number * lanes + lane
                target[column, vector * lanes + copy] = square[copy, column]

    def visit(self, run: Run) -> None:
        builder = self.builder
        slot = builder.named(self._keeps_keys * run.start)
        self._copy_keys(run, slot)
        for term, staged in self._staged.items():
            if staged.shape[0] != 1:
                self._transpose(staged, run.length, functools.partial(self._in_run, term, run))
        for vectors in self._vector_counts():
            self._multiply_keys(run, slot, vectors)
            self._update_softmax(run, vectors)
        self._add_values(run, slot)

    def _in_run(self, term: Operand, run: Run, row: Dim, key: Dim) -> Scalar:
        return term[(*self.head, row, run.start + key)]

    def _vector_counts(self) -> Iterator[int]:
        """Branches on the number of vectors that the tile's rows fill."""
        counts = set(range(1, _TILE_VECTORS + 1))
        if isinstance(rows := self.problem.rows, int):
            last = math.ceil(((rows - 1) % self.size + 1) / self._lanes)
            counts = {last, _TILE_VECTORS} if rows > self.size else {last}
        for count in sorted(counts):
            with self.builder.only_if(sym.equal(self._vectors, count)):
                yield count

    def _copy_keys(self, run: Run, slot: Dim) -> None:
        builder = self.builder
        with builder.loop(sym.ceildiv(run.length, BLOCK)) as block:
            number = sym.floordiv(run.start, BLOCK) + block
            with builder.only_if(self._is_copied[number] < 1):
                self._is_copied[number] = literal(1, I32)
                self._copy_block(run.start + block * BLOCK, slot + block * BLOCK)

    def _copy_block(self, first: Dim, slot: Dim) -> None:
        """The last block is filled up with zeros."""
        builder, problem, head = self.builder, self.problem, self.head

        def padded(key: Dim, element: Scalar) -> Scalar:
            return guard(sym.at_least(problem.length - 1, key), element, literal(0, element.dtype))

        with builder.loop(BLOCK) as n:
            for word in builder.elements(self._depth, self._lanes):
                parts = [problem.keys[(*head, first + n, at)] for at in self._in_word(word)]
                self._keys[slot + n, word] = padded(first + n, self._word(parts))
        with builder.loop(BLOCK // self._per_word) as word:
            for column in builder.elements(problem.width, self._lanes):
                keys = [first + n for n in self._in_word(word)]
                parts = [padded(key, problem.value(head, key, column)) for key in keys]
                self._values[sym.floordiv(slot, self._per_word) + word, column] = self._word(parts)

    def _multiply_keys(self, run: Run, slot: Dim, vectors: int) -> None:
        with self.builder.loop(sym.ceildiv(run.length, self._tile_keys)) as number:
            first = number * self._tile_keys
            self._products.across_columns(
                self._tile_keys,
                vectors,
                self._depth,
                lambda key, at: self._keys[slot + first + key, at],
                lambda at, offset: self._queries[at, offset],
                lambda key, offset, product: self._scores.put((first + key, offset), product),
            )

    def _terms(self, run: Run, key: Dim, offset: Dim) -> list[Scalar]:
        def element(term: Operand) -> Scalar:
            if (staged := self._staged.get(term)) is None:
                return self._in_run(term, run, 0, key)
            return cast(staged[key if staged.shape[0] != 1 else 0, offset], term.dtype)

        return [element(x) for x in self.problem.terms]

    def _update_softmax(self, run: Run, vectors: int) -> None:
        builder, problem, softmax, lanes = self.builder, self.problem, self.softmax, self._lanes
        scores, width = self._scores, vectors * lanes
        peaks, totals = (builder.registers(x, problem.dtype, width) for x in ("peak", "total"))

        def offsets() -> Iterator[Dim]:
            with builder.lanes(lanes) as lane:
                yield from (start + lane for start in range(0, width, lanes))

        for at in offsets():
            peaks[at], totals[at] = self.peaks[at], literal(0, problem.dtype)
            if self._per_word == 2:
                scores[run.length, at] = literal(-math.inf, problem.dtype)
        with builder.loop(run.length) as key:
            for at in offsets():
                product = scores[key, at]
                if (score := problem.score(product, self._terms(run, key, at))) is not product:
                    scores[key, at] = score
                peaks[at] = call(Fn.MAX_NUMBER, peaks[at], scores[key, at])
        with builder.loop(sym.ceildiv(run.length, self._per_word)) as word:
            weights = builder.registers("weight", problem.dtype, self._per_word * width)
            for at in offsets():
                for n, position in enumerate(self._in_word(word)):
                    weight = weights[n * width + at]
                    weights[n * width + at] = softmax.weight(scores[position, at], peaks[at])
                    totals[at] += weight
                    terms = self._terms(run, sym.minimum(position, run.length - 1), at)
                    weights[n * width + at] = problem.gated(terms, softmax.for_values(weight))
                self._weights[word, at] = self._word(
                    [weights[n * width + at] for n in range(self._per_word)]
                )
        for at in offsets():
            self.factors[at] = softmax.weight(self.peaks[at], peaks[at])
            self.totals[at] = call(Fn.MULADD, self.totals[at], self.factors[at], totals[at])
            self.factors[at] = softmax.for_values(self.factors[at])
            self.peaks[at] = peaks[at]

    def _add_values(self, run: Run, slot: Dim) -> None:
        """A run is summed apart and then added, so that no accumulator takes many terms."""
        for start, vectors in self._products.column_tiles(self.problem.width, self._value_vectors):
            with self.builder.loop(sym.ceildiv(self.rows, self._value_rows)) as number:
                self._add_value_tile(run, slot, number * self._value_rows, start, vectors)

    def _add_value_tile(self, run: Run, slot: Dim, first: Dim, start: Dim, vectors: int) -> None:
        def add(row: Dim, column: Dim, total: Scalar) -> None:
            at = (first + row, start + column)
            self.sums[at] = call(Fn.MULADD, self.sums[at], self.factors[first + row], total)

        line = sym.floordiv(slot, self._per_word)
        self._products.across_columns(
            self._value_rows,
            vectors,
            sym.ceildiv(run.length, self._per_word),
            lambda row, word: self._weights[word, first + row],
            lambda word, column: self._values[line + word, start + column],
            add,
        )


def _staged_dtype(term: Operand) -> DType:
    """Shuffles of bytes would be slow."""
    return I32 if term.dtype == BOOL or term.dtype.itemsize < I32.itemsize else term.dtype
