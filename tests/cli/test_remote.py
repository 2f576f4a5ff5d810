"""The commands on another machine, and for other targets."""

import json
import socket

import numpy as np
import onnx
import pytest

import lissom
from lissom.compiler.backends import math
from lissom.compiler.loop.scalar import Fn
from lissom.rpc import connection
from support.onnx_models import parse
from support.servers import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def remote(server, monkeypatch):
    """The option, with every local VM ruled out."""
    monkeypatch.setenv("LISSOM_TOKEN", server.token)
    monkeypatch.delattr(lissom._core, "Machine")
    return f"--remote {server.address}"


def claim_target(monkeypatch, target):
    """The client takes the server for another kind of machine."""
    connect = connection.Connection.__init__

    def connect_and_rename(self, *arguments):
        connect(self, *arguments)
        self.greeting.update(target=target, offers="")

    monkeypatch.setattr(connection.Connection, "__init__", connect_and_rename)


def test_run_saves_the_outputs_and_the_values_inside_here(cli, remote, table):
    outcome = cli(f"run net.onnx {remote} --no-fuse -o out.npz --dump inside.npz")
    assert outcome.status == 0, outcome.err
    with np.load("out.npz") as out, np.load("inside.npz") as inside:
        np.testing.assert_array_equal(inside["rows"], table[inside["input_ids"]])
        np.testing.assert_array_equal(out["file"], inside["rows"] * inside["scale"])


def test_bench_and_profile(cli, remote):
    cli("compile net.onnx")
    result = json.loads(cli(f"bench net.lsm {remote} --rounds 2 --threads 1 --json").out)
    assert (result["threads"], len(result["engines"]["lissom"]["samples"])) == (1, 10)
    assert "page_faults" in cli(f"profile net.lsm {remote} --counters system").out


def test_verify_names_the_node_that_goes_wrong_on_the_device(
    cli, remote, patched_compiler, monkeypatch
):
    text = """(float[4] x) => (y) {
        state = Loop(four, , x) <body = b (int64 i, bool c, float[4] s) => (go, next) {
            go = Identity(c)  m = Softmax(s)  [squash] t = Tanh(m)  next = Add(t, s)
        }>
        y = Exp(state)
    }"""
    onnx.save(parse(text, four=np.int64(4)), "loop.onnx")
    assert "The outputs match" in cli(f"verify loop.onnx {remote}").out
    right = math.EXPANSIONS[Fn.TANH]
    monkeypatch.setitem(math.EXPANSIONS, Fn.TANH, lambda x: right(x) * 0.99)
    outcome = cli(f"verify loop.onnx {remote}")
    assert outcome.status == 1
    assert "The first to diverge is node 'squash', with an error of 1.0e-02" in outcome.out


def test_a_source_is_compiled_for_the_device_unless_a_target_is_given(cli, remote, monkeypatch):
    claim_target(monkeypatch, "riscv64")
    assert cli(f"compile net.onnx {remote}").status == 0
    assert lissom.load("net.lsm").targets == ["riscv64"]
    assert "riscv64" in cli(f"run net.onnx {remote}").err.partition("error: ")[2]
    assert cli(f"run net.onnx {remote} --target host").status == 0
    claim_target(monkeypatch, None)
    assert "there is no target for the processor" in cli(f"run net.onnx {remote}").err


def test_several_targets_go_into_one_file(cli):
    assert cli("compile net.onnx --target x86-64-v2 --target x86-64-v3").status == 0
    targets = json.loads(cli("inspect net.lsm --json").out)["targets"]
    assert sorted(targets) == ["x86-64-v2", "x86-64-v3"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bench net.onnx {remote} --against onnxruntime", "--against races engines on this"),
        ("compile net.onnx {remote} --target aarch64", "but not both"),
        ("run net.onnx {remote} --key k", "choose either --remote"),
        ("run net.onnx --key k", "--pool and --key go together"),
        ("run net.onnx --remote 127.0.0.1:port", "an address is HOST:PORT"),
        ("run net.onnx --remote=", "an address is HOST:PORT"),
        ("inspect net.onnx --ir loops --target host --target aarch64", "give one --target"),
        ("inspect net.onnx --asm k --target host --target aarch64", "give one --target"),
    ],
)
def test_mistakes(cli, remote, command, message):
    outcome = cli(command.format(remote=remote))
    assert outcome.status == 1
    assert message in outcome.err


def test_a_bad_token_or_an_absent_server_is_one_message(cli, remote, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        outcome = cli(f"run net.onnx --remote 127.0.0.1:{deaf.getsockname()[1]}")
    assert outcome.err.startswith("error: cannot reach the server")
    monkeypatch.setenv("LISSOM_TOKEN", "another")
    assert cli(f"run net.onnx {remote}").err.endswith("the token is wrong\n")
    monkeypatch.delenv("LISSOM_TOKEN")
    assert "set LISSOM_TOKEN" in cli(f"run net.onnx {remote}").err


def test_a_device_can_come_from_a_pool(cli, monkeypatch):
    monkeypatch.delenv("LISSOM_TOKEN", raising=False)
    here = cli("run net.onnx").out
    with lissom.rpc.Pool() as pool:
        outcome = cli(f"run net.onnx --pool {pool.address} --key local")
    assert (outcome.status, outcome.out) == (0, here)
    assert "on 127.0.0.1:" in outcome.err
