import itertools
import json
import math
from functools import partial

import numpy as np

from lissom.cli.arrays import finite_json
from lissom.measure import timing
from lissom.measure.engines import REFERENCE, engine_errors
from lissom.measure.sampler import shuffled, take_turns

INPUTS = {"x": np.array([1.0, -4.0])}


def test_engines_take_turns_and_a_new_one_starts_each_round(monkeypatch) -> None:
    for pace in ("_PAUSE_SECONDS", "_WARM_UP_MS", "_SAMPLE_MS"):
        monkeypatch.setattr(timing, pace, 0)
    calls = []
    times = timing.time_engines({name: timing.timer_of(calls.append, name) for name in "abc"}, 3)
    assert "".join(name for name, _ in itertools.groupby(calls)) == "abcbcacab"
    assert {name: len(x.results) for name, x in times.items()} == dict.fromkeys("abc", 15)


def test_shuffled_groups_stay_together_and_results_keep_the_contestants_order() -> None:
    calls = []
    contestants = [partial(lambda n: calls.append(n) or n, n) for n in range(6)]
    rounds = list(take_turns(contestants, 8, order=partial(shuffled, group_size=3)))
    assert rounds == [[0, 1, 2, 3, 4, 5]] * 8
    assert [n // 3 for n in calls] == [0, 0, 0, 1, 1, 1] * 8
    assert set(calls[::6]) == {0, 1, 2}


def test_rounds_go_on_until_the_time_or_their_limit_is_reached() -> None:
    assert len(list(take_turns([int], 2, seconds=1000, max_rounds=7))) == 7
    assert len(list(take_turns([int], 2, seconds=0, max_rounds=7))) == 2


def test_errors_are_measured_against_the_reference() -> None:
    engines = {REFERENCE: lambda inputs: [inputs["x"]], "off": lambda inputs: [inputs["x"] + 1]}
    assert engine_errors(engines, INPUTS) == {REFERENCE: 0, "off": 0.25}
    assert engine_errors({"off": engines["off"]}, INPUTS) == {}


def test_an_infinite_error_is_still_valid_json() -> None:
    text = json.dumps(finite_json({"error": math.inf, "samples": (3.0, 1.0)}), allow_nan=False)
    assert json.loads(text) == {"error": "inf", "samples": [3, 1]}
