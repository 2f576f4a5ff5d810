"""Every public name of the real ONNX Runtime is implemented, or refused with a reason."""

import importlib
import inspect
import pkgutil
import subprocess
import sys

import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as real_capi
from packaging.version import Version

import lissom
import lissom.onnxruntime as ours
from lissom.onnxruntime import refused
from lissom.onnxruntime.capi import _pybind_state, onnxruntime_pybind11_state
from support.session_models import SIGNS

_LEAKED = {"contextlib", "import_capi_exception", "onnxruntime_validation"}
"""What ONNX Runtime's `__init__` imports or assigns for its own use."""
_NATIVE_SIGNATURES = {"InferenceSession", "OrtValue", "OrtDevice", "SparseTensor", "AdapterFormat"}
"""In `capi` these are other classes than the public ones. Lissom has one class for both."""
_HEAVY = ("onnxruntime", "onnx", "llvmlite", "blake3", "ml_dtypes", "concurrent.futures")
_SUBMODULES = {x.name for x in pkgutil.iter_modules(onnxruntime.__path__)}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def cases():
    for name in sorted(public(onnxruntime) - _LEAKED - _SUBMODULES):
        yield pytest.param(onnxruntime, ours, name, id=name)
    for name in sorted(public(real_capi) - _NATIVE_SIGNATURES):
        if getattr(real_capi, name) is not getattr(onnxruntime, name, None):
            yield pytest.param(real_capi, onnxruntime_pybind11_state, name, id=f"capi.{name}")


def instance_of(kind):
    """Attributes that ONNX Runtime has as properties may be an instance's here."""
    session = ours.InferenceSession(SIGNS)
    makers = {
        ours.NodeArg: lambda: session.get_inputs()[0],
        ours.ModelMetadata: session.get_modelmeta,
        ours.OrtMemoryInfo: lambda: session.get_input_memory_infos()[0],
        ours.OrtArenaCfg: lambda: kind({}),
        ours.OrtEpDevice: kind,
        ours.OrtHardwareDevice: kind,
    }
    return makers[kind]()


def arguments(function):
    """Without those that can only be given by position."""
    parameters = inspect.signature(function).parameters.values()
    return [x.name for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize(("real_module", "module", "name"), [*cases()])
def test_a_name_is_implemented_or_refused(real_module, module, name):
    real, own = getattr(real_module, name), getattr(module, name)
    if name in refused.NAMES:
        with pytest.raises(lissom.UnsupportedError, match=refused.NAMES[name]):
            own()
    elif hasattr(real, "__members__") and inspect.isclass(real):
        assert {k: int(x) for k, x in real.__members__.items()} == dict(own.__members__)
    elif inspect.isclass(real) and issubclass(real, Exception):
        assert issubclass(own, lissom.Error)
    elif inspect.isclass(real):
        if absent := public(real) - public(own):
            assert not absent - public(instance_of(own))
        for method in [*public(real), *["__init__"] * (name == "InferenceSession")]:
            if inspect.isfunction(f := getattr(real, method)) or inspect.ismethod(f):
                assert arguments(getattr(own, method)) == arguments(f), method
    else:
        assert callable(own) == callable(real)
        if inspect.isfunction(real):
            assert arguments(own) == arguments(real)


def test_each_refusal_is_of_a_name_that_exists():
    assert refused.NAMES.keys() <= public(real_capi) | public(onnxruntime)
    with pytest.raises(AttributeError, match="no attribute 'Unheard'"):
        _ = ours.Unheard
    with pytest.raises(lissom.UnsupportedError, match="model packages"):
        ours.ModelPackage.open("folder")


def test_both_names_of_the_native_module_have_the_same_classes():
    for name in public(real_capi):
        assert getattr(_pybind_state, name) is getattr(onnxruntime_pybind11_state, name)


def test_a_submodule_is_implemented_or_refused():
    inner = {
        f"{package}.{x.name}"
        for package in ("capi", "backend")
        for x in pkgutil.iter_modules([f"{onnxruntime.__path__[0]}/{package}"])
        if not x.name.startswith("lib")
    }
    for name in (_SUBMODULES | inner) - refused.SUBMODULES.keys():
        importlib.import_module(f"lissom.onnxruntime.{name}")
    with pytest.raises(lissom.UnsupportedError, match="precision='int8'"):
        _ = ours.quantization
    assert not hasattr(ours, "training")


def test_a_session_has_the_private_attributes_of_the_real_one():
    real, own = (ort.InferenceSession(SIGNS) for ort in (onnxruntime, ours))
    of_other_providers = {"_captured_graph_bindings", "_from_model_package"}
    for name, value in vars(real).items():
        if name not in of_other_providers:
            theirs = isinstance(value, bytes | bool | dict) or name.endswith(("providers", "path"))
            assert getattr(own, name) == value if theirs else hasattr(own, name)


def test_the_version_is_one_that_libraries_accept():
    assert Version(ours.__version__) >= Version("1.23")
    assert ours.get_version_string() == ours.__version__
    assert lissom.InferenceSession is ours.InferenceSession


def test_a_saved_file_runs_with_numpy_alone(tmp_path):
    options = ours.SessionOptions()
    options.optimized_model_filepath = path = tmp_path / "model.lsm"
    ours.InferenceSession(SIGNS, options)
    program = f"""
import sys
sys.modules.update(dict.fromkeys({_HEAVY}))
import lissom.onnxruntime as ort
session = ort.InferenceSession(sys.argv[1], ort.SessionOptions())
print(session.get_outputs()[1].name, session.run(["z"], dict(x=[[1, -2, 3, -4]]))[0].sum())
"""
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "z 10.0\n"
