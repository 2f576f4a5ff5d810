"""The properties of a CPU core from which schedules derive their widths and tile sizes."""

from __future__ import annotations

from dataclasses import dataclass

from lissom.compiler.loop.scalar import DType, Fn


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    vector_registers: int
    l2_bytes: int
    dots: frozenset[Fn] = frozenset()
    """The dot products that are a single instruction."""
    prefetches_by_page: bool = False
    """Whether the hardware prefetcher stops at the end of each page, as Intel's does."""
    has_slow_gathers: bool = False
    """Whether a load for each lane beats the gather instruction, as on AMD's CPUs."""
    has_separate_adders: bool = False
    """Whether two vector additions can run in a cycle beside two multiply-adds, as on Zen 5."""

    def lanes(self, dtype: DType) -> int:
        """Narrow types get no more lanes than f32, with which they usually share a kernel."""
        return max(self.vector_bytes // max(dtype.itemsize, 4), 2)
