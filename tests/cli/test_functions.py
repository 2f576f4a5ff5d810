"""Executables with several functions, values other than tensors, and late-bound constants."""

import json

import numpy as np
import pytest

import lissom
from runtime.programs import adder
from runtime.structures import echo_function, executable, layout


@pytest.fixture(autouse=True)
def many(table):
    echoes = [echo_function(name, layout(name)) for name in ("tuple", "tree", "pair")]
    lissom.save(executable(adder("add"), *echoes), "many.lsm")


def test_a_function_is_chosen_by_name(cli):
    report = json.loads(cli("run many.lsm --function add --dim n=3 --json").out)
    assert [output["shape"] for output in report["outputs"]] == [[3]]
    assert "Lissom" in cli("bench many.lsm --function pair --rounds 1").out
    assert "no function 'main'; it has 'add', 'tuple'" in cli("run many.lsm").err


def test_tuples_and_strings_are_named_arrays(cli):
    np.savez("in.npz", **{"x.0": "héllo", "x.1": np.array([1, 2], np.float32)})
    assert "'héllo'" in cli("run many.lsm --function tuple --inputs in.npz -o out.npz").out
    with np.load("out.npz") as outputs:
        assert list(outputs) == ["out.0", "out.1", "out.2.0"]
        assert (outputs["out.0"].item(), outputs["out.1"].tolist()) == ("héllo", [1, 2])
    report = json.loads(cli("run many.lsm --function tuple --inputs in.npz --json").out)
    assert report["outputs"][0]["value"] == "héllo"


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("run many.lsm --function tree", "output 'out' is Leaf | Node, but only tensors"),
        ("bench many.lsm --function tree", "input 'x' is Leaf | Node, but only tensors"),
        ("run many.lsm --function tuple", "input 'x.0' is a string, which cannot be made up"),
        ("run many.lsm --function tuple --input x.0=x.npy", "must be an array of one str"),
        ("run net.onnx --constants x.npy", "--constants needs a .lsm file"),
        ("inspect many.lsm --function add --bytecode", "--function does not go with"),
    ],
)
def test_what_the_command_line_cannot_do_is_named(cli, command_line, cause):
    np.save("x.npy", np.ones(2))
    outcome = cli(command_line)
    assert outcome.status == 1
    assert cause in outcome.err


def test_inspect_shows_every_function_with_its_types(cli):
    summary = cli("inspect many.lsm").out
    assert "data Leaf(value: float32[4])" in summary
    assert "function add" in summary
    assert "(str, float32[n], (float32[n], None))" in summary
    assert "function add" not in cli("inspect many.lsm --function tree").out
    report = json.loads(cli("inspect many.lsm --function tree --json").out)
    assert report["inputs"] == [{"name": "x", "type": "Leaf | Node"}]


def test_late_bound_constants_are_given_as_a_file(cli):
    expected = cli("run net.onnx --json").out
    exe = lissom.compile("net.onnx")
    exe.move_late_bound_consts("net.weights", 100)
    lissom.save(exe, "net.lsm")
    assert "not loaded" in cli("inspect net.lsm").out
    assert "give their file with --constants" in cli("run net.lsm").err
    assert cli("run net.lsm --constants net.weights --json").out == expected
    assert "refusing" in cli("run net.lsm --constants net.weights -o net.weights").err
