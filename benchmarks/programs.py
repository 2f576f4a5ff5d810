"""Races of programs with control flow, in which the VM's own speed decides."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import lissom
from examples import tree_lstm
from examples.tree_lstm import Leaf, Node
from lissom.profiling.engines import (
    LISSOM,
    REFERENCE,
    TITLES,
    Engine,
    Inputs,
    lissom_engine,
    peer_engine,
)
from lissom.profiling.race import Standing, race

_TREES = 20
_ITERATIONS = 10_000

_LOOP = """
<ir_version: 10, opset_import: ["": 21]>
loop (float[16] x, int64 count) => (float[16] y) {
    y = Loop <body = step (int64 i, bool go, float[16] v) => (bool again, float[16] next) {
        again = Identity(go)
        squashed = Tanh(v)
        next = Add(squashed, x)
    }> (count, "", x)
}
"""
_ONE_OPERATOR = """
<ir_version: 10, opset_import: ["": 21]>
one (float[16] x) => (float[16] y) { y = Tanh(x) }
"""


@dataclass(frozen=True)
class Duel:
    """Lissom against one peer, on calls that each do `units` pieces of work."""

    peer: str
    units: int
    ours: Standing
    theirs: Standing

    def seconds(self) -> tuple[float, float]:
        return self.ours.median / self.units, self.theirs.median / self.units

    def as_json(self) -> dict[str, object]:
        standings = {LISSOM: self.ours.as_json(), "theirs": self.theirs.as_json()}
        return {"peer": self.peer, "units_a_call": self.units, **standings}


@lissom.function
def iterate(x: lissom.f32[16], count: int) -> lissom.f32[16]:
    v = x
    for _ in range(count):
        v = lissom.ops.tanh(v) + x
    return v


def race_programs(target: str, threads: int, rounds: int) -> Iterator[tuple[str, Duel]]:
    def load(model: Any) -> lissom.VirtualMachine:
        return lissom.VirtualMachine(lissom.compile(model, target), threads=threads)

    def duel(peer: str, units: int, ours: Engine, theirs: Engine, inputs: Inputs) -> Duel:
        standings = race({LISSOM: ours, peer: theirs}, inputs, reference=theirs, rounds=rounds)
        return Duel(peer, units, standings[LISSOM], standings[peer])

    rng = np.random.default_rng(0)
    trees = [tree_lstm.random_tree(int(leaves), rng) for leaves in rng.integers(15, 26, _TREES)]
    vm, eager = load(tree_lstm.encode), torch_tree_lstm(threads)
    yield (
        "Tree-LSTM, a tree of about 20 leaves",
        duel(
            "PyTorch",
            _TREES,
            lambda _: [vm.run(tree)[0].numpy() for tree in trees],
            lambda _: [eager(tree)[0] for tree in trees],
            {},
        ),
    )
    x = rng.standard_normal(16, np.float32)
    cases: list[tuple[str, int, Any, str, Inputs]] = [
        (
            "loop over 16 floats, an iteration",
            _ITERATIONS,
            iterate,
            _LOOP,
            {"x": x, "count": np.array(_ITERATIONS)},
        ),
        (
            "one operator, a call",
            1,
            onnx.parser.parse_model(_ONE_OPERATOR),
            _ONE_OPERATOR,
            {"x": x},
        ),
    ]
    for name, units, model, text, inputs in cases:
        ours, theirs = lissom_engine(load(model)), _onnxruntime(text, threads)
        yield name, duel(TITLES[REFERENCE], units, ours, theirs, inputs)


def _onnxruntime(text: str, threads: int) -> Engine:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.onnx"
        onnx.save(onnx.parser.parse_model(text), path)
        return peer_engine(REFERENCE, path, threads)


def torch_tree_lstm(threads: int) -> Callable[[Leaf | Node], list[NDArray[Any]]]:
    """The example's model in eager PyTorch, with one matmul and one sigmoid a node."""
    try:
        import torch
    except ImportError as error:
        raise lissom.Error("PyTorch is not installed: run 'pip install torch'") from error

    torch.set_num_threads(threads)
    size = tree_lstm.HIDDEN
    leaf_weights, node_weights = (
        torch.from_numpy(weights.T.copy())
        for weights in (tree_lstm.LEAF_WEIGHTS, tree_lstm.NODE_WEIGHTS)
    )
    leaf_bias, node_bias = map(torch.from_numpy, (tree_lstm.LEAF_BIAS, tree_lstm.NODE_BIAS))

    def encode(tree: Leaf | Node) -> tuple[Any, Any]:
        if isinstance(tree, Leaf):
            gates = torch.addmv(leaf_bias, leaf_weights, torch.from_numpy(tree.word))
            admit, show = gates[:-size].sigmoid().chunk(2)
            cell = admit * gates[-size:].tanh()
        else:
            (left, left_cell), (right, right_cell) = encode(tree.left), encode(tree.right)
            gates = torch.addmv(node_bias, node_weights, torch.cat([left, right]))
            admit, show, keep_left, keep_right = gates[:-size].sigmoid().chunk(4)
            cell = admit * gates[-size:].tanh()
            cell.addcmul_(keep_left, left_cell).addcmul_(keep_right, right_cell)
        return show * cell.tanh(), cell

    def run(tree: Leaf | Node) -> list[NDArray[Any]]:
        with torch.inference_mode():
            return [state.numpy() for state in encode(tree)]

    return run
