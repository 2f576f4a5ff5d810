"""The package works as users get it: built from its sources, and away from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).parents[1]

MODEL = """
<ir_version: 10, opset_import: ["": 20]>
twice (float[n] x) => (float[n] y) { y = Add(x, x) }
"""

RUN = """
import json, sys, lissom
lissom.load("model.lsm").export_c("exported")
result = lissom.VirtualMachine(lissom.load("model.lsm")).run([1, 2, 3])
heavy = sorted({"llvmlite", "onnx"} & set(sys.modules))
print(json.dumps([lissom.__file__, result.numpy().tolist(), heavy]))
"""


@pytest.mark.slow
def test_a_wheel_compiles_and_runs_in_a_new_environment(tmp_path):
    environment = os.environ | {"LISSOM_CACHE": str(tmp_path / "cache")}
    environment.pop("PYTHONPATH", None)

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    # By way of the source distribution, so that a file missing from either is noticed.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"lissom/py.typed", "lissom/_core.pyi"} <= set(archive.namelist())
        for asset in (ROOT / "src/lissom/profiling/assets").iterdir():
            assert f"lissom/profiling/assets/{asset.name}" in archive.namelist()

    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # Dependencies are borrowed, to need no network. A folder added this way does not have its own
    # .pth files read, so the checkout stays out of reach.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    run(home / "bin" / "lissom", "compile", "model.onnx", "-o", "model.lsm")
    origin, values, heavy_imports = json.loads(run(python, "-c", RUN))
    assert Path(origin).is_relative_to(home)
    assert values == [2, 4, 6]
    assert heavy_imports == []
    assert (tmp_path / "exported/lissom/include/lissom.h").is_file()
