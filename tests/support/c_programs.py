"""Builds C programs against the native core, for this machine or for one that qemu emulates."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import lissom
from lissom.runtime.signature import signature

ROOT = Path(__file__).parents[2]


def need_tools(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"{', '.join(missing)} not installed: see .ci/run")


def build_with_cmake(source, folder, architecture=None):
    # Little optimisation, since the time goes into compiling the core and not into running it.
    flags = {"CXX_FLAGS": "-Werror -Wno-subobject-linkage", "C_FLAGS": "-Werror"}
    settings = {"BUILD_TYPE": "None", **flags}
    if architecture:
        settings |= {
            "SYSTEM_NAME": "Linux",
            "C_COMPILER": f"{architecture}-linux-gnu-gcc",
            "CXX_COMPILER": f"{architecture}-linux-gnu-g++",
            "EXE_LINKER_FLAGS": "-static",
        }
        need_tools(settings["CXX_COMPILER"], f"qemu-{architecture}")
    need_tools("cmake")
    options = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
    # One translation unit reads the standard library's headers once.
    options += ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0"]
    for arguments in (["-S", source, "-B", folder, *options], ["--build", folder]):
        done = subprocess.run(["cmake", *arguments], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr


@dataclass
class Example:
    """examples/c/run_model, perhaps under an emulator."""

    command: list
    target: str = ""
    """The one that the last run chose."""

    def engine(self, exe, file):
        results = signature(exe).results

        def run(feed):
            with tempfile.TemporaryDirectory() as folder:
                inputs = []
                for number, (name, array) in enumerate(feed.items()):
                    array = np.asarray(array)
                    is_foreign = not hasattr(np, array.dtype.name)
                    raw = array.view(f"V{array.itemsize}") if is_foreign else array
                    np.save(f"{folder}/in{number}.npy", raw)
                    inputs.append(f"{name}={folder}/in{number}.npy")
                command = [*self.command, file, folder, *inputs]
                done = subprocess.run(command, capture_output=True, text=True, check=False)
                if done.returncode == 1:
                    raise lissom.Error(done.stderr)
                assert done.returncode == 0, done.stderr
                self.target = done.stdout.split()[1]
                return [np.load(f"{folder}/{n}.npy").view(x.dtype) for n, x in enumerate(results)]

        return run
