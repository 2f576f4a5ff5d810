"""The wheel works as users get it: installed by pip, with no compiler and away from the checkout.

`LISSOM_TEST_WHEELS` names a folder with the wheel to test. Otherwise one is built, with `c++`.
"""

import os
import subprocess
import sys
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from docs import stand_ins
from docs.examples import ROOT, examples_of

pytestmark = pytest.mark.slow

EXAMPLE = next(x.code for x in examples_of("README") if "lissom.save(" in x.code)
KEEP_RESULT = "\nnp.save('hidden.npy', hidden)"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if not (folder := os.environ.get("LISSOM_TEST_WHEELS")):
        folder = tmp_path_factory.mktemp("wheels")
        command = [sys.executable, "-m", "scripts.wheel", folder]
        subprocess.run(command, cwd=ROOT, env={"CXX": "c++", **os.environ}, check=True)
    (path,) = Path(folder).absolute().glob("*.whl")
    return path


class Environment:
    """A new one, whose PATH has only its own programs. It borrows packages, to need no network."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "venv", symlinks=True)
        (self.packages,) = folder.glob("venv/lib/*/site-packages")
        self._borrowed = set()

    def borrow(self, requirements, extras=()):
        """Links the packages that these requirements name, and those that they need in turn."""
        for wanted in map(Requirement, requirements):
            key = canonicalize_name(wanted.name), frozenset(wanted.extras)
            applies = not wanted.marker or any(
                wanted.marker.evaluate({"extra": extra}) for extra in ("", *extras)
            )
            if applies and key not in self._borrowed:
                self._borrowed.add(key)
                package = metadata.distribution(wanted.name)
                for name in {x.parts[0] for x in package.files} - {"..", "__pycache__"}:
                    if not (self.packages / name).exists():
                        (self.packages / name).symlink_to(package.locate_file(name))
                self.borrow(package.requires or (), wanted.extras)

    def run(self, *command):
        variables = {
            "PATH": str(self.folder / "venv/bin"),
            "HOME": str(self.folder),
            "HF_HUB_CACHE": str(self.folder / "hub"),
            "HF_HUB_OFFLINE": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        return subprocess.check_output(command, cwd=self.folder, env=variables, text=True)

    def pip_install(self, *arguments):
        (pip,) = metadata.distribution("pip").locate_file("pip").glob("__pip-runner__.py")
        options = ["--no-index", "--no-compile", "--disable-pip-version-check"]
        self.run("python", pip, "install", *options, *arguments)


@pytest.fixture(scope="module")
def complete(wheel, tmp_path_factory):
    """With the dependencies that the wheel declares, after the README's example has run."""
    environment = Environment(tmp_path_factory.mktemp("complete"))
    (folder,) = (x for x in zipfile.Path(wheel).iterdir() if x.name.endswith(".dist-info"))
    environment.borrow(metadata.PathDistribution(folder).requires)
    environment.pip_install(wheel)
    stand_ins.fill_hub_cache(environment.folder / "hub")
    environment.run("python", "-c", EXAMPLE + KEEP_RESULT)
    return environment


def assert_has_run_the_example(environment):
    rows = np.array([[101, 7592, 2088, 102]]) % len(stand_ins.WEIGHTS)
    hidden = np.load(environment.folder / "hidden.npy")
    np.testing.assert_array_equal(hidden, stand_ins.WEIGHTS[rows])


def test_the_wheel_is_manylinux_and_holds_every_file(wheel):
    *_, tags = parse_wheel_filename(wheel.name)
    assert all(tag.platform.startswith("manylinux") for tag in tags)
    assert {tag.abi for tag in tags} == {"abi3" if sys.version_info >= (3, 12) else "cp311"}
    sources = {
        str(path.relative_to(ROOT / "src"))
        for path in (ROOT / "src/lissom").rglob("*")
        if path.is_file() and path.suffix not in (".pyc", ".so")
    }
    with zipfile.ZipFile(wheel) as archive:
        assert not sources - set(archive.namelist())


def test_the_readmes_example_runs(complete):
    assert_has_run_the_example(complete)
    assert "sequence_length" in complete.run("lissom", "inspect", "minilm.lsm")


def test_it_stands_in_for_onnx_runtime_only_when_asked(complete):
    find = "from importlib import metadata; print(*(x.name for x in metadata.distributions()))"
    assert "onnxruntime" not in complete.run("python", "-c", find).split()
    use = find + "; import onnxruntime; print(onnxruntime.InferenceSession.__module__)"
    *packages, module = complete.run("lissom", "exec", "--", "python", "-c", use).split()
    assert "onnxruntime" in packages
    assert module.startswith("lissom.")


def test_the_runtime_needs_numpy_alone(wheel, complete, tmp_path):
    runtime = Environment(tmp_path)
    runtime.borrow(["numpy"])
    runtime.pip_install("--no-deps", wheel)
    (tmp_path / "minilm.lsm").write_bytes((complete.folder / "minilm.lsm").read_bytes())
    lines = [x for x in EXAMPLE.splitlines() if not ("lissom.compile(" in x or "lissom.save(" in x)]
    lines.append("lissom.load('minilm.lsm').export_c('exported')")
    runtime.run("python", "-c", "\n".join(lines) + KEEP_RESULT)
    assert_has_run_the_example(runtime)
    assert (tmp_path / "exported/lissom/include/lissom.h").is_file()
