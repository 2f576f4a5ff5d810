"""Times engines against each other fairly: one process, the same inputs, and turns."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.measure.comparison import relative_error
from lissom.measure.engines import Engine, Inputs
from lissom.runtime.device import cpu
from lissom.runtime.evaluator import time_evaluator
from lissom.runtime.timing import BenchmarkResult

DEFAULT_ROUNDS = 5
_PAUSE_SECONDS = 0.25  # longer than any engine's idle threads spin
_WARM_UP_MS = 50
_SAMPLES_A_TURN = 5
_SAMPLE_MS = 30


@dataclass(frozen=True)
class Standing:
    """One engine's result. `error` is None when the race had no reference."""

    samples: tuple[float, ...]
    """Seconds a call."""
    error: float | None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def as_json(self) -> dict[str, object]:
        error = "inf" if self.error == math.inf else self.error  # JSON has no infinity
        return {"median_seconds": self.median, "error": error, "samples": self.samples}


def race(
    engines: Mapping[str, Engine],
    inputs: Inputs,
    *,
    reference: Engine | None = None,
    rounds: int = DEFAULT_ROUNDS,
    noisy_outputs: int = 0,
) -> dict[str, Standing]:
    """Gives each engine one turn a round, so that a slow spell of the machine hits them all.

    Of the first `noisy_outputs`, the error only counts the shapes and which elements are finite.
    """
    errors = _errors(engines, inputs, reference, noisy_outputs)
    names = list(engines)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for round_index in range(rounds):
        first = round_index % len(names)
        for name in names[first:] + names[:first]:
            samples[name] += _take_turn(partial(_time, engines[name], inputs))
    return {name: Standing(tuple(samples[name]), errors.get(name)) for name in names}


def run_alone(timer: Callable[..., BenchmarkResult], rounds: int = DEFAULT_ROUNDS) -> Standing:
    """The turns of a race, for an engine that times itself, as one on another machine does."""
    return Standing(tuple(x for _ in range(rounds) for x in _take_turn(timer)), None)


def _errors(
    engines: Mapping[str, Engine], inputs: Inputs, reference: Engine | None, noisy: int
) -> dict[str, float]:
    if reference is None:
        return {}

    def judged(engine: Engine) -> list[NDArray[Any]]:
        outputs = engine(inputs)
        return [*map(np.isfinite, outputs[:noisy]), *outputs[noisy:]]

    results = {name: judged(engine) for name, engine in engines.items()}
    expected = judged(reference)
    return {name: relative_error(result, expected) for name, result in results.items()}


def _time(engine: Engine, inputs: Inputs, **counts: Any) -> BenchmarkResult:
    return time_evaluator(engine, cpu(), **counts)(inputs)


def _take_turn(timer: Callable[..., BenchmarkResult]) -> Sequence[float]:
    time.sleep(_PAUSE_SECONDS)
    # The pause also let this engine's threads fall asleep, and the last turn emptied its caches.
    timer(number=1, repeat=1, min_repeat_ms=_WARM_UP_MS)
    return timer(number=1, repeat=_SAMPLES_A_TURN, min_repeat_ms=_SAMPLE_MS).results
