"""Learns which schedules are fast, from the trials of all kernels so far."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.compiler.backends.search import Description
from lissom.rpc.errors import import_extra

_FEWEST_TRIALS = 6
_TREES = 60
_SETTINGS = {
    "max_depth": 4,
    "eta": 0.12,
    "min_child_weight": 0.5,
    "colsample_bytree": 0.6,
    "base_score": 0.0,
    "max_bin": 32,
    "nthread": 1,
    "verbosity": 0,
}
_TRUST_IN_GUESS = 0.7
_FAILURE = 4.0
"""A failed trial counts as this many times slower than its kernel's best, and as no worse."""


class CostModel:
    """Boosted trees that correct the guess in a description, so that it ranks from the start."""

    def __init__(self) -> None:
        self._xgboost = import_extra("xgboost", "tune")
        self._trials: dict[Hashable, list[tuple[Description, float]]] = defaultdict(list)
        self._trees: Any = None
        self._is_stale = False

    def learn(self, kernel: Hashable, description: Description, time: float | None) -> None:
        """Times are in any unit that is the same for one kernel. None is a failure."""
        self._trials[kernel].append((description, math.log(time) if time else math.nan))
        self._is_stale = True

    def predict(self, descriptions: Sequence[Description]) -> NDArray[np.float64]:
        """Logarithms of times, but for a term that is the same for one kernel."""
        if self._is_stale and sum(map(len, self._trials.values())) >= _FEWEST_TRIALS:
            self._train()
        guesses = _guesses(descriptions)
        if self._trees is None or not descriptions:
            return guesses
        corrections: NDArray[np.float64] = self._trees.inplace_predict(_features(descriptions))
        return guesses + corrections

    def _train(self) -> None:
        features, errors, weights = [], [], []
        for trials in self._trials.values():
            descriptions, times = [x for x, _ in trials], np.array([time for _, time in trials])
            if np.isnan(times).all():
                continue
            best = np.nanmin(times)
            times[np.isnan(times)] = best + math.log(_FAILURE)
            # How slow a slow schedule is matters little.
            weights.append(np.maximum(np.exp(2 * (best - times)), 0.05))
            error = times - _guesses(descriptions)
            errors.append(error - np.average(error, weights=weights[-1]))
            features.append(_features(descriptions))
        self._is_stale = False
        if features:
            rows, labels, importance = map(np.concatenate, (features, errors, weights))
            data = self._xgboost.DMatrix(rows, labels, weight=importance, nthread=1)
            self._trees = self._xgboost.train(_SETTINGS, data, _TREES)


def _features(descriptions: Sequence[Description]) -> NDArray[np.float32]:
    return np.array([each.features for each in descriptions], np.float32)


def _guesses(descriptions: Sequence[Description]) -> NDArray[np.float64]:
    return _TRUST_IN_GUESS * np.log([each.cycles for each in descriptions])
