"""Buffers in registers, as SSA values: LLVM is much quicker without loads and stores to remove.

Each vector of a buffer is one of the writer's variables, and has the width of its first value. A
shorter vector uses its first lanes.
"""

from __future__ import annotations

from lissom.compiler.backends.llvm.writer import Register, Writer, constant
from lissom.compiler.loop.scalar import Buffer


def read(writer: Writer, buffer: Buffer, offset: int, width: int) -> Register:
    whole = writer.variables[buffer, offset]
    return whole if whole.width == width else writer.shuffle(whole, range(width))


def write(
    writer: Writer, buffer: Buffer, offset: int, value: Register, width: int, mask: Register | None
) -> None:
    if width == 1:
        value = writer.extract(value, constant(0)) if value.width > 1 else value
    else:
        value = writer.splat(value, width)
        if mask is not None:
            value = writer.select(mask, value, read(writer, buffer, offset, width))
    old = writer.variables.get((buffer, offset))
    if old is not None and old.width != width:
        lanes = range(old.width)
        if width == 1:
            wide = writer.splat(value, old.width)
        else:
            wide = writer.shuffle(value, [min(lane, width - 1) for lane in lanes])
        value = writer.permute(wide, old, [x if x < width else old.width + x for x in lanes])
    writer.variables[buffer, offset] = value


def release(writer: Writer, buffer: Buffer) -> None:
    """Ends the buffer's lifetime, so that later branches and loops need not carry it."""
    for key in [key for key in writer.variables if key[0] is buffer]:
        del writer.variables[key]
