"""What the GPU's rules go by: the device's limits, and any choices that a tuner makes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.loop.stage import Definition, Stage
from lissom.compiler.sym import Dim

Choose: TypeAlias = Callable[[str, int, Sequence[int]], int]
"""From a decision's name, its default and its options."""

_TYPICAL_SIZE = 128


@dataclass(frozen=True)
class GpuLimits:
    group_items: int
    """A power of two."""
    local_bytes: int


@dataclass(frozen=True)
class RuleContext:
    definition: Definition
    gpu: GpuLimits
    choose: Choose

    def pick(self, stage: Stage, name: str, default: int, most: int, least: int = 1) -> int:
        """A power of two, as the bounds and the default are."""
        least = min(least, most)
        options = [1 << n for n in range(least.bit_length() - 1, most.bit_length())]
        return self.choose(f"{stage.name}.{name}", min(max(default, least), most), options)


def next_power_of_two(extent: Dim, most: int) -> int:
    """The least power of two that is never less than `extent`, up to `most`."""
    return 1 << (int(min(max(sym.bounds(extent)[1], 1), most)) - 1).bit_length()


def typical_extent(extent: Dim) -> int:
    """A wrong guess costs time, nothing more."""
    sizes = {x: int(min(max(_TYPICAL_SIZE, x.bounds[0]), x.bounds[1])) for x in sym.symbols(extent)}
    return max(sym.evaluate(extent, sizes), 1)
