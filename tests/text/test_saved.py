"""Executables with strings and maps: as files, in each way to call them, and in the tools."""

import gc
import json
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import lissom
from lissom.compiler.graph.text import module_text
from support.onnx_models import imported, onnx_runtime, parse
from support.opencl import need_opencl
from support.servers import Server
from text.oracle import ML, STRING, STRINGS, assert_equal, map_type, one_node, strings

MODEL = parse("""(string[n] text, float[1] bias) => (label, maps, loud) {
    loud = StringNormalizer<case_change_action="UPPER", locale="C.UTF-8">(text)
    tokens = com.microsoft.Tokenizer<mark=0, mincharnum=1, pad_value="", tokenexp="\\\\pL+">(loud)
    counts = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0,
        pool_strings=["GOOD", "ÜBEL"], ngram_counts=[0], ngram_indexes=[0, 1]>(tokens)
    features = Add(counts, bias)
    label, scores = ai.onnx.ml.LinearClassifier<coefficients=[1.0, -1.0, -1.0, 2.0],
        intercepts=[0.1, 0.0], classlabels_strings=["pro", "con"]>(features)
    maps = ai.onnx.ml.ZipMap<classlabels_strings=["pro", "con"]>(scores) }""")
FEED = {"text": strings("Good, very good", "", "übel"), "bias": np.zeros(1, np.float32)}
EXPECTED = onnx_runtime(MODEL)(FEED)


@pytest.fixture(scope="module")
def exe():
    return lissom.compile(MODEL)


@pytest.fixture
def path(exe, tmp_path):
    lissom.save(exe, tmp_path / "model.lsm")
    return tmp_path / "model.lsm"


def command(*arguments):
    words = [sys.executable, "-m", "lissom", *map(str, arguments)]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def test_on_the_chosen_target(target):
    assert_equal([*lissom.VirtualMachine(lissom.compile(MODEL, target)).run(FEED)], EXPECTED)


@pytest.mark.slow
def test_beside_an_accelerator():
    need_opencl()
    assert_equal([*lissom.VirtualMachine(lissom.compile(MODEL, "opencl")).run(FEED)], EXPECTED)


def test_each_way_to_call(exe):
    for vm in lissom.VirtualMachine(exe), lissom.VirtualMachineProfiler(exe):
        text, bias = FEED["text"].copy(), FEED["bias"]
        for result in vm.run(FEED), vm.run(**FEED), vm.run(text, bias), vm.run(bias, text=text):
            assert_equal([*result], EXPECTED)
        vm.set_input("main", text[:1], bias)
        vm.set_one_input("main", text=text)
        text[:] = "changed"
        assert_equal([*vm.run()], EXPECTED)
        for end_to_end in (False, True):
            assert vm.benchmark(repeat=1, end_to_end=end_to_end).mean > 0
        with pytest.raises(lissom.InputError, match="too many inputs"):
            vm.run(text, bias, bias)


