"""The options of sessions and runs: weights, sizes, adapters, profiles and saved models."""

import gc
import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import lissom
import lissom.onnxruntime as ours
from lissom.onnxruntime.real_options import real_run_options, real_session_options
from support.onnx_models import assert_same, parse
from support.session_models import AFFINE, AFFINE_TEXT, NEW_B, NEW_W, SIGNS, B, W, X

FOLDER = "session.model_external_initializers_file_folder_path"
SAVED_DATA = "session.optimized_model_external_initializers"


@pytest.fixture
def external(tmp_path):
    """A model's path. Both weights are in the file `data`."""
    (folder := tmp_path / "source").mkdir()
    path, model = folder / "model.onnx", parse(AFFINE_TEXT, w=W, b=B)
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def assert_affine(session, w, b, run_options=None):
    assert_same(session.run(None, {"x": X}, run_options), [X * w + b])


def test_settings_are_kept_and_checked(ort, options):
    assert options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.intra_op_num_threads = np.int64(1)
    options.add_session_config_entry("key", "value")
    kept = ort.InferenceSession(SIGNS, options).get_session_options()
    options.intra_op_num_threads = 2
    assert (kept.intra_op_num_threads, kept.get_session_config_entry("key")) == (1, "value")
    assert str(kept.execution_mode) == "ExecutionMode.ORT_PARALLEL"
    with pytest.raises(RuntimeError, match="does not have configuration with key: other"):
        options.get_session_config_entry("other")
    with pytest.raises(TypeError):
        options.intra_op_num_threads = "two"
    with pytest.raises(AttributeError):
        options.intra_op_threads = 2


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_the_defaults_are_onnx_runtimes(kind):
    real, own = getattr(onnxruntime, kind)(), getattr(ours, kind)()
    for name in dir(real):
        if not name.startswith("_") and not callable(value := getattr(real, name)):
            assert str(getattr(own, name)) == str(value), name


def test_an_initializer_replaces_the_models(ort, options, external):
    options.add_initializer("w", value := ort.OrtValue.ortvalue_from_numpy(NEW_W))
    options.add_initializer("of another model", value)
    for model in (AFFINE, external):
        assert_affine(ort.InferenceSession(model, options), NEW_W, B)
    assert_affine(ort.InferenceSession(AFFINE), W, B)
    with pytest.raises(RuntimeError):
        options.add_initializer("w", value)


def test_a_part_of_the_external_data_is_given_as_a_tensor(ort, capi, options, external):
    options.add_external_initializers(["b"], [value := ort.OrtValue.ortvalue_from_numpy(NEW_B)])
    assert_affine(ort.InferenceSession(external, options), W, NEW_B)
    options.add_external_initializers(["stray"], [value])
    with pytest.raises(capi.Fail, match="stray"):
        ort.InferenceSession(external, options)


def test_external_data_comes_from_memory(ort, capi, options, external):
    content = NEW_W.tobytes() + NEW_B.tobytes()
    options.add_external_initializers_from_files_in_memory(["./data"], [content], [len(content)])
    for model in (external, external.read_bytes()):
        assert_affine(ort.InferenceSession(model, options), NEW_W, NEW_B)
    short = ort.SessionOptions()
    short.log_severity_level = 4
    short.add_external_initializers_from_files_in_memory(["data"], [content], [len(content) - 1])
    with pytest.raises(capi.Fail):
        ort.InferenceSession(external, short)


def test_external_data_comes_from_another_folder(ort, options, external, tmp_path):
    options.add_session_config_entry(FOLDER, str(tmp_path))
    for w, b in ((NEW_W, NEW_B), (B, W)):
        (tmp_path / "data").write_bytes(w.tobytes() + b.tobytes())
        for model in (external, external.read_bytes()):
            assert_affine(ort.InferenceSession(model, options), w, b)


