"""Every file that release 1254bec saved opens, whole. Its README says what each must give."""

import dataclasses
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

import lissom
from lissom import suite
from support.c_programs import ROOT, Example, build_with_cmake
from support.onnx_models import assert_same, onnx_runtime, parse
from support.opencl import need_opencl
from support.tuning import query

SAVED = Path(__file__).parent / "1254bec"
INPUTS = dict(np.load(SAVED / "inputs.npz"))
OUTPUTS = dict(np.load(SAVED / "outputs.npz"))
RUN_ID = "b569ec701ac4a71c653245e8"
TRIALS = """SELECT kernel, target, processor, baseline, setting, trace, status, ratio, detail,
    genes, seconds, made FROM trials ORDER BY id"""


@pytest.fixture
def folder(tmp_path):
    """A copy, since opening a file may migrate it."""
    return shutil.copytree(SAVED, tmp_path / "saved")


def assert_outputs(results, tolerance=1e-5):
    for result, expected in zip(results, OUTPUTS.values(), strict=True):
        bound = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(np.asarray(result), expected, rtol=0, atol=bound)


def assert_is_the_net(exe, tolerance=1e-5):
    assert exe.get_function_params("main") == list(INPUTS)
    assert_outputs(lissom.VirtualMachine(exe).run(**INPUTS), tolerance)


