"""Loop-invariant code motion, done as the instructions are written.

llvmlite offers LLVM's own pass only within a whole pipeline, which takes four times as long as
the passes that kernels need.

The writer numbers values in the order of their lines, as `%v12`. An instruction is invariant in a
loop if no operand's number is above the loop's. A hoisted value takes the number of the loop that
it precedes, as `%v12.0`, so the same rule holds for its users.
"""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

_value_numbers = re.compile(r"%v(\d+)").findall


@dataclass(frozen=True)
class Loop:
    number: int
    changes: Container[object]
    """The buffers and variables that the body may write."""
    preheader: dict[str, str] = field(default_factory=dict)
    """The hoisted instructions in order, with the names of their results."""


def hoist(instruction: str, loops: Sequence[Loop], fence: int, reads: object = None) -> str | None:
    """Moves `instruction` out of as many of the nested `loops` as it can, and names its result.

    It leaves no loop numbered below `fence`, and none that writes the buffer that it `reads`.
    """
    latest = max([fence, *map(int, _value_numbers(instruction))])
    for loop in loops:
        if loop.number >= latest and reads not in loop.changes:
            return loop.preheader.setdefault(instruction, f"%v{loop.number}.{len(loop.preheader)}")
    return None