def test_free_dimensions_are_fixed(ort, capi, options):
    model = parse("(float[n, ?, k] x) => (float[n, ?, k] y) { y = Neg(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options.add_free_dimension_override_by_name("n", 1)
    options.add_free_dimension_override_by_denotation("data_Channel", 2)
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [1, 2, "k"]
    assert_same(session.run(None, {"x": X[None]}), [-X[None]])
    with pytest.raises(capi.InvalidArgument):
        session.run(None, {"x": X[:, None]})
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 3
    with pytest.raises((capi.Fail, capi.InvalidArgument)):
        ort.InferenceSession(model.SerializeToString(), options)


def test_a_load_can_be_cancelled(ort, capi, options):
    options.set_load_cancellation_flag(True)
    with pytest.raises(capi.ModelLoadCanceled):
        ort.InferenceSession(SIGNS, options)


def test_a_missing_library_is_an_error(capi, options, tmp_path):
    with pytest.raises(capi.Fail, match="absent"):
        options.register_custom_ops_library(str(tmp_path / "absent.so"))


@pytest.mark.parametrize(
    ("key", "value"), [("session.gqa_value_layout", "BNHS"), ("session.save_model_format", "ORT")]
)
def test_an_entry_that_cannot_be_honoured_is_refused_by_the_session(key, value):
    options = ours.SessionOptions()
    options.add_session_config_entry(key, value)
    with pytest.raises(lissom.UnsupportedError, match=f"{key}={value}"):
        ours.InferenceSession(SIGNS, options)


def test_a_saved_file_refuses_other_weights(tmp_path):
    lissom.save(lissom.compile(parse(AFFINE_TEXT, w=W, b=B)), path := tmp_path / "model.lsm")
    options = ours.SessionOptions()
    options.add_initializer("of another model", value := ours.OrtValue.ortvalue_from_numpy(NEW_W))
    assert_affine(ours.InferenceSession(path, options), W, B)
    options.add_initializer("w", value)
    with pytest.raises(lissom.Error, match=r"weights of a \.lsm file are fixed"):
        ours.InferenceSession(path, options)


def test_settings_are_read_from_a_model_on_request(ort, monkeypatch):
    model = parse(AFFINE_TEXT, w=W, b=B)
    config = {"session_options": {"intra_op_num_threads": 1, "graph_optimization_level": 1}}
    helper.set_model_props(model, {"ort_config": json.dumps(config)})
    for is_read in (False, True):
        monkeypatch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", str(int(is_read)))
        session = ort.InferenceSession(model.SerializeToString())
        kept = session.get_session_options()
        found = kept.intra_op_num_threads, int(kept.graph_optimization_level)
        assert found == ((1, 1) if is_read else (0, 99))


def test_threads_come_from_the_session_or_the_process(monkeypatch):
    monkeypatch.setattr(ours.environment.settings, "threads", 0)
    ours.set_global_thread_pool_sizes(1, 1)
    own, shared = ours.SessionOptions(), ours.SessionOptions()
    own.intra_op_num_threads, shared.use_per_session_threads = 1, False
    for options in (own, shared):
        assert ours.InferenceSession(SIGNS, options)._sess.runner.engine._general.threads == 1


def test_a_run_gives_its_memory_back_on_request():
    text = "(float[n, n] x) => (y) { p = MatMul(x, x) q = MatMul(p, x) y = ReduceSum(q) }"
    session, shrink = ours.InferenceSession(parse(text)), ours.RunOptions()
    shrink.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    reserved = []
    for options in (ours.RunOptions(), shrink):
        session.run(None, {"x": np.ones((256, 256), np.float32)}, options)
        reserved.append(session._sess.runner.engine._general.memory_stats()["reserved_bytes"])
    assert reserved[1] < 256 * 256 * 4 <= reserved[0]


def test_options_are_pickled_and_replayed_onto_the_real_ones(external):
    options = ours.SessionOptions()
    options.graph_optimization_level = ours.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_initializer("b", ours.OrtValue.ortvalue_from_numpy(NEW_B))
    content = NEW_W.tobytes() + B.tobytes()
    options.add_external_initializers_from_files_in_memory(["data"], [content], [len(content)])
    options.add_free_dimension_override_by_name("n", 2)
    real, _alive = real_session_options(pickle.loads(pickle.dumps(options)), onnxruntime)
    assert real.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for session in (
        onnxruntime.InferenceSession(external, real),
        pickle.loads(pickle.dumps(ours.InferenceSession(external, options))),
    ):
        assert_affine(session, NEW_W, NEW_B)
        assert session.get_inputs()[0].shape == [2, 4]
    real_stop = real_run_options(stop := ours.RunOptions(), onnxruntime)
    stop.terminate = True
    assert real_stop.terminate


def write_adapter(ort, path, **arrays):
    stored = ort.AdapterFormat()
    stored.set_adapter_version(3)
    stored.set_parameters({k: ort.OrtValue.ortvalue_from_numpy(x) for k, x in arrays.items()})
    stored.export_adapter(str(path))
    return str(path)


@pytest.mark.parametrize("writer", [ours, onnxruntime], ids=["by lissom", "by real"])
def test_an_adapters_file_is_read(ort, writer, tmp_path):
    arrays = {"a": X, "größe": np.int64([[5]]), "odd": np.uint8([1, 2, 3]), "wide": np.ones(3)}
    adapter = ort.AdapterFormat.read_adapter(write_adapter(writer, tmp_path / "a", **arrays))
    versions = adapter.get_format_version(), adapter.get_adapter_version()
    assert (*versions, adapter.get_model_version()) == (1, 3, 0)
    found = adapter.get_parameters()
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name].numpy(), array, strict=True)


