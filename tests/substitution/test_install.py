"""Who answers to the name `onnxruntime`. Each test has a process of its own."""

import subprocess
import sys
from importlib.metadata import Distribution
from pathlib import Path

import onnx
import pytest

import lissom.onnxruntime
from lissom.substitution.environment import SITE

HIDE_ONNXRUNTIME = """
        from importlib.machinery import PathFinder
        find_spec = PathFinder.find_spec
        def hiding(name, *rest):
            spec = find_spec(name, *rest)
            return None if spec and "site-packages/onnxruntime/" in str(spec.origin) else spec
        PathFinder.find_spec = hiding
"""


def test_the_metadata_has_the_modules_version():
    [found] = Distribution.discover(name="onnxruntime", path=[SITE])
    assert found.version == lissom.onnxruntime.__version__


@pytest.mark.parametrize("command", ["exec --", ""])
def test_a_program_and_its_children_get_lissom(python, command):
    script = f"""
        import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
        if not {command!r}:
            import lissom.onnxruntime
            lissom.onnxruntime.install()
            lissom.onnxruntime.install()
        assert importlib.util.find_spec("onnxruntime")
        import onnxruntime, onnxruntime.capi._pybind_state
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail
        import lissom

        def square(x):
            return run(onnxruntime.InferenceSession("square.onnx"), x), onnxruntime.__name__

        if __name__ == "__main__":
            assert onnxruntime is lissom.onnxruntime
            assert Fail is lissom.onnxruntime.exceptions.Fail
            assert onnxruntime.capi.__spec__.name == "lissom.onnxruntime.capi"
            assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
            assert square([3]) == ([9], "lissom.onnxruntime")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.map(square, [[4]]) == [([16], "lissom.onnxruntime")]
            grandchild = f"{{sys.executable}} -c 'import onnxruntime; print(onnxruntime.__name__)'"
            subprocess.run(grandchild, shell=True, check=True)
            assert not any("onnxruntime_pybind11_state" in x for x in open("/proc/self/maps"))
    """
    done = python(script, command)
    assert (done.stdout, done.stderr) == ("lissom.onnxruntime\n", "")


def test_threads_that_import_at_once_all_get_lissom(python):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        def classes(_):
            import onnxruntime
            from onnxruntime.capi.onnxruntime_pybind11_state import Fail
            return onnxruntime.InferenceSession, Fail
        [(session, fail)] = set(ThreadPoolExecutor(8).map(classes, range(8)))
        print(session.__module__, fail.__module__)
    """
    expected = "lissom.onnxruntime.session lissom.onnxruntime.exceptions\n"
    assert python(script, "exec --").stdout == expected


def test_tools_come_from_onnx_runtime_and_use_its_sessions(python):
    script = """
        import importlib.util, onnxruntime
        from onnxruntime import datasets
        from onnxruntime.quantization import calibrate, QuantType
        import onnxruntime.quantization.quant_utils
        assert QuantType is onnxruntime.quantization.quant_utils.QuantType
        assert calibrate.onnxruntime.InferenceSession is not onnxruntime.InferenceSession
        assert run(calibrate.onnxruntime.InferenceSession("square.onnx"), [3]) == [9]
        assert datasets.get_example("sigmoid.onnx")
        assert importlib.util.find_spec("onnxruntime.training") is None
        assert importlib.util.find_spec("onnxruntime.nothing") is None
    """
    python(script, "exec --")


def test_a_tool_takes_lissoms_optimization_level(python):
    script = """
        import pathlib, onnx, onnxruntime
        from onnxruntime.tools.onnx_model_utils import optimize_model
        for level in (onnxruntime.GraphOptimizationLevel(x) for x in (0, 1)):
            optimize_model(pathlib.Path("foldable.onnx"), pathlib.Path("b.onnx"), level)
            print(*(node.op_type for node in onnx.load("b.onnx").graph.node))
    """
    assert python(script, "exec --").stdout == "Neg Mul\nMul\n"


def test_a_tool_runs_as_a_script():
    tool = [sys.executable, "-m", "onnxruntime.tools.make_dynamic_shape_fixed"]
    arguments = ["--dim_param", "n", "--dim_value", "3", "square.onnx", "fixed.onnx"]
    subprocess.run([sys.executable, "-m", "lissom", "exec", "--", *tool, *arguments], check=True)
    assert onnx.load("fixed.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 3


def test_without_onnx_runtime_its_tools_and_refused_models_give_the_reason(python):
    script = """
        import importlib.util, pytest, onnxruntime, lissom
        with pytest.raises(ImportError, match="quantization needs ONNX Runtime itself"):
            from onnxruntime import quantization
        with pytest.raises(ModuleNotFoundError, match="needs ONNX Runtime itself"):
            import onnxruntime.tools.onnx_model_utils
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        assert TypeHelper.__module__.startswith("lissom.")
        assert importlib.util.find_spec("onnxruntime.training") is None
        with pytest.raises(lissom.UnsupportedError, match="Inverse"):
            onnxruntime.InferenceSession("refused.onnx")
    """
    assert python(HIDE_ONNXRUNTIME + script, "exec --").stderr == ""


def test_a_late_install_warns_and_leaves_the_original_working(python):
    script = """
        import onnxruntime as before
        import lissom.onnxruntime
        lissom.onnxruntime.install()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail
        assert onnxruntime is lissom.onnxruntime and issubclass(Fail, lissom.Error)
        assert run(before.InferenceSession("square.onnx"), [3]) == [9]
        session = onnxruntime.InferenceSession("refused.onnx", before.SessionOptions())
        assert run(session, [[2, 0], [0, 4]]) == [[0.5, 0], [0, 0.25]]
    """
    assert python(script).stderr.count("imported before install()") == 1


def test_a_python_without_lissom_says_so_and_uses_its_own_onnx_runtime(tmp_path):
    (tmp_path / "packages/onnxruntime").mkdir(parents=True)
    (tmp_path / "packages/onnxruntime/__init__.py").write_text("name = 'its own'")
    script = "import sys; sys.path.append('packages'); import onnxruntime; print(onnxruntime.name)"
    command = [sys.executable, "-m", "lissom", "exec", "--", sys.executable, "-S", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "its own\n"
    assert "cannot import Lissom" in done.stderr


def test_lissoms_own_commands_still_race_the_real_peer():
    Path("peer.py").write_text(
        "from lissom.measure.engines import import_peer; print(import_peer('onnxruntime').__file__)"
    )
    command = [sys.executable, "-m", "lissom", "exec", "--", sys.executable, "peer.py"]
    assert b"site-packages/onnxruntime/" in subprocess.check_output(command)
