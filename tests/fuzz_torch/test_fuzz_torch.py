from pathlib import Path

import pytest
import torch

from fuzz_torch.attention import attention_program
from fuzz_torch.generate import random_program
from fuzz_torch.judge import check

FAILURES = sorted(Path(__file__).with_name("failures").glob("*.txt"))


@pytest.mark.parametrize("seed", range(6))
def test_random_program(seed):
    check(random_program(seed))


@pytest.mark.parametrize("seed", range(3))
def test_random_attention(seed):
    check(attention_program(seed))


@pytest.mark.parametrize("path", FAILURES, ids=lambda path: path.stem)
def test_program_that_once_failed(path):
    if path.stem == "index_fill_with_strides" and torch.__version__ < "2.12":
        pytest.skip("this PyTorch fails to rewrite the program, which is therefore refused")
    check(path.read_text())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda y, view: (y * 1.0001, view), "off by more than"),
        (lambda y, view: (y.contiguous(), view), "strides"),
        (lambda y, view: (y.clone(), view), "aliases"),
    ],
)
def test_the_judge_notices(fault, message):
    text = """
WAY, SIZES, DYNAMIC, EXACT, INFERENCE_MODE = "compile", [()], [[]], [], False
def inputs():
    return [data([3, 4], torch.float32, "normal", "reversed", 0)]
def program(x):
    y = x.tanh()
    return [y, y[1]]
"""
    with pytest.raises(AssertionError, match=message):
        check(text, lambda graph, examples: lambda x: fault(*graph(x)))
