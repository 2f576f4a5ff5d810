"""Spends each round on the kernel where the whole model's latency stands to gain most."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

_PRIOR_GAIN = 0.1
"""The share of a kernel's time that tuning is expected to save as its effort grows e-fold."""
_FIRST_SECONDS = 2.0
_DECAY = 0.5
"""The weight of earlier rounds in the moving average of the gain."""


@dataclass
class _Progress:
    seconds: float
    ratio: float = 1.0
    spent: float = 0.0
    recent_gain: float = 0.0
    """The share of the kernel's time that a second of tuning has saved lately."""

    @property
    def expected_gain(self) -> float:
        """The seconds of the model's latency that a second of tuning should save."""
        prior = _PRIOR_GAIN / (self.spent + _FIRST_SECONDS)
        return self.seconds * self.ratio * (prior + self.recent_gain)


class BudgetAllocator:
    def __init__(self, seconds: Mapping[str, float]) -> None:
        """`seconds` has each kernel's time in one run of the model."""
        self._kernels = {key: _Progress(time) for key, time in seconds.items()}

    def next(self) -> str | None:
        return max(self._kernels, key=lambda key: self._kernels[key].expected_gain, default=None)

    def update(self, key: str, best_ratio: float, spent_seconds: float) -> None:
        if (kernel := self._kernels.get(key)) is None:
            return
        if spent_seconds > 0:
            rate = max(1 - best_ratio / kernel.ratio, 0) / spent_seconds
            kernel.recent_gain = _DECAY * kernel.recent_gain + (1 - _DECAY) * rate
        kernel.ratio, kernel.spent = min(best_ratio, 1), kernel.spent + spent_seconds

    def retire(self, key: str) -> None:
        self._kernels.pop(key, None)
