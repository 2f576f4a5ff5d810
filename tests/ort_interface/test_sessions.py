"""Opening a session, feeding it, its errors, and stopping its runs."""

import collections
import pickle
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lissom
import lissom.onnxruntime as ours
from support.onnx_models import assert_same
from support.session_models import COUNT, SIGNS, X, identity, serialised

CPU = "CPUExecutionProvider"
ENDLESS = {"n": np.array(2**60)}


def test_a_model_comes_from_a_path_or_from_bytes(ort, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(SIGNS)
    for model, place in ((path, str(path)), (str(path), str(path)), (SIGNS, None)):
        session = ort.InferenceSession(model, providers=ort.get_available_providers())
        assert (session._model_path, session._model_bytes) == (place, None if place else SIGNS)
        assert_same(session.run([], {"x": X}), [-X, abs(X)])


@pytest.mark.parametrize(
    ("type_", "fed", "expected"),
    [
        ("float[n, m]", [[1, 2.5]], np.float32([[1, 2.5]])),
        ("float[n, m]", X.T, X.T),
        ("int64[n]", [1.5, -2.5], np.int64([1, -2])),
        ("int64[n]", [], np.int64([])),
        ("bool[n]", [2, 0], np.array([True, False])),
        ("string[n]", ["é", "你好"], np.array(["é", "你好"], object)),
        ("string[n]", np.array([b"ab", b"c"], "S4"), np.array(["ab", "c"], object)),
        ("string[n]", np.array([b"ab", b"cd"], np.void), np.array(["ab", "cd"], object)),
    ],
)
def test_feeds_are_converted(ort, type_, fed, expected):
    [y] = ort.InferenceSession(identity(type_)).run(None, {"x": fed, "stray": None})
    np.testing.assert_array_equal(y, expected, strict=True)


def test_names_and_feeds_may_be_other_collections(ort):
    session = ort.InferenceSession(SIGNS)
    feed = collections.UserDict(x=ort.OrtValue.ortvalue_from_numpy(X))
    for names in (("z",), {"z": 0}.keys(), np.array(["z"])):
        assert_same(session.run(names, feed), [abs(X)])


def test_a_result_never_shares_the_feeds_memory(ort):
    session = ort.InferenceSession(
        serialised("(float[n, 4] x) => (y, float[n, 4] x) { y = Neg(x) }")
    )
    results = [session.run(["x"], {"x": (x := X + n)})[0] for n in range(3)]
    assert not np.shares_memory(results[-1], x)
    assert_same(results, [X, X + 1, X + 2])


def test_a_description_cannot_be_spoiled(ort):
    session = ort.InferenceSession(SIGNS)
    session.get_inputs()[0].shape[0] = 1
    session.get_modelmeta().custom_metadata_map["key"] = "value"
    assert str(session.get_inputs()[0]) == "NodeArg(name='x', type='tensor(float)', shape=['n', 4])"
    assert session.get_modelmeta().custom_metadata_map == {}
    assert isinstance(session.get_outputs()[0], ort.NodeArg)


def test_faults_in_a_model_have_their_classes(ort, capi, options, tmp_path):
    unknown = serialised("(float[n] x) => (float[n] y) { y = Unheard(x) }")
    for model, kind, text in [
        (tmp_path / "absent.onnx", capi.NoSuchFile, "3 : NO_SUCHFILE"),
        (b"no model", capi.InvalidProtobuf, "7 : INVALID_PROTOBUF"),
        (unknown, capi.InvalidGraph, "Unheard"),
        (3, TypeError, "int"),
    ]:
        with pytest.raises(kind, match=text):
            ort.InferenceSession(model, options)


def test_faults_in_a_call_have_their_classes(ort, capi, options):
    model = serialised("(float[n] x, int64[k] i) => (float[k] y) { y = Gather(x, i) }")
    session, feed = ort.InferenceSession(model, options), {"x": X[0], "i": [0]}
    for names, change, kind in [
        (["q"], {}, capi.InvalidArgument),
        ("y", {}, TypeError),
        (None, {"q": X}, capi.InvalidArgument),
        (None, {"x": X}, capi.InvalidArgument),
        (None, {"i": [4]}, capi.InvalidArgument),
    ]:
        with pytest.raises(kind):
            session.run(names, feed | change)
    missing = r"Required inputs \(\['i'\]\) are missing from input feed \(\['x'\]\)"
    with pytest.raises(ValueError, match=missing):
        session.run(None, {"x": X[0]})
    with pytest.raises(ValueError, match=missing):
        session.run_async(None, {"x": X[0]}, print, None)


def test_an_error_is_also_lissoms_and_can_be_pickled():
    with pytest.raises(lissom.InputError) as caught:
        ours.InferenceSession(SIGNS).run(None, {"x": X[0]})
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (caught.type, str(caught.value))


def test_the_ort_format_is_refused_as_unsupported():
    with pytest.raises(lissom.UnsupportedError, match="ORT format"):
        ours.InferenceSession(b"\x14\0\0\0ORTM" + bytes(40))


def test_other_providers_give_way_to_the_cpu(ort):
    with pytest.warns(UserWarning, match="'CUDAExecutionProvider' is not in available"):
        session = ort.InferenceSession(SIGNS, None, [("CUDAExecutionProvider", {"device_id": 1})])
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
    session.set_providers([CPU], [{}])
    assert_same(session.run(["y"], {"x": X}), [-X])
    assert ort.get_all_providers()[-1] == CPU
    assert ort.get_device() == "CPU"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ([["Unheard"]], RuntimeError),
        ([CPU], (ValueError, RuntimeError)),
        ([[3]], ValueError),
        ([[CPU], []], ValueError),
        ([[CPU], ["no dict"]], ValueError),
        ([[(CPU, {})], [{}]], ValueError),
    ],
)
def test_faulty_providers_are_an_error_only_with_no_fallback(ort, options, arguments, kind):
    session = ort.InferenceSession(SIGNS, options, *arguments)
    assert session.get_providers() == [CPU]
    with pytest.raises(kind):
        session.set_providers(*arguments)
    with pytest.raises(kind):
        ort.InferenceSession(SIGNS, options, *arguments, enable_fallback=False)


