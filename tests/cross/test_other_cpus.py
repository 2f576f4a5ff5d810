"""The C example under qemu-user, which shows that code is right, and nothing of its speed."""

import functools
import os

import numpy as np
import onnx
import pytest

import lissom
from lissom.measure.comparison import relative_error
from lissom.runtime.signature import signature
from lissom.suite.builtin.feeds import text_inputs
from lissom.suite.builtin.models import model_path
from operators.cases import CASES
from support.c_programs import ROOT, Example, build_with_cmake
from support.hub import skip_without_hub
from support.onnx_models import assert_same, interpreter, lowered, onnx_runtime, parse
from support.products import INTEGER_PRODUCTS, float_products

EMULATED = {
    "aarch64": ("aarch64", "cortex-a53"),
    "aarch64+dotprod": ("aarch64", "max"),
    "riscv64": ("riscv64", "rv64,v=false"),
    "riscv64+v": ("riscv64", "rv64,v=true,vlen=256,vext_spec=v1.0"),
    "x86-64-v2": ("x86_64", "Nehalem"),
    "x86-64-v3": ("x86_64", "Haswell-v4,check=off"),
}
"""For each target, a CPU that has no better one."""
ARM_WITH_ALL = "aarch64+bf16+dotprod+i8mm"
FOREIGN = ["aarch64", "riscv64"]
CHOSEN_CASES = CASES[:: int(os.environ.get("LISSOM_TEST_EVERY", "64"))]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    @functools.cache
    def program(architecture):
        folder = tmp_path_factory.mktemp(architecture)
        build_with_cmake(ROOT / "examples/c", folder, architecture)
        return folder / "run_model"

    def example(target):
        architecture, cpu = (EMULATED | {ARM_WITH_ALL: ("aarch64", "max")})[target]
        return Example([f"qemu-{architecture}", "-cpu", cpu, program(architecture)])

    return example


def saved(model, targets, folder, **options):
    exe = lissom.compile(model, targets, **options)
    lissom.save(exe, folder / "model.lsm")
    return exe, folder / "model.lsm"


def passes_only_tensors(exe):
    declared = signature(exe)
    return all(x.layout is None for x in (*declared.params, *declared.results))


