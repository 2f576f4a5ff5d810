import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import lissom
from lissom.compiler.backends import math
from lissom.compiler.loop.scalar import Fn
from support.onnx_models import parse


@pytest.fixture
def layers():
    text = """(float[n, 8] x) => (y) {
        [first] a = MatMul(x, w)  [shift] b = Add(a, x)
        [second] c = MatMul(b, w)  [squash] d = Tanh(c)  [lift] e = Add(d, bias)  [root] f = Sqrt(e)
        [third] y = MatMul(f, w)
    }"""
    weights = np.random.default_rng(0).standard_normal((8, 8), np.float32)
    for name, bias in (("layers", 2.0), ("nan", 0.0)):
        onnx.save(parse(text, w=weights, bias=bias), f"{name}.onnx")


@pytest.fixture
def wrong_tanh(patched_compiler, monkeypatch):
    right = math.EXPANSIONS[Fn.TANH]
    monkeypatch.setitem(math.EXPANSIONS, Fn.TANH, lambda x: right(x) * 0.99)


@pytest.mark.parametrize("against", ["onnxruntime", "interpreter"])
@pytest.mark.usefixtures("layers")
class TestVerify:
    def test_a_lower_precision_is_allowed_its_cost_and_told_it(self, cli, against):
        text = "(float[n, 32] x) => (y, best) { y = MatMul(x, w)  best = ArgMax<axis=1>(y) }"
        weights = np.random.default_rng(0).standard_normal((32, 50), np.float32)
        onnx.save(parse(text, w=weights), "wide.onnx")
        cli("compile wide.onnx --precision bf16 -o low.lsm")
        for model in ("wide.onnx --precision bf16", "low.lsm --reference wide.onnx"):
            command = f"verify {model} --against {against} --dim n=3000"
            assert "The cost of bf16" in cli(command).out
            [cost] = json.loads(cli(f"{command} --json").out)["costs"]
            assert 1e-4 < cost["rms_error"] < 2e-2
            assert 0.999 < cost["least_cosine"] < 1
            assert 0.98 < cost["same_maximum"] < 1
            assert (cli(command).status, cli(f"{command} --tolerance 1e-4").status) == (0, 1)

    def test_a_right_model_passes(self, cli, against):
        outcome = cli(f"verify layers.onnx --against {against}")
        assert outcome.status == 0
        assert "The outputs match" in outcome.out

    def test_a_wrong_kernel_is_traced_to_its_node(self, cli, against, wrong_tanh):
        outcome = cli(f"verify layers.onnx --against {against}")
        assert outcome.status == 1
        assert "The first to diverge is node 'squash', with an error of 1.0e-02" in outcome.out
        assert "may be" not in outcome.out
        assert cli(f"verify layers.onnx --against {against} --tolerance 0.1").status == 0

    def test_in_a_file_it_is_traced_to_the_nodes_of_its_kernel(self, cli, against, wrong_tanh):
        for options, node, suspects in (
            ("", "root", ["second", "squash", "lift"]),
            ("--no-fuse", "squash", []),
        ):
            cli(f"compile layers.onnx -o wrong.lsm {options}")
            outcome = cli(f"verify wrong.lsm --reference layers.onnx --against {against} --json")
            culprit = json.loads(outcome.out)["culprit"]
            assert (outcome.status, culprit["node"], culprit["suspects"]) == (1, node, suspects)

    def test_the_first_nan_is_named(self, cli, against):
        outcome = cli(f"verify nan.onnx --against {against}")
        assert outcome.status == 1
        assert "The first NaN is at node 'root'" in outcome.out


def save_loop(body, last="Exp"):
    text = f"""(float[4] x) => (y) {{
        [loop] state = Loop(four, , x) <body = b (int64 i, bool c, float[4] s) => (go, next) {{
            go = Identity(c)  {body}
        }}>
        [last] y = {last}(state)
    }}"""
    onnx.save(parse(text, four=np.int64(4), one=1.0, two=np.int64(2)), "loop.onnx")


SQUASHING = "[soft] m = Softmax(s)  [squash] t = Tanh(m)  [add] next = Add(t, s)"
SQUASHING_LATE = """[soft] m = Softmax(s)  late = Greater(i, two)
    t = If(late) <then_branch = a () => (p) { [squash] p = Tanh(m) },
                  else_branch = b () => (q) { q = Neg(m) }>
    [add] next = Add(t, s)"""