def test_providers_are_normalised(ort):
    normalise = ort.capi.onnxruntime_inference_collection.check_and_normalize_provider_args
    with pytest.warns(UserWarning, match="Duplicate"):
        result = normalise([("a", {1: 2}), "b", "a"], None, ["a", "b"])
    assert result == (["a", "b"], [{"1": "2"}, {}])


def test_the_cpu_can_be_chosen_as_a_device(ort, capi, options):
    with pytest.raises(capi.InvalidArgument):
        options.add_provider("CUDAExecutionProvider", {})
    assert not options.has_providers()
    options.add_provider_for_devices([x for x in ort.get_ep_devices() if x.ep_name == CPU], {})
    assert options.has_providers()
    assert ort.InferenceSession(SIGNS, options).get_providers() == [CPU]


def test_the_assignment_of_nodes_is_given_on_request(ort, capi, options):
    with pytest.raises(capi.Fail, match="must be set"):
        ort.InferenceSession(SIGNS).get_provider_graph_assignment_info()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    parts = ort.InferenceSession(SIGNS, options).get_provider_graph_assignment_info()
    found = sorted((part.ep_name, x.op_type) for part in parts for x in part.get_nodes())
    assert found == [(CPU, "Abs"), (CPU, "Neg")]


def test_an_unknown_keyword_is_ignored_with_a_warning():
    with pytest.warns(UserWarning, match="ignores the keywords.*shapes"):
        assert ours.InferenceSession(SIGNS, shapes={}).get_inputs()[0].shape == ["n", 4]


def test_threads_share_a_session(ort):
    session = ort.InferenceSession(SIGNS)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: session.run(["y"], {"x": X * n}, ort.RunOptions()), range(200))
        assert_same([y for [y] in results], [-X * n for n in range(200)])