@pytest.mark.parametrize("case", CHOSEN_CASES, ids=lambda case: case.name)
def test_operator(case, board, tmp_path):
    examples = [board(target) for target in FOREIGN]
    model = case.model()
    exe, file = saved(model, FOREIGN, tmp_path)
    engines = [example.engine(exe, file) for example in examples]
    if not passes_only_tensors(exe):
        with pytest.raises(lissom.Error, match="passes only tensors"):
            engines[0]({})
        return
    oracle = case.oracle(model)
    # Each run is a process, so a long list of sizes is thinned out, from its largest down.
    for run in case.runs[:: -(1 + len(case.runs) // 3)]:
        feed = case.feed(model, run)
        expected = oracle(feed)
        for target, engine in zip(FOREIGN, engines, strict=True):
            assert_same(engine(feed), expected, case.tolerance, f"on {target} with {run}")
    for run, pattern in case.failures[:1]:
        for engine in engines:
            with pytest.raises(lissom.Error, match=pattern):
                engine(case.feed(model, run))


def weights(**shapes):
    rng = np.random.default_rng(0)
    return {
        name: (rng.standard_normal(shape) / (np.prod(shape) / shape[0]) ** 0.5).astype(np.float32)
        for name, shape in shapes.items()
    }


def transformer():
    text = """(int64[b, n] ids) => (y) {
        x = Gather(table, ids)
        h = LayerNormalization(x, scale)
        q0 = MatMul(h, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
        k0 = MatMul(h, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
        v0 = MatMul(h, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
        scores = MatMul(q, k)  shares = Softmax(scores)  a0 = MatMul(shares, v)
        a1 = Transpose<perm = [0, 2, 1, 3]>(a0)  a = Reshape(a1, joined)
        r = Add(a, x)  up = MatMul(r, w1)  g = Gelu(up)  down = MatMul(g, w2)  y = Add(down, r)
    }"""
    square = dict.fromkeys(["wq", "wk", "wv"], (72, 72))
    constants = weights(table=(50, 72), scale=(72,), w1=(72, 200), w2=(200, 72), **square)
    model = parse(text, heads=[0, 0, 3, 24], joined=[0, 0, 72], **constants)
    rng = np.random.default_rng(1)
    return model, [{"ids": rng.integers(50, size=shape)} for shape in ((1, 1), (2, 37))]


def cnn():
    text = """(float[n, 3, h, w] x) => (y) {
        c1 = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w1)  r1 = Relu(c1)
        c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2)  r2 = Add(c2, r1)
        c3 = Conv<pads = [1, 1, 1, 1], group = 32>(r2, w3)  r3 = HardSwish(c3)
        c4 = Conv(r3, w4)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c4)
        mean = GlobalAveragePool(p)  flat = Flatten(mean)  y = MatMul(flat, w5)
    }"""
    filters = {"w1": (32, 3, 3, 3), "w2": (32, 32, 3, 3), "w3": (32, 1, 3, 3), "w4": (24, 32, 1, 1)}
    rng = np.random.default_rng(1)
    feeds = [{"x": rng.standard_normal(x, np.float32)} for x in ((1, 3, 4, 5), (2, 3, 31, 45))]
    return parse(text, **weights(**filters, w5=(24, 10))), feeds


@pytest.mark.slow
@pytest.mark.parametrize("network", [transformer, cnn])
def test_one_file_runs_on_each_cpu_with_the_best_code_for_it(network, board, tmp_path):
    model, feeds = network()
    examples = {target: board(target) for target in EMULATED}
    exe, file = saved(model, [*EMULATED, "x86-64-v4"], tmp_path)
    for target, example in examples.items():
        for feed in feeds:
            assert_same(example.engine(exe, file)(feed), onnx_runtime(model)(feed), 1e-4, target)
        assert example.target == target


@pytest.mark.slow
@pytest.mark.parametrize("products", INTEGER_PRODUCTS)
@pytest.mark.parametrize(
    # Beside another architecture, Arm gets unsigned rows.
    "targets",
    [*([x] for x in EMULATED if not x.startswith("x86")), [ARM_WITH_ALL, "x86-64-v2"]],
    ids=" ".join,
)
def test_integer_products_are_exact(products, targets, board, tmp_path):
    model, feeds = products()
    engine = board(targets[0]).engine(*saved(model, targets, tmp_path))
    for feed in feeds:
        assert_same(engine(feed), interpreter(model)(feed))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16", "int8", "int4"])
@pytest.mark.parametrize("target", [*FOREIGN, ARM_WITH_ALL])
def test_low_precision_rounds_as_on_any_other_cpu(precision, target, board, tmp_path):
    model, feeds = float_products()
    engine = board(target).engine(*saved(model, target, tmp_path, precision=precision))
    for feed in feeds:
        assert_same(engine(feed), lowered(model, precision)(feed))


@pytest.mark.slow
def test_minilm_on_aarch64(board, tmp_path):
    example, feed = board("aarch64"), text_inputs([7, 4])
    with skip_without_hub():
        source = model_path("minilm")
    outputs = example.engine(*saved(source, "aarch64", tmp_path))(feed)
    assert relative_error(outputs, onnx_runtime(onnx.load(source))(feed)) < 1e-4


@pytest.mark.parametrize(
    ("built_for", "runs_on", "message"),
    [
        ("riscv64", "aarch64", "compiled for riscv64, but this machine is aarch64"),
        ("aarch64+dotprod", "aarch64", "this machine lacks: dotprod"),
        ("riscv64+v", "riscv64", "this machine lacks: v"),
    ],
)
def test_a_file_for_another_cpu_is_refused_by_name(built_for, runs_on, message, board, tmp_path):
    model = parse("(float[n] x) => (y) { y = Relu(x) }")
    with pytest.raises(lissom.Error, match=message):
        board(runs_on).engine(*saved(model, built_for, tmp_path))({})


def test_a_file_with_strings_is_refused(board, tmp_path):
    model = parse("(float[n] x) => (y) { y = Cast<to=8>(x) }")
    with pytest.raises(lissom.Error, match="has strings or maps, so only Python can run it"):
        board("aarch64").engine(*saved(model, "aarch64", tmp_path))({})
