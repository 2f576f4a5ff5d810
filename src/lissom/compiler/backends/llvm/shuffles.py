"""Rearranges vectors in registers, so that strided elements are loaded and stored as vectors."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler.backends.llvm.writer import Register, Writer


def transposed(writer: Writer, rows: Sequence[Register]) -> list[Register]:
    """The columns of a square whose side is a power of two."""
    rows, side = list(rows), len(rows)
    step = 1
    # Each round exchanges one bit of the row's number with the same bit of the lane's.
    while step < side:
        low = [side + lane - step if lane & step else lane for lane in range(side)]
        high = [side + lane if lane & step else lane + step for lane in range(side)]
        for row in (row for row in range(side) if not row & step):
            a, b = rows[row], rows[row + step]
            rows[row], rows[row + step] = (writer.permute(a, b, low), writer.permute(a, b, high))
        step *= 2
    return rows


def pick_lanes(
    writer: Writer, sources: Sequence[Register], lanes: Sequence[tuple[int, int]]
) -> Register:
    """A vector like the sources, each of whose elements is given by a source's number and lane."""
    width = len(lanes)
    first, *others = dict.fromkeys(number for number, _ in lanes)
    result = writer.shuffle(sources[first], [lane for _, lane in lanes])
    for other in others:
        choices = [width + lane if n == other else at for at, (n, lane) in enumerate(lanes)]
        result = writer.permute(result, sources[other], choices)
    return result
