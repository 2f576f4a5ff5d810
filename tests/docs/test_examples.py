"""The code in the README and the docs runs. What cannot run here is listed, with the reason."""

import re

import pytest
from huggingface_hub import constants

from docs import stand_ins
from docs.examples import PAGES, examples_of, parse_command
from docs.reader import PROGRAMS, Reader

NOT_RUN = {
    "README": {
        r"^(make|pip) ": "It installs the project, as CI does.",
        r"--preset smoke": "`make smoke` runs it.",
    },
    "bytecode": {r"^typedef ": "It shows the kernels' types in C."},
    "c": {r"^(project\(|#include|cmake |qemu-)": "tests/cross builds and runs such programs."},
    "exec": {r"\.install\(": "It changes the whole process. tests/substitution runs it."},
    "extending": {r"^(@|Case\()": "It is an excerpt from the source or the tests."},
    "install": {r"^(make|pip) ": "CI and tests/test_packaging.py install the project."},
    "pools": {
        r"^(export|for|done|dask|python)\b|--advertise board1": "tests/rpc/test_pool.py runs these."
    },
    "precision": {r"examples/generate\.py": "It needs a language model. tests/models runs it."},
    "programs": {r"^make ": "It installs thirteen programs, and downloads their models."},
    "remote": {
        r"^ssh ": "It needs a second machine. The server is on loopback, as behind a tunnel."
    },
    "tutorial": {
        r"^pip ": "It installs the project, as CI does.",
        r"^(#include|cmake)": "tests/cross builds and runs such programs.",
    },
}
"""By page: a pattern in the example, and why it is not run."""
QUICK = {"extending", "language", "onnx", "runtime", "text-form"}


def runnable(page):
    # The API reference's blocks are signatures.
    patterns = [""] if page.startswith("api") else NOT_RUN.get(page, ())
    return [x for x in examples_of(page) if not any(re.search(y, x.code) for y in patterns)]


@pytest.mark.parametrize("page", PAGES)
def test_each_example_is_run_or_listed(page):
    for example in runnable(page):
        assert example.language in ("python", "sh"), example
        if example.language == "sh":
            _, words, _ = parse_command(example.code)
            assert words[0] in PROGRAMS, example
    for pattern in NOT_RUN.get(page, ()):
        assert any(re.search(pattern, x.code) for x in examples_of(page)), f"{pattern} is stale"


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[] if page in QUICK else pytest.mark.slow)
        for page in PAGES
        if runnable(page)
    ],
)
@pytest.mark.filterwarnings(r"ignore::RuntimeWarning:onnx\.backend\.test")
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The hub's client has read its variables by now, but child processes have not.
    for name, value in {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}.items():
        monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv(name, value)
    with Reader() as reader:
        stand_ins.every_page(reader, tmp_path / "hub")
        if page in stand_ins.BY_PAGE:
            stand_ins.BY_PAGE[page](reader)
        for example in runnable(page):
            reader.follow(example)
