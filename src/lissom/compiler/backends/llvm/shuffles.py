"""Rearranges vectors in registers, so that strided elements are loaded and stored as vectors."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler.backends.llvm.writer import Register, Writer


def transposed(writer: Writer, rows: Sequence[Register]) -> list[Register]:
    """The columns of a rectangle, which is filled up to squares whose side is a power of two."""
    height, length = len(rows), rows[0].width
    side = 1 << (height - 1).bit_length()
    width = max(side, 1 << (length - 1).bit_length())
    lanes = range(width)
    if width > length:
        rows = [writer.shuffle(row, [min(lane, length - 1) for lane in lanes]) for row in rows]
    rows = [*rows, *[rows[-1]] * (side - height)]
    step = 1
    # Each round exchanges one bit of the row's number with the same bit of the lane's.
    while step < side:
        low = [width + lane - step if lane & step else lane for lane in lanes]
        high = [width + lane if lane & step else lane + step for lane in lanes]
        for row in (row for row in range(side) if not row & step):
            a, b = rows[row], rows[row + step]
            rows[row], rows[row + step] = (writer.permute(a, b, low), writer.permute(a, b, high))
        step *= 2
    if height == width:
        return rows[:length]
    corners = (divmod(column, side) for column in range(length))
    return [writer.shuffle(rows[row], range(n * side, n * side + height)) for n, row in corners]


def pick_lanes(
    writer: Writer, sources: Sequence[Register], lanes: Sequence[tuple[int, int]]
) -> Register:
    """A vector, each of whose elements is given by a source's number and lane.

    It is no wider than the sources, if there are several.
    """
    width = sources[0].width
    if len(lanes) < width:
        filled = [*lanes, *[lanes[-1]] * (width - len(lanes))]
        return writer.shuffle(pick_lanes(writer, sources, filled), range(len(lanes)))
    first, *others = dict.fromkeys(number for number, _ in lanes)
    result = writer.shuffle(sources[first], [lane for _, lane in lanes])
    for other in others:
        choices = [width + lane if n == other else at for at, (n, lane) in enumerate(lanes)]
        result = writer.permute(result, sources[other], choices)
    return result
