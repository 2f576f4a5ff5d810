import itertools
import json
import math

import numpy as np
import pytest

from lissom.measure import timing
from lissom.measure.comparison import relative_error
from lissom.measure.engines import Engine, Inputs
from lissom.measure.timing import Standing, race

INPUTS = {"x": np.array([1.0, -4.0])}


@pytest.fixture(autouse=True)
def hurry(monkeypatch: pytest.MonkeyPatch) -> None:
    for pace in ("_PAUSE_SECONDS", "_WARM_UP_MS", "_SAMPLE_MS"):
        monkeypatch.setattr(timing, pace, 0)


def test_engines_take_turns_and_a_new_one_starts_each_round() -> None:
    calls = []

    def recorder(name: str) -> Engine:
        return lambda inputs: calls.append(name) or []

    standings = race({name: recorder(name) for name in "abc"}, INPUTS, rounds=3)
    assert "".join(name for name, _ in itertools.groupby(calls)) == "abcbcacab"
    assert {(len(entry.samples), entry.error) for entry in standings.values()} == {(15, None)}


def test_errors_are_measured_against_the_reference() -> None:
    def exact(inputs: Inputs) -> list[np.ndarray]:
        return [inputs["x"]]

    engines = {"exact": exact, "off": lambda inputs: [inputs["x"] + 1]}
    standings = race(engines, INPUTS, reference=exact, rounds=1)
    assert [standing.error for standing in standings.values()] == [0, 0.25]


@pytest.mark.parametrize(
    ("outputs", "expected", "error"),
    [
        ([[100, 0], [1.5]], [[100, 1], [1]], 0.5),
        ([[0.25]], [[0]], 0.25),
        ([[]], [[]], 0),
        ([3], [2], 0.5),
        ([[True]], [[False]], 1),
        ([[math.nan, math.inf, 3]], [[math.nan, math.inf, 2]], 0.5),
        ([[math.nan]], [[1]], math.inf),
        ([[1]], [[math.nan]], math.inf),
        ([[math.inf]], [[-math.inf]], math.inf),
        ([[1, 1]], [[1]], math.inf),
        ([[1]], [[1], [1]], math.inf),
    ],
)
def test_relative_error(outputs: list, expected: list, error: float) -> None:
    assert relative_error([*map(np.array, outputs)], [*map(np.array, expected)]) == error


def test_an_infinite_error_is_still_valid_json() -> None:
    text = json.dumps(Standing((3.0, 1.0, 2.0), math.inf).as_json(), allow_nan=False)
    assert json.loads(text) == {"median_seconds": 2, "error": "inf", "samples": [3, 1, 2]}
