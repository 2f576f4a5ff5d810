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

_MIN_TRIALS = 6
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
_ESTIMATE_WEIGHT = 0.7
_FAILURE_SLOWDOWN = 4.0
"""A failed trial counts as this many times slower than its kernel's best."""


class CostModel:
    """Boosted trees that correct each schedule's estimated cycles, which rank it until then."""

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
        """The logarithms of their times, up to a constant for each kernel."""
        if self._is_stale and sum(map(len, self._trials.values())) >= _MIN_TRIALS:
            self._train()
        estimates = _estimates(descriptions)
        if self._trees is None or not descriptions:
            return estimates
        corrections: NDArray[np.float64] = self._trees.inplace_predict(_features(descriptions))
        return estimates + corrections

    def _train(self) -> None:
        features, errors, weights = [], [], []
        for trials in self._trials.values():
            descriptions, times = [x for x, _ in trials], np.array([time for _, time in trials])
            if np.isnan(times).all():
                continue
            best = np.nanmin(times)
            times[np.isnan(times)] = best + math.log(_FAILURE_SLOWDOWN)
            # Fast schedules weigh more, since only their order matters to the search.
            weights.append(np.maximum(np.exp(2 * (best - times)), 0.05))
            error = times - _estimates(descriptions)
            errors.append(error - np.average(error, weights=weights[-1]))
            features.append(_features(descriptions))
        self._is_stale = False
        if features:
            rows, labels, importance = map(np.concatenate, (features, errors, weights))
            data = self._xgboost.DMatrix(rows, labels, weight=importance, nthread=1)
            self._trees = self._xgboost.train(_SETTINGS, data, _TREES)


def _features(descriptions: Sequence[Description]) -> NDArray[np.float32]:
    return np.array([each.features for each in descriptions], np.float32)


def _estimates(descriptions: Sequence[Description]) -> NDArray[np.float64]:
    return _ESTIMATE_WEIGHT * np.log([each.cycles for each in descriptions])