def test_terminate_ends_only_the_runs_that_have_those_options(ort, capi, options):
    session = ort.InferenceSession(COUNT, options)
    first, second = ort.RunOptions(), ort.RunOptions()
    with ThreadPoolExecutor(2) as pool:
        try:
            runs = [pool.submit(session.run, None, ENDLESS, x) for x in (first, second)]
            time.sleep(0.1)
            first.terminate = True
            with pytest.raises(capi.Fail, match="terminate flag"):
                runs[0].result(60)
            assert session.run(None, {"n": np.array(3)}) == [3]
            assert not runs[1].done()
        finally:
            first.terminate = second.terminate = True
    with pytest.raises(capi.Fail, match="terminate flag"):
        session.run(None, {"n": np.array(1)}, first)
    first.terminate = False
    assert session.run(None, {"n": np.array(1)}, first) == [1]


def test_a_terminated_run_is_not_retried_as_a_variant(monkeypatch):
    text = "(float[n, m] x) => (float[] y) { y = Squeeze(x) }"
    session, calls = ours.InferenceSession(serialised(text)), []

    def cancelled(*arguments):
        calls.append(arguments)
        raise lissom.CancelledError

    monkeypatch.setattr("lissom.onnxruntime.runners.invoke_main", cancelled)
    with pytest.raises(lissom.CancelledError):
        session.run(None, {"x": X})
    assert len(calls) == 1


def test_run_async_calls_back_on_another_thread(ort, options):
    options.intra_op_num_threads = 2
    session, calls = ort.InferenceSession(SIGNS, options), queue.Queue()

    def callback(*arguments):
        calls.put((*arguments, threading.get_ident()))

    session.run_async(["z"], {"x": X}, callback, "mine")
    results, data, error, thread = calls.get(timeout=60)
    assert_same(results, [abs(X)])
    assert (data, error) == ("mine", "")
    assert thread != threading.get_ident()
    session.run_async(None, {"x": (_alive := X[0])}, callback, None)
    results, _, error, _ = calls.get(timeout=60)
    assert results == []
    assert "rank" in error


def test_an_asynchronous_run_can_be_terminated():
    stop, errors = ours.RunOptions(), queue.Queue()
    ours.InferenceSession(COUNT).run_async(None, ENDLESS, lambda *x: errors.put(x[2]), None, stop)
    time.sleep(0.05)
    stop.terminate = True
    assert "terminate flag" in errors.get(timeout=60)


def test_a_saved_file_has_the_whole_interface(tmp_path):
    options = ours.SessionOptions()
    options.optimized_model_filepath = path = tmp_path / "model.lsm"
    ours.InferenceSession(COUNT, options)
    session, stop = ours.InferenceSession(path), ours.RunOptions()
    assert session.run_with_ort_values(["y"], {"n": 5})[0].numpy() == 5
    threading.Timer(0.05, setattr, (stop, "terminate", True)).start()
    with pytest.raises(lissom.CancelledError):
        session.run(None, ENDLESS, stop)


def test_a_seed_repeats_random_numbers(monkeypatch):
    monkeypatch.setattr(ours.environment.settings, "seed", None)
    model = serialised("(float[n, 4] x) => (float[n, 4] y) { y = RandomNormalLike(x) }")

    def draw(seed):
        ours.set_seed(seed)
        return ours.InferenceSession(model).run(None, {"x": X})[0].tolist()

    assert draw(1) == draw(1) != draw(2)


def test_a_logger_gets_the_messages(ort):
    messages = []
    try:
        ort.set_default_logger_callback(lambda *record: messages.append(record), severity=0)
        ort.InferenceSession(SIGNS)
        with pytest.raises(RuntimeError):
            ort.set_default_logger_callback(print, severity=5)
    finally:
        ort.set_default_logger_callback(None)
        ort.set_default_logger_severity(2)
    assert {tuple(map(type, record)) for record in messages} == {(int, str, str, str, str)}


def test_the_backend_runs_a_model(ort):
    backend = __import__(f"{ort.__name__}.backend", fromlist=["run"])
    assert_same([*backend.run(SIGNS, X)], [-X, abs(X)])
