import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lissom
from lissom.measure.comparison import relative_error
from lissom.suite.builtin.feeds import (
    CASES,
    image_inputs,
    sequence_inputs,
    text_inputs,
)
from lissom.suite.builtin.networks import VOCABULARY_SIZE

MAX_ERROR = 1e-4

# On both sides of the usual vector widths and tile sizes.
SPREAD_OF_LENGTHS = [*range(1, 19), 31, 32, 33, 47, 63, 64, 65, 127, 129, 255, 257, 383, 511, 512]


def with_model(model: str, *values, name: str | None = None):
    """A test's parameters, slow if PyTorch has to export the model first."""
    marks = [pytest.mark.slow] if model in {"bert", "resnet", "mobilenet"} else []
    return pytest.param(model, *values, marks=marks, id=name)


@pytest.mark.parametrize(
    ("model", "make_inputs"), [with_model(x.model, x.make_inputs, name=x.name) for x in CASES]
)
def test_standard_case(compiled, target: str, model: str, make_inputs) -> None:
    assert compiled(model, target).error(make_inputs()) <= MAX_ERROR


@pytest.mark.parametrize(
    ("model", "make_inputs", "size"),
    [
        with_model("bert", text_inputs, [1]),
        with_model("bert", text_inputs, [19, 4, 11]),
        with_model("resnet", image_inputs, 2),
        with_model("mobilenet", image_inputs, 3),
        with_model("lstm", sequence_inputs, 1),
        with_model("lstm", sequence_inputs, 100),
    ],
)
def test_the_same_executable_at_another_size(
    compiled, target: str, model: str, make_inputs, size: int | list[int]
) -> None:
    assert compiled(model, target).error(make_inputs(size)) <= MAX_ERROR


def test_minilm_at_many_lengths(compiled, target: str) -> None:
    minilm = compiled("minilm", target)
    lengths = sorted({*range(1, 129 if target == "host" else 1), *SPREAD_OF_LENGTHS})
    # One engine after the other: in alternation, each would compete with the other's idle threads.
    expected = {length: minilm.reference(text_inputs([length])) for length in lengths}
    for length in lengths:
        error = relative_error(minilm.run(text_inputs([length])), expected[length])
        assert error <= MAX_ERROR, f"at length {length}"


@pytest.mark.parametrize("batch", [2, 3, 4, 5, 7, 8, 13, 16, 33, 64])
def test_minilm_on_padded_batches(compiled, target: str, batch: int) -> None:
    lengths = np.random.default_rng(batch).integers(1, 30, batch).tolist()
    assert compiled("minilm", target).error(text_inputs(lengths)) <= MAX_ERROR


@pytest.mark.parametrize("model", [with_model("minilm"), with_model("bert")])
def test_masks_that_hide_everything_or_the_start(compiled, target: str, model: str) -> None:
    inputs = text_inputs([70, 70, 70])
    inputs["attention_mask"][1] = 0
    inputs["attention_mask"][2, :66] = 0
    inputs["token_type_ids"][:, 35:] = 1
    assert compiled(model, target).error(inputs) <= MAX_ERROR


def test_minilm_refuses_a_token_out_of_range_and_goes_on(compiled, target: str) -> None:
    minilm = compiled("minilm", target)
    inputs = text_inputs([9])
    inputs["input_ids"][0, 4] = VOCABULARY_SIZE + 7
    with pytest.raises(lissom.Error, match=str(VOCABULARY_SIZE + 7)):
        minilm.run(inputs)
    assert minilm.error(text_inputs([9])) <= MAX_ERROR


def test_minilm_refuses_more_tokens_than_it_has_positions_and_goes_on(
    compiled, target: str
) -> None:
    minilm = compiled("minilm", target)
    with pytest.raises(lissom.Error, match=r"51[23]"):
        minilm.run(text_inputs([513]))
    assert minilm.error(text_inputs([9])) <= MAX_ERROR


def test_a_new_process_runs_minilm_without_the_compiler(compiled, tmp_path: Path) -> None:
    minilm = compiled("minilm", "host")
    inputs = text_inputs([21, 8])
    np.savez(tmp_path / "in.npz", **inputs)
    script = """
import sys, numpy, lissom
vm = lissom.VirtualMachine(lissom.load(sys.argv[1]))
numpy.save("out.npy", vm.run(**numpy.load("in.npz")).numpy())
print(*sys.modules)
"""
    command = [sys.executable, "-c", script, minilm.file]
    modules = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert {"onnx", "llvmlite", "lissom.compiler"}.isdisjoint(modules)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), minilm.run(inputs)[0], atol=1e-5)