def test_a_file_needs_numpy_alone(path):
    program = f"""if True:
        import sys, lissom
        vm = lissom.VirtualMachine(lissom.load({str(path)!r}))
        [label], _, _ = vm.run(["übel"], [0.0])
        print(label, {{"onnx", "llvmlite", "lissom.frontend"}} & {{*sys.modules}})
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "con set()\n"


def test_a_session_on_a_file(path):
    saved, source = lissom.InferenceSession(path), lissom.InferenceSession(MODEL)
    assert_equal(saved.run(None, FEED), EXPECTED)
    assert [x.type for x in (*saved.get_inputs(), *saved.get_outputs())] == [
        *("tensor(string)", "tensor(float)"),
        *("tensor(string)", "seq(map(string,tensor(float)))", "tensor(string)"),
    ]
    assert_equal(pickle.loads(pickle.dumps(source)).run(None, FEED), EXPECTED)


def test_a_sequence_of_strings_in_a_file(tmp_path):
    model = parse("(seq(string[?]) x, int32[1] n) => (y, m) { y = Identity(x)  m = Neg(n) }")
    lissom.save(lissom.compile(model), tmp_path / "model.lsm")
    session = lissom.InferenceSession(tmp_path / "model.lsm")
    assert [x.type for x in session.get_inputs()] == ["seq(tensor(string))", "tensor(int32)"]
    assert_equal(session.run(["y"], {"x": [["a"], []], "n": [1]}), [[strings("a"), strings()]])


def test_lissom_run(path, tmp_path):
    np.savez(tmp_path / "x.npz", text=FEED["text"].astype(str), bias=FEED["bias"])
    printed = command("run", path, "--inputs", tmp_path / "x.npz", "-o", tmp_path / "y.npz")
    assert "[3] 'pro', 'pro', 'con'" in printed
    saved = np.load(tmp_path / "y.npz")
    assert saved["loud"].tolist() == EXPECTED[2].tolist()
    rows = saved["maps.values"].tolist()
    assert_equal(
        [dict(zip(saved["maps.keys"].tolist(), x, strict=True)) for x in rows], EXPECTED[1]
    )
    assert "list[dict[str, float32]]" in command("inspect", path)


@pytest.mark.slow
def test_lissom_run_takes_a_map(tmp_path):
    type_ = map_type(STRING, TensorProto.FLOAT)
    model = one_node("DictVectorizer", type_, ML, string_vocabulary=["a", "b"])
    lissom.save(lissom.compile(model), tmp_path / "model.lsm")
    np.savez(tmp_path / "x.npz", **{"x.keys": ["b", "c"], "x.values": [2.0, 3.0]})
    command("run", tmp_path / "model.lsm", "--inputs", tmp_path / "x.npz", "-o", tmp_path / "y.npz")
    assert np.load(tmp_path / "y.npz")["y"].tolist() == [[0, 2]]


@pytest.mark.slow
def test_lissom_bench_compares_strings_and_maps(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    assert "ONNX Runtime" in command("bench", tmp_path / "model.onnx", "--against", "onnxruntime")


@pytest.mark.slow
def test_on_a_server(exe, tmp_path):
    with Server(tmp_path) as server, server.connect() as session:
        vm = session.load(exe)
        assert_equal([*vm.run(FEED)], EXPECTED)
        assert_equal([*vm.run(session.to_device(FEED))], EXPECTED)


def test_the_text_form_keeps_the_glue(tmp_path):
    (tmp_path / "model.lir").write_text(module_text(imported(MODEL)), encoding="utf-8")
    assert_equal(
        [*lissom.VirtualMachine(lissom.compile(tmp_path / "model.lir")).run(FEED)], EXPECTED
    )


def test_strings_may_be_fixed():
    vm = lissom.VirtualMachine(lissom.compile(MODEL, params={"text": FEED["text"]}))
    assert_equal([*vm.run(FEED["bias"])], EXPECTED)


def test_c_is_refused(exe, tmp_path):
    with pytest.raises(lissom.Error, match="cannot take a model with strings or maps"):
        exe.export_c(tmp_path)


@pytest.mark.parametrize(
    "change",
    [{"functions": [["eval", {}]]}, {"inputs": 3}, {"outputs": [["rows", {"keys": []}]]}],
    ids=str,
)
def test_malformed_glue_is_refused(change, tmp_path):
    module = imported(one_node("Identity", STRINGS))
    module = replace(module, glue=json.dumps(json.loads(module.glue) | change))
    (tmp_path / "model.lir").write_text(module_text(module), encoding="utf-8")
    with pytest.raises(lissom.LoadError, match="glue is malformed"):
        lissom.VirtualMachine(lissom.compile(tmp_path / "model.lir"))


def test_threads_have_their_own_strings(exe):
    vm = lissom.VirtualMachine(exe)

    def shout(number):
        texts = [f"text {number} {n}" for n in range(number % 7)]
        return vm.run(texts, FEED["bias"])[2].tolist() == [text.upper() for text in texts]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(shout, range(1000)))


def test_no_string_outlives_its_call(exe):
    vm = lissom.VirtualMachine(exe)

    def held_after(numbers):
        for number in numbers:
            vm.run([f"a new text, number {number}"] * 2, FEED["bias"])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -held_after(range(100)) + held_after(range(100, 2100)) < 10_000
    finally:
        tracemalloc.stop()
    assert vm.memory_stats()["in_use_bytes"] == 0
