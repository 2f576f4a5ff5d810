import onnx
import pytest

from lissom.cli.main import main
from support.tuning import dense_model

SUITE = """
[[models]]
id = "dense"
source = "models/dense.onnx"

[[compile_configs]]
id = "portable"
targets = [{ backend = "cpu", architecture = "host" }]
precision = "f32"

[[execution_configs]]
id = "one"
threads = 1
allocator = "naive"

[[devices]]
name = "bench"

[[devices]]
name = "pixel"
architecture = "armv8.2-a"
host_environment = { platform = "android", architecture = "arm64" }

[[inputs]]
id = "small"
kind = "random"
dims = { n = 5 }

[[runs]]
devices = ["bench"]
tools = ["lissom", "onnxruntime"]
presets = ["quick"]

[[runs]]
devices = ["pixel"]
presets = ["phones"]

[[modules]]
shapes = { x = [3, 96], skip = [3, 80] }
presets = ["sizes"]
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    """A suite file, away from the current folder."""
    folder = tmp_path / "team"
    (folder / "models").mkdir(parents=True)
    onnx.save(dense_model(), folder / "models" / "dense.onnx")
    (folder / "suite.toml").write_text(SUITE)
    monkeypatch.chdir(tmp_path)
    return folder / "suite.toml"


@pytest.fixture
def cli(capsys):
    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(["suite", *line.split()])
        return ended.value.code, *capsys.readouterr()

    return run
