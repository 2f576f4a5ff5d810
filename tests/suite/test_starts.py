"""Runs that time a first and a second start."""

import dataclasses
import json

import onnx
import pytest

from lissom import suite
from lissom.suite.builtin import networks
from lissom.suite.summary import summarise
from support.tuning import dense_model

SPY = """
import atexit, json, os, sys

def note(had_cache):
    modules = sorted({name.partition(".")[0] for name in sys.modules} | set(sys.modules))
    with open(os.environ["SPY"], "a") as log:
        print(json.dumps({"had_cache": had_cache, "modules": modules}), file=log)

if sys.orig_argv[2].endswith("start_program.py"):
    atexit.register(note, os.path.exists(os.environ["LISSOM_CACHE"]))
"""


@pytest.fixture
def measure(tmp_path):
    """Gives a run's results, and what each of its processes saw."""
    onnx.save(dense_model(), tmp_path / "dense.onnx")
    (tmp_path / "sitecustomize.py").write_text(SPY)

    def run(start, tools=("lissom",), source="dense.onnx", **options):
        log = tmp_path / "log"
        environment = {"PYTHONPATH": str(tmp_path), "SPY": str(log)}
        execution = suite.ModuleExecutionConfig(threads=1, start=start, environment=environment)
        model = suite.ImportedModel(suite.Model("net", source=source))
        module = suite.ModuleGenerationConfig(model, suite.CompileConfig(**options))
        runs = [suite.E2EModelRunConfig(module, execution, tool=tool) for tool in tools]
        part = suite.Suite(runs, folder=str(tmp_path))
        results = suite.run_suite(part, tmp_path / "results.json", rounds=1, progress=False)
        assert suite.load_results(tmp_path / "results.json") == results
        return results, [*map(json.loads, log.read_text().splitlines())] if log.exists() else []

    return run


@pytest.mark.slow
def test_a_session_starts_twice_beside_its_peers(measure):
    results, processes = measure("session", ["lissom", "onnxruntime", "openvino"])
    assert [run.status for run in results.runs.values()] == ["ok"] * 3
    assert all(run.error < 1e-4 and run.first_start_seconds for run in results.runs.values())
    assert not results.modules
    engines = [{"lissom", "onnxruntime", "openvino"} & set(x["modules"]) for x in processes]
    assert engines == [{x} for x in ("lissom", "onnxruntime", "openvino") for _ in range(2)]
    assert [x["had_cache"] for x in processes] == [False, True, False, False, False, True]
    assert not any("lissom.suite" in x["modules"] for x in processes)
    assert "InferenceSession / ONNX Runtime" in summarise(results)

    key, run = next(iter(results.runs.items()))
    turn = dataclasses.replace(run.turns[0], first_start_seconds=2 * run.first_start_seconds + 2)
    later = dataclasses.replace(results, runs={key: dataclasses.replace(run, turns=[turn])})
    changes = suite.compare_results(results, later).changes
    assert [x.metric for x in changes if x.verdict == "regressed"] == ["first_start"]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["compile", "load"])
def test_only_a_start_that_compiles_imports_the_compiler(measure, start):
    results, (first, _) = measure(start)
    assert [run.status for run in results.runs.values()] == ["ok"]
    assert ("lissom.compiler" in first["modules"]) == (start == "compile")


@pytest.mark.slow
def test_torch_compile_starts_beside_eager_mode(measure, tmp_path):
    torch = pytest.importorskip("torch")
    program = torch.export.export(torch.nn.Linear(8, 3), (torch.ones(2, 8),))
    torch.export.save(program, tmp_path / "net.pt2")
    results, processes = measure("torch", ["lissom", "pytorch"], "net.pt2")
    assert [run.status for run in results.runs.values()] == ["ok"] * 2
    assert ["lissom" in x["modules"] for x in processes] == [True, True, False, False]
    assert "torch.compile / PyTorch" in summarise(results)


def test_a_start_refuses_options_that_its_interface_lacks(measure):
    results, _ = measure("session", targets=["x86-64-v2"])
    assert results.failures == [
        "net: a start through 'session' takes no targets, shapes or tuning file"
    ]


def test_the_preset_covers_each_model_once():
    whole = suite.builtin_suite()
    models = {x.model.id for x in whole.select(["standard", "zoo"]).run_configs} | {"text-detector"}
    standard = {x.model.id for x in whole.select(["standard"]).run_configs}
    for start, expected in {"session": models, "compile": standard, "load": standard}.items():
        runs = [x for x in whole.select(["startup"]).run_configs if x.tool == "lissom"]
        found = [x.model.id for x in runs if x.module_execution_config.start == start]
        assert sorted(found) == sorted(expected)
    assert 4e6 < networks.text_detector().ByteSize() < 6e6
