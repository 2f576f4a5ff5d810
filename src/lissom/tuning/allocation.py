"""Spends each round on the kernel where the whole model's latency stands to gain most."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

_HOPE = 0.1
"""The share of its time that a kernel is expected to lose as the effort on it grows e-fold."""
_FIRST_SECONDS = 2.0
_MEMORY = 0.5
"""How much of the recent rate of gain a round keeps."""


@dataclass
class _Progress:
    seconds: float
    ratio: float = 1.0
    spent: float = 0.0
    recent_gain: float = 0.0
    """As a share of its time, for a second of tuning."""

    @property
    def expected_gain(self) -> float:
        """In the model's seconds, for a second of tuning."""
        hope = _HOPE / (self.spent + _FIRST_SECONDS)
        return self.seconds * self.ratio * (hope + self.recent_gain)


class BudgetAllocator:
    def __init__(self, seconds: Mapping[str, float]) -> None:
        """Of each kernel, in one run of the model."""
        self._kernels = {key: _Progress(time) for key, time in seconds.items()}

    def next(self) -> str | None:
        return max(self._kernels, key=lambda key: self._kernels[key].expected_gain, default=None)

    def update(self, key: str, best_ratio: float, spent_seconds: float) -> None:
        if (kernel := self._kernels.get(key)) is None:
            return
        if spent_seconds > 0:
            rate = max(1 - best_ratio / kernel.ratio, 0) / spent_seconds
            kernel.recent_gain = _MEMORY * kernel.recent_gain + (1 - _MEMORY) * rate
        kernel.ratio, kernel.spent = min(best_ratio, 1), kernel.spent + spent_seconds

    def retire(self, key: str) -> None:
        self._kernels.pop(key, None)