def assert_holds(loaded, stored):
    """Every value of a JSON document is in the object that was read from it."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(
                loaded[key] if isinstance(loaded, Mapping) else getattr(loaded, key), value
            )
    elif isinstance(stored, list):
        for item, value in zip(loaded, stored, strict=True):
            assert_holds(item, value)
    else:
        assert loaded == (pytest.approx(stored) if isinstance(stored, float) else stored)


def content_of(name):
    document = json.loads((SAVED / name).read_text())
    return {key: value for key, value in document.items() if key not in ("format", "version")}


@pytest.mark.parametrize("name", ["net.onnx", "net.lir"])
def test_a_model_compiles(folder, name):
    assert_is_the_net(lissom.compile(folder / name))


def test_an_executable_runs_and_can_be_saved_again(folder):
    exe = lissom.load(folder / "net.lsm")
    assert_is_the_net(exe)
    lissom.save(exe, folder / "again.lsm")
    again = lissom.load(folder / "again.lsm")
    assert sorted(again.targets) == ["aarch64", "x86-64-v2", "x86-64-v3"]
    assert "Softmax:q" in again.graph_json
    assert_is_the_net(again)


@pytest.mark.slow
def test_an_executable_runs_on_aarch64_through_the_c_api(folder, tmp_path):
    build_with_cmake(ROOT / "examples/c", tmp_path / "build", "aarch64")
    example = Example(["qemu-aarch64", "-cpu", "cortex-a53", tmp_path / "build/run_model"])
    file = folder / "net.lsm"
    assert_outputs(example.engine(lissom.load(file), file)(INPUTS))


def test_bytecode_and_kernels_join(folder):
    kernels = lissom.load_module(folder / "net.lsk")
    assert_is_the_net(lissom.Executable.load_exec((folder / "net.code").read_bytes(), kernels))


def test_late_bound_constants_join_their_executable(folder):
    exe = lissom.load(folder / "late.lsm")
    exe.load_late_bound_consts(folder / "late.lsw")
    assert_is_the_net(exe)


def test_an_opencl_executable_runs(folder):
    exe = lissom.load(folder / "opencl.lsm")
    need_opencl()
    assert_is_the_net(exe)


def test_an_int8_executable_runs(folder):
    assert_is_the_net(lissom.load(folder / "int8.lsm"), 0.05)


@pytest.mark.parametrize(
    ("name", "read"), [("loop.lir", lissom.compile), ("loop.lsm", lissom.load)]
)
def test_a_loop_runs(folder, name, read):
    result = lissom.VirtualMachine(read(folder / name)).run(np.ones(3, np.float32), 2)
    np.testing.assert_allclose(result.numpy(), np.full(3, np.tanh(1) + 1), rtol=1e-6)


def test_compile_reads_a_tuning_file(folder):
    path = folder / "tuning.db"
    trials = query(path, TRIALS)
    assert len(trials) == 12
    # The default won the race, so the records show only in what another target is told.
    with pytest.warns(lissom.TuningWarning, match="tuned for x86-64-v3 on AMD EPYC"):
        assert_is_the_net(lissom.compile(folder / "net.onnx", "x86-64-v2", tuning=path))
    assert query(path, TRIALS) == trials


@pytest.mark.slow
def test_tune_adds_to_a_tuning_file(folder):
    path = folder / "tuning.db"
    trials = query(path, TRIALS)
    options = {"target": "x86-64-v3", "inputs": INPUTS, "threads": 2, "progress": False}
    lissom.tune(folder / "net.onnx", path, trials=2, **options)
    after = query(path, TRIALS)
    assert after[: len(trials)] == trials
    assert len(after) > len(trials)
    assert_is_the_net(lissom.compile(folder / "net.onnx", "x86-64-v3", tuning=path))


def test_a_profile_has_its_rows():
    report = lissom.Report.from_json((SAVED / "profile.json").read_text())
    assert_holds(report, content_of("profile.json"))
    assert "conv_max_0" in report.table()


@pytest.mark.parametrize("name", ["suite.toml", "export.json"])
def test_a_suite_has_its_run(folder, name):
    [run] = suite.load_suite(folder / name).run_configs
    assert run.id == RUN_ID  # which is how its saved results are found
    [stored] = json.loads((SAVED / "export.json").read_text())["host"]["modules"]
    assert_holds(run.module_generation_config.compile_config, stored["compile_config"])
    assert_holds(run.module_generation_config.imported_model, stored["imported_model"])
    assert run.input_data.source == "inputs.npz"


def test_results_have_their_run_and_serve_as_a_base(folder):
    results = suite.load_results(folder / "results.json")
    assert_holds(results, content_of("results.json"))
    wrong = dataclasses.replace(results.runs[RUN_ID], status="wrong")
    later = dataclasses.replace(results, runs={RUN_ID: wrong})
    assert suite.compare_results(folder / "results.json", later).has_regression


@pytest.mark.parametrize("stage", ["pack", "place"])
def test_text_with_the_first_form_of_winograd(stage):
    weights = np.cos(np.arange(135)).reshape(5, 3, 3, 3).astype(np.float32)
    text = "(float[1, 3, h, w] x) => (y) { a = Conv<pads = [1, 1, 1, 1]>(x, w) y = Relu(a) }"
    x = np.random.default_rng(0).standard_normal((1, 3, 13, 9), np.float32)
    x[0, 1, 5, 4] = 1e9
    vm = lissom.VirtualMachine(lissom.compile(SAVED / f"winograd_{stage}.lir"))
    expected = onnx_runtime(parse(text, w=weights))({"x": x})
    assert_same([vm.run(x).numpy()], expected, 1e-3)


APPENDING = """lissom_ir(version=1)

p = symbol()
n = symbol()
room0 = symbol('?room0')

@public(results=['y', 'longer'])
def main(cache: f32[2, p, 4], new: f32[2, n, 4]):
    v2: f32[2, n + p, 4] = append(cache, new, axis=1)
    v3: f32[2, room0, 4] = with_room(v2, axis=1, capacity=room0)
    def block0(v5: f32[2, room0, 4]):
        v6: f32[2, n + p, 4] = slice(v5, starts=[0, 0, 0], steps=[1, 1, 1], shape=[2, n + p, 4])
        v7: f32[2, n + p, 4] = neg(v6)
        return v7
    v8: f32[2, n + p, 4] = fused(v3, block0)
    return v8, v2
"""


def test_text_that_appends_to_a_cache(tmp_path):
    (path := tmp_path / "cache.lir").write_text(APPENDING)
    vm = lissom.VirtualMachine(lissom.compile(path))
    whole = np.arange(40, dtype=np.float32).reshape(2, 5, 4)
    cache = whole[:, :1]
    for end in range(2, 6):
        y, cache = vm.run(cache, whole[:, end - 1 : end])
        assert_same([y.numpy()], [-whole[:, :end]], 0)
    assert_same([cache.numpy()], [whole], 0)