@pytest.mark.parametrize("last", ["Exp", "Identity"])
@pytest.mark.parametrize("body", [SQUASHING, SQUASHING_LATE], ids=["at once", "late"])
def test_in_a_loop_the_node_that_goes_wrong_first_is_named(cli, wrong_tanh, body, last):
    save_loop(body, last)
    outcome = cli("verify loop.onnx")
    assert outcome.status == 1
    assert "The first to diverge is node 'squash', with an error of 1.0e-02" in outcome.out


def test_a_kernel_that_only_reads_a_wrong_value_is_not_blamed(cli, wrong_tanh):
    save_loop(SQUASHING)
    culprit = json.loads(cli("verify loop.onnx --against onnxruntime --json").out)["culprit"]
    assert (culprit["node"], culprit["kernel"], culprit["suspects"]) == ("loop", None, [])


def test_in_a_loop_the_node_that_makes_the_nan_is_named(cli):
    save_loop("[abs] a = Abs(s)  [soft] m = Softmax(a)  b = Sub(m, one)  [root] next = Sqrt(b)")
    assert "The first NaN is at node 'root'" in cli("verify loop.onnx").out


@pytest.mark.parametrize("shape", ["[8]", "[n, 3]"])
def test_a_reference_with_other_shapes_is_refused(cli, layers, shape):
    onnx.save(parse(f"(float{shape} x) => (y) {{ y = Neg(x) }}"), "other.onnx")
    outcome = cli("verify layers.onnx --reference other.onnx")
    assert outcome.status == 1
    assert "not of shape [1, 8]: is it the same model?" in outcome.err


def test_without_onnx_runtime_the_interpreter_is_the_reference(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    outcome = cli("verify net.onnx --json")
    assert (outcome.status, json.loads(outcome.out)["reference"]) == (0, "interpreter")


def test_external_data_is_found_from_any_folder(cli):
    Path("deep").mkdir()
    onnx.save(onnx.load("net.onnx"), "deep/net.onnx", save_as_external_data=True, size_threshold=0)
    assert cli("verify deep/net.onnx --against onnxruntime").status == 0


def test_a_profile_in_each_format(cli):
    assert "VM overhead" in cli("profile net.onnx").out
    assert "page_faults" in cli("profile net.onnx --in-order --counters system,hardware").out
    assert lissom.Report.from_json(cli("profile net.onnx --json").out).calls[0]["nodes"]
    assert cli("profile net.onnx --format csv").out.startswith("name,kind,")
    assert json.loads(cli("profile net.onnx --format trace").out)["traceEvents"]
    assert cli("profile net.onnx -o page.html").out == ""
    assert Path("page.html").read_text().lower().startswith("<!doctype html>")


def test_run_dumps_the_values_inside(cli, table):
    assert cli("run net.onnx --no-fuse --dump inside.npz").status == 0
    with np.load("inside.npz") as inside:
        np.testing.assert_array_equal(inside["rows"], table[inside["input_ids"]])


@pytest.mark.parametrize("command", ["run", "profile", "verify", "bench --rounds 1"])
def test_made_up_inputs_meet_what_the_model_requires(cli, command):
    text = """(int64[b, new] input_ids, float[b, past] cache, bool[b, total] mask,
               float[1] speed, float[b, 1, samples] audio) => (y, z) {
        rows = Gather(table, input_ids)  both = Concat<axis = 1>(cache, rows)  root = Sqrt(speed)
        y = Where(mask, both, root)  z = MaxPool<kernel_shape = [400]>(audio)
    }"""
    onnx.save(parse(text, table=np.ones(50, np.float32)), "step.onnx")
    outcome = cli(f"{command} step.onnx --dim past=5")
    assert outcome.status == 0, outcome.err
    assert "made up mask: bool[1, 21]" in outcome.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("profile net.onnx --format pdf", "--format takes table, csv"),
        ("profile net.onnx --format csv --json", "contradict"),
        ("profile net.onnx --counters gpu", "--counters takes hardware and system"),
        ("profile net.onnx -o net.onnx", "refusing to overwrite"),
        ("profile net.lsm --no-fuse", "--no-fuse needs the source model"),
        ("verify net.lsm", "give its source with --reference"),
        ("verify net.lsm --reference net.lsm", "--reference needs the source model"),
        ("verify net.lsm --reference layers.onnx", "has an input 'x' that the model lacks"),
        ("verify net.onnx --against torch", "--against takes onnxruntime or interpreter"),
        ("verify net.onnx --tolerance nan", "--tolerance must be"),
        ("run net.onnx -o a.npz --dump a.npz", "different files"),
    ],
)
def test_mistakes(cli, layers, command, message):
    cli("compile net.onnx")
    outcome = cli(command)
    assert outcome.status == 1
    assert message in outcome.err
