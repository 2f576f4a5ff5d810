from pathlib import Path

import numpy as np
import pytest

from fuzz import judge as judging
from fuzz.judge import Case, judge
from fuzz.run import check
from support.onnx_models import parse

FAILURES = sorted((Path(__file__).parent / "failures").glob("*.onnxtxt"))


@pytest.mark.parametrize("number", range(12))
def test_random_onnx_graph(number, any_width):
    check(f"{any_width} {number}", any_width)


def test_random_attention():
    assert sum(check(seed, "host", is_attention=True) for seed in range(6)) >= 4


@pytest.mark.parametrize("path", FAILURES, ids=lambda path: path.stem)
def test_graphs_that_once_failed(path, target):
    judge(Case.load(path), target)


@pytest.mark.parametrize("error", [1e-3, np.nan])
def test_the_judge_sees_one_wrong_element_beside_an_outlier(error, monkeypatch):
    x = np.random.default_rng(0).standard_normal(50).astype(np.float32)
    x[7] = 1e12
    case = Case(parse("(float[n] x) => (y) { y = Add(x, x) }"), [], [{"x": x}])
    judge(case, "host")
    wrong = x + x + np.float32(error) * (np.arange(50) == 20)
    monkeypatch.setattr(judging, "engine_of", lambda _exe: lambda _feed: [wrong])
    with pytest.raises(AssertionError, match="output 0 of feed 0 is"):
        judge(case, "host")
