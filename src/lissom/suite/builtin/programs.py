"""Programs with control flow, in which the VM's own speed decides."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx.parser

from lissom import ops
from lissom.language.annotations import f32
from lissom.language.decorators import data, function
from lissom.measure.engines import Engine
from lissom.suite.builtin.feeds import normal

_WORD, _STATE = 300, 150
_TREES, _FEWEST_LEAVES, _MOST_LEAVES = 20, 15, 25

_HEADER = '<ir_version: 10, opset_import: ["": 21]>'
_LOOP = """
loop (float[16] x, int64 count) => (float[16] y) {
    y = Loop <body = step (int64 i, bool go, float[16] v) => (bool again, float[16] next) {
        again = Identity(go)
        squashed = Tanh(v)
        next = Add(squashed, x)
    }> (count, "", x)
}
"""

_SCALE = np.float32(_WORD**-0.5)
_OF_WORD, _WORD_BIAS = normal(_WORD, 3 * _STATE) * _SCALE, normal(3 * _STATE) * _SCALE
_OF_PAIR, _PAIR_BIAS = normal(2 * _STATE, 5 * _STATE) * _SCALE, normal(5 * _STATE) * _SCALE


def loop() -> onnx.ModelProto:
    return onnx.parser.parse_model(_HEADER + _LOOP)


def one_operator() -> onnx.ModelProto:
    return onnx.parser.parse_model(_HEADER + "one (float[16] x) => (float[16] y) { y = Tanh(x) }")


@data
class Word:
    vector: f32[_WORD]


@data
class Phrase:
    first: "Word | Phrase"
    second: "Word | Phrase"


@function
def tree_lstm(tree: Word | Phrase) -> tuple[f32[_STATE], f32[_STATE]]:
    match tree:
        case Word(vector):
            gates = vector @ _OF_WORD + _WORD_BIAS
            admit, show = ops.split(ops.sigmoid(gates[:-_STATE]), 2)
            cell = admit * ops.tanh(gates[-_STATE:])
        case Phrase(first, second):
            (a, a_cell), (b, b_cell) = tree_lstm(first), tree_lstm(second)
            gates = ops.concatenate([a, b]) @ _OF_PAIR + _PAIR_BIAS
            admit, show, keep_a, keep_b = ops.split(ops.sigmoid(gates[:-_STATE]), 4)
            cell = admit * ops.tanh(gates[-_STATE:]) + keep_a * a_cell + keep_b * b_cell
    return show * ops.tanh(cell), cell


def eager_tree_lstm(torch: Any) -> Engine:
    """The same in PyTorch, with one matmul and one sigmoid a node."""
    of_word, of_pair = (torch.from_numpy(x.T.copy()) for x in (_OF_WORD, _OF_PAIR))
    word_bias, pair_bias = map(torch.from_numpy, (_WORD_BIAS, _PAIR_BIAS))

    def encode(tree: Any) -> tuple[Any, Any]:
        if hasattr(tree, "vector"):
            gates = torch.addmv(word_bias, of_word, torch.from_numpy(tree.vector))
            admit, show = gates[:-_STATE].sigmoid().chunk(2)
            cell = admit * gates[-_STATE:].tanh()
        else:
            (a, a_cell), (b, b_cell) = encode(tree.first), encode(tree.second)
            gates = torch.addmv(pair_bias, of_pair, torch.cat([a, b]))
            admit, show, keep_a, keep_b = gates[:-_STATE].sigmoid().chunk(4)
            cell = admit * gates[-_STATE:].tanh()
            cell.addcmul_(keep_a, a_cell).addcmul_(keep_b, b_cell)
        return show * cell.tanh(), cell

    return lambda inputs: [state.numpy() for state in encode(inputs["tree"])]


def trees() -> list[dict[str, Any]]:
    rng = np.random.default_rng(0)

    def grow(leaves: int) -> Word | Phrase:
        if leaves == 1:
            return Word(rng.standard_normal(_WORD, np.float32))
        cut = int(rng.integers(1, leaves))
        return Phrase(grow(cut), grow(leaves - cut))

    return [{"tree": grow(int(n))} for n in rng.integers(_FEWEST_LEAVES, _MOST_LEAVES + 1, _TREES)]


EAGER: dict[str, Callable[[Any], Engine]] = {"tree-lstm": eager_tree_lstm}
"""By model. Each takes the `torch` module."""