def test_a_damaged_adapter_is_an_error(tmp_path):
    content = Path(write_adapter(ours, tmp_path / "whole", w=X)).read_bytes()
    for length in range(len(content)):
        (tmp_path / "cut").write_bytes(content[:length])
        with pytest.raises(lissom.LoadError, match="cannot be read as an adapter"):
            ours.LoraAdapter().Load(tmp_path / "cut")


def test_an_active_adapter_feeds_its_parameters(ort, tmp_path):
    model = parse(AFFINE_TEXT, b=B)
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [4]))
    model.graph.initializer.append(numpy_helper.from_array(W, "w"))
    session, active = ort.InferenceSession(model.SerializeToString()), ort.RunOptions()
    (adapter := ort.LoraAdapter()).Load(write_adapter(ort, tmp_path / "a", w=NEW_W))
    active.add_active_adapter(adapter)
    assert_affine(session, NEW_W, B, active)
    assert_affine(session, W, B, ort.RunOptions())


def test_a_profile_is_a_trace_of_runs_and_kernels(ort, options, tmp_path):
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = ort.InferenceSession(AFFINE, options)
    for run_options in (None, ort.RunOptions()):
        assert_affine(session, W, B, run_options)
    assert session.get_profiling_start_time_ns() > 0
    [path] = tmp_path.glob("profile_*.json")
    assert session.end_profiling() == str(path)
    assert_affine(session, W, B)
    events = json.loads(path.read_text())
    assert len(path.read_text().splitlines()) == len(events) + 2
    runs = [x for x in events if x["name"] == "model_run"]
    kernels = [x for x in events if x["cat"] == "Node" and x["name"].endswith("_kernel_time")]
    assert len(runs) == 2 <= len(kernels)
    for kernel in kernels:
        assert any(x["ts"] <= kernel["ts"] <= x["ts"] + x["dur"] + 1 for x in runs)
        assert (kernel["ph"], kernel["args"]["provider"]) == ("X", "CPUExecutionProvider")
        assert kernel["args"]["output_type_shape"] == [{"float": [2, 4]}]
        assert kernel["args"]["op_name"] in ("Mul", "Add", "Mul+Add")
    assert ort.InferenceSession(AFFINE).end_profiling() == ""


def test_a_profile_is_written_when_its_session_goes(ort, options, tmp_path):
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    assert_affine(ort.InferenceSession(AFFINE, options), W, B)
    gc.collect()
    [path] = tmp_path.iterdir()
    assert "model_run" in [event["name"] for event in json.loads(path.read_text())]


@pytest.mark.parametrize("is_external", [False, True])
def test_the_optimized_model_loads_in_both_engines(ort, options, tmp_path, is_external):
    big = np.arange(4096 * 4, dtype=np.float32).reshape(4096, 1, 4)
    model = parse(AFFINE_TEXT.replace("float[n, 4] y", "y"), w=W, b=big)
    options.optimized_model_filepath = str(path := tmp_path / "optimized.onnx")
    options.add_initializer("w", _value := ort.OrtValue.ortvalue_from_numpy(NEW_W))
    if is_external:
        options.add_session_config_entry(f"{SAVED_DATA}_file_name", "weights")
        options.add_session_config_entry(f"{SAVED_DATA}_min_size_in_bytes", "100")
    ort.InferenceSession(model.SerializeToString(), options)
    assert (path.stat().st_size < big.nbytes) == (tmp_path / "weights").exists() == is_external
    # ONNX Runtime saves the model's own weight, which its session did not use.
    for engine in (ours, onnxruntime):
        assert_affine(engine.InferenceSession(path), NEW_W if ort is ours else W, big)


def test_the_optimized_model_needs_no_other_file(external, tmp_path):
    options = ours.SessionOptions()
    options.optimized_model_filepath = path = tmp_path / "optimized.onnx"
    ours.InferenceSession(external, options)
    assert_affine(onnxruntime.InferenceSession(path.read_bytes()), W, B)
    ours.InferenceSession(SIGNS, options)
    assert path.read_bytes() == SIGNS
    options.optimized_model_filepath = tmp_path / "absent" / "optimized.onnx"
    with pytest.raises(lissom.Error, match="cannot be written"):
        ours.InferenceSession(SIGNS, options)
