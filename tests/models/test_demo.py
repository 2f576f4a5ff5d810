import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import lissom
from examples import demo, generate
from lissom.frontend import hub
from support.hub import skip_without_hub


def run_demo(**environment: str) -> str:
    command = [sys.executable, demo.__file__]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def pairs_closest_first(output: str) -> list[str]:
    return re.findall(r"^(\d and \d) +-?[01]\.\d\d$", output, re.MULTILINE)


def test_minilm_pairs_the_sentences_by_topic() -> None:
    with skip_without_hub():
        demo.fetch_minilm()
    assert set(pairs_closest_first(run_demo())[:2]) == {"1 and 2", "3 and 4"}


def test_without_the_hub_it_says_so_and_runs_its_own_model(tmp_path: Path) -> None:
    output = run_demo(HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path))
    assert "out of reach" in output
    assert "random weights" in output
    assert len(pairs_closest_first(output)) == 10


@pytest.mark.slow
def test_the_generator_reads_bfloat16_weights_and_answers() -> None:
    with skip_without_hub():
        hub.resolve(f"hf://{generate.MODEL}/model.safetensors")
    llama, tokenizer = generate.download()
    prompt = tokenizer.encode(generate.CHAT.format("What is the capital of France?")).ids
    answer = lissom.VirtualMachine(lissom.compile(llama.generate)).run(np.array(prompt), 12)
    assert "Paris" in tokenizer.decode(answer.numpy())


def test_no_extra_admits_a_tokenizers_that_the_demo_cannot_call() -> None:
    """Version 1 has neither `Tokenizer.no_padding` nor `Tokenizer.encode`."""
    project = tomllib.loads((Path(demo.__file__).parents[1] / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"].values()
    requirements = [Requirement(line) for extra in extras for line in extra]
    specifiers = [r.specifier for r in requirements if r.name == "tokenizers"]
    assert specifiers
    assert not any("1.0.0" in specifier for specifier in specifiers)
