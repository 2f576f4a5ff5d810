"""Operations on sequences of tensors. Those of a known length leave only their tensors' nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lissom.compiler import sym
from lissom.compiler.graph.builder import scalar_of
from lissom.compiler.loop.scalar import I64, DType
from lissom.compiler.ops import Broadcast, Reshape
from lissom.compiler.sym import Dim
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors import items, shaping, trees
from lissom.frontend.tensors.control import choose, for_each_rank, scan
from lissom.frontend.tensors.cumulative import running_sum
from lissom.frontend.tensors.indexing import narrow, split
from lissom.frontend.tensors.items import (
    Boxed,
    Item,
    LazyList,
    RuntimeList,
    StaticList,
    TensorInfo,
    TensorSequence,
)
from lissom.frontend.tensors.loops import iterate
from lissom.frontend.tensors.sizes import checked_size, clamp_index, read_elements
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tracer import Tracer

MAX_STATIC_LENGTH = 64
"""The most parts of a split that each get code of their own."""


def at(tracer: Tracer, sequence: TensorSequence, position: Dim) -> Tensor | Boxed:
    """A negative position counts from the end, here and below."""
    return _read(tracer, sequence, _index(tracer, sequence, position, sequence.length - 1))


def insert(
    tracer: Tracer, sequence: TensorSequence, x: Tensor | Boxed, position: Dim | None = None
) -> TensorSequence:
    """Without a position, at the end."""
    length, element = sequence.length, sequence.element | items.element_of(x)
    index = length if position is None else _index(tracer, sequence, position, length)
    if isinstance(sequence, StaticList) and isinstance(index, int):
        return StaticList(sequence.dtype, (*sequence.tensors[:index], x, *sequence.tensors[index:]))
    old = items.stored(tracer, sequence)
    tree = trees.append(tracer, old.tree, index, items.box(x))
    return _with_rest(tracer, RuntimeList(index + 1, element, tree), old, index)


def erase(tracer: Tracer, sequence: TensorSequence, position: Dim) -> TensorSequence:
    index = _index(tracer, sequence, position, sequence.length - 1)
    if isinstance(sequence, StaticList) and isinstance(index, int):
        return StaticList(
            sequence.dtype, (*sequence.tensors[:index], *sequence.tensors[index + 1 :])
        )
    old = items.stored(tracer, sequence)
    return _with_rest(tracer, RuntimeList(index, old.element, old.tree), old, index + 1)


def _with_rest(tracer: Tracer, head: RuntimeList, old: RuntimeList, start: Dim) -> RuntimeList:
    """`head`, followed by the tensors of `old` from `start` on."""
    count = checked_size(tracer, old.length - start)
    tree = trees.extend(
        tracer, head.tree, head.length, count, lambda n: trees.read(tracer, old.tree, start + n)
    )
    return RuntimeList(checked_size(tracer, head.length + old.length - start), head.element, tree)


def _index(tracer: Tracer, sequence: TensorSequence, position: Dim, last: Dim) -> Dim:
    length, near = sequence.length, clamp_index(position)
    message = "position {0} is out of range for a sequence of length {1}"
    inside = sym.at_least(near, -length) * sym.at_least(last, near)
    tracer.require(inside, message, position, length)
    return checked_size(tracer, near + length * sym.at_least(-1, near))


def _read(tracer: Tracer, sequence: TensorSequence, index: Dim) -> Tensor | Boxed:
    if isinstance(sequence, LazyList):
        return sequence.at(index)
    if isinstance(sequence, RuntimeList):
        box = trees.read(tracer, sequence.tree, index)
        return items.opened(tracer, Boxed(box, sequence.element))
    tensors = sequence.tensors
    if not tensors:
        raise ShapeError("the sequence is empty")

    def search(low: int, high: int) -> Sequence[Item]:
        if high - low == 1:
            return [tensors[low]]
        middle = (low + high) // 2
        is_late = sym.at_least(index, middle)
        return choose(tracer, is_late, lambda: search(middle, high), lambda: search(low, middle))

    return _tensor(search(0, len(tensors))[0])


def split_by_size(x: Tensor, axis: int, size: Dim, *, keep_axis: bool = True) -> TensorSequence:
    """Parts of `size`, of which the last may be shorter."""
    tracer, axis = x.tracer, x.axis(axis)
    tracer.require(sym.at_least(size, 1), "the parts must have a positive size, not {0}", size)
    length, size = x.shape[axis], checked_size(tracer, clamp_index(size))
    count = checked_size(tracer, sym.ceildiv(length, size))
    is_even = count * size == length

    def part(index: Dim) -> Tensor:
        own = size if is_even else checked_size(tracer, sym.minimum(size, length - index * size))
        piece = narrow(x, axis, index * size, own)
        return piece if keep_axis else shaping.squeeze(piece, [axis])

    middle = [size if is_even else None] * keep_axis
    partial = (*x.shape[:axis], *middle, *x.shape[axis + 1 :])
    return _parts(LazyList(count, TensorInfo(x.dtype, (partial,)), part))


def split_by_sizes(x: Tensor, axis: int, sizes: Tensor) -> TensorSequence:
    """One part for each element of the integer vector `sizes`."""
    tracer, axis, [count] = x.tracer, x.axis(axis), sizes.shape
    if isinstance(count, int) and count <= MAX_STATIC_LENGTH:
        return StaticList(x.dtype, tuple(split(x, axis, read_elements(sizes))))
    length = x.shape[axis]
    message = "an axis of size {0} cannot be split into parts that add up to {1}"
    if (size := _repeated_number(sizes)) is not None and size > 0:
        tracer.require_equal(length, count * size, message)
        even = shaping.view(x, (*x.shape[:axis], count * size, *x.shape[axis + 1 :]))
        return split_by_size(even, axis, size)
    sizes = sizes.astype(I64)
    zero = shaping.view(sizes.scalar(0), [1])
    offsets = running_sum(shaping.concat([zero, sizes], 0), 0)
    tracer.require_equal(length, read_elements(narrow(offsets, 0, count, 1))[0], message)

    def part(index: Dim) -> Tensor:
        start, end = map(clamp_index, read_elements(narrow(offsets, 0, index, 2)))
        tracer.require(sym.at_least(length, end), message, length, end)
        return narrow(x, axis, checked_size(tracer, start), checked_size(tracer, end - start))

    partial = (*x.shape[:axis], None, *x.shape[axis + 1 :])
    # Every part is made at once, so that a bad size is an error wherever it is.
    return items.stored(tracer, LazyList(count, TensorInfo(x.dtype, (partial,)), part))


def _repeated_number(x: Tensor) -> int | None:
    value = x.value
    while isinstance(value.op, Broadcast | Reshape):
        [value] = value.inputs
    number = scalar_of(value)
    return None if number is None else int(number)


def _parts(sequence: LazyList) -> TensorSequence:
    if isinstance(sequence.length, int) and sequence.length <= MAX_STATIC_LENGTH:
        return StaticList(sequence.element.dtype, tuple(map(sequence.at, range(sequence.length))))
    return sequence


def map_sequences(
    tracer: Tracer,
    sequences: Sequence[TensorSequence],
    function: Callable[[Sequence[Tensor | Boxed]], Sequence[Item]],
    dtypes: Sequence[DType],
) -> list[Item]:
    """A sequence for each result of `function`, whose `dtypes` are given."""
    length = sequences[0].length
    for other in sequences[1:]:
        length = tracer.require_equal(length, other.length, "sequences have {0} and {1} tensors")

    def step(index: Dim, so_far: Sequence[Item]) -> tuple[Dim, list[Item], list[Tensor]]:
        results = function([_read(tracer, sequence, index) for sequence in sequences])
        pairs = zip(so_far, results, strict=True)
        return 1, [insert(tracer, _sequence(old), _tensor(x)) for old, x in pairs], []

    results: list[Item] = [StaticList(dtype, ()) for dtype in dtypes]
    if not isinstance(length, int) or length > MAX_STATIC_LENGTH:
        return iterate(tracer, length, 1, results, step)[0]
    for index in range(length):
        results = step(index, results)[1]
    return results


def join(tracer: Tracer, sequence: TensorSequence, axis: int, *, new_axis: bool) -> Tensor | Boxed:
    """The tensors one after another along `axis`, which is a new one if `new_axis`."""
    tracer.require(sym.at_least(sequence.length, 1), "an empty sequence cannot be joined")
    if isinstance(sequence, StaticList) and all(isinstance(x, Tensor) for x in sequence.tensors):
        tensors = items.only_tensors(sequence.tensors, "an element")
        return shaping.stack(tensors, axis) if new_axis else shaping.concat(tensors, axis)

    def joined(first: Tensor) -> list[Item]:
        same = _with_rank(tracer, sequence, first.rank)
        if new_axis:
            return [shaping.move_axis(_stacked(same, first), 0, axis)]
        along = first.axis(axis)
        if same.element.shapes[0][along] is None:
            return [_ragged(tracer, same, along)]
        shape = list(first.shape)
        shape[along] *= same.length
        return [shaping.view(shaping.move_axis(_stacked(same, first), 0, along), shape)]

    first = _read(tracer, sequence, 0)
    [result] = joined(first) if isinstance(first, Tensor) else for_each_rank(tracer, first, joined)
    return _tensor(result)


def _with_rank(tracer: Tracer, sequence: TensorSequence, rank: int) -> LazyList:
    """`sequence`, whose tensors are required to have `rank`."""

    def checked(x: Tensor) -> list[Item]:
        if x.rank != rank:
            raise ShapeError(f"tensors of rank {rank} and {x.rank} cannot be joined")
        return [x]

    def read(index: Dim) -> Tensor:
        x = _read(tracer, sequence, index)
        found = checked(x) if isinstance(x, Tensor) else for_each_rank(tracer, x, checked)
        return items.only_tensors(found, "an element")[0]

    shapes = tuple(partial for partial in sequence.element.shapes if len(partial) == rank)
    return LazyList(sequence.length, TensorInfo(sequence.element.dtype, shapes), read)


def _stacked(sequence: LazyList, first: Tensor) -> Tensor:
    def row(index: Dim, _: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [], [shaping.conform(sequence.at(index), first.shape, "a tensor to be joined")]

    return scan(first.tracer, sequence.length, [], row)[1][0]


def _ragged(tracer: Tracer, sequence: TensorSequence, axis: int) -> Item:
    """Joins neighbours until one tensor is left, which copies each element only log(n) times."""

    def halve(_: Dim, states: Sequence[Item]) -> tuple[Dim, list[Item], list[Tensor]]:
        old = _sequence(states[0])

        def read(index: Dim) -> Tensor:
            return items.only_tensors([_read(tracer, old, index)], "an element")[0]

        def pair(index: Dim) -> Tensor:
            left = read(2 * index)
            merged = choose(
                tracer,
                sym.at_least(old.length, 2 * index + 2),
                lambda: [shaping.concat([left, read(2 * index + 1)], axis)],
                lambda: [left],
            )
            return items.only_tensors(merged, "an element")[0]

        count = sym.ceildiv(old.length, 2)
        return sym.at_least(count, 2), [LazyList(count, old.element, pair)], []

    [last], _ = iterate(tracer, None, sym.at_least(sequence.length, 2), [sequence], halve)
    return _read(tracer, _sequence(last), 0)


def _tensor(item: Item) -> Tensor | Boxed:
    assert isinstance(item, Tensor | Boxed), item
    return item


def _sequence(item: Item) -> TensorSequence:
    assert isinstance(item, TensorSequence), item
    return item
