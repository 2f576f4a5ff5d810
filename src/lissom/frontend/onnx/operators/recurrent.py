"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lissom.compiler.sym import Dim
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor, activations, recurrent
from lissom.frontend.tensors.arithmetic import clip, where
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import slice_at, split, split_evenly
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.recurrent import Activation, Cell
from lissom.frontend.tensors.shaping import conform, move_axis, stack, unsqueeze

_X, _W, _R, _B, _LENGTHS, _INITIAL_H, _INITIAL_C, _PEEPHOLES = range(8)

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
"""Whether each pass runs in reverse."""

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float | None, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (None, None)),
    "elu": (activations.elu, (1.0,)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "relu": (activations.relu, ()),
    "scaledtanh": (activations.scaled_tanh, (None, None)),
    "sigmoid": (activations.sigmoid, ()),
    "softplus": (activations.softplus, ()),
    "softsign": (activations.softsign, ()),
    "tanh": (activations.tanh, ()),
    "thresholdedrelu": (activations.thresholded_relu, (1.0,)),
}
"""Each function, and the defaults of the alpha and beta that it takes."""


@dataclass(frozen=True)
class _Direction:
    """One direction of a node."""

    node: Node
    number: int
    directions: int
    hidden: Dim
    gates: int
    functions: Sequence[Activation]

    def part(self, index: int, *shape: Dim) -> Tensor:
        """This direction's share of an input, which is zeros if the input is left out."""
        x = self.node.optional(index)
        if x is None:
            return full(shape, self.node.input().scalar(0))
        if index in (_INITIAL_H, _INITIAL_C) and self.node.flag("layout"):
            x = move_axis(x, 0, 1)
        x = conform(x, (self.directions, *shape), f"'{self.node.schema.input_name(index)}'")
        return slice_at(x, 0, self.number)

    def weights(self, index: int, depth: Dim) -> Tensor:
        return move_axis(self.part(index, self.gates * self.hidden, depth), 0, 1)

    def biases(self) -> list[Tensor]:
        """The bias of the input's product, and the bias of the recurrent product."""
        return split_evenly(self.part(_B, 2 * self.gates * self.hidden), 0, 2)

    def clipped(self, position: int) -> Activation:
        function = self.functions[position]
        if not self.node.has("clip"):
            return function
        limit = self.node.number("clip")
        if not limit > 0:
            raise CompileError(f"the attribute 'clip' must be positive, not {limit}")
        return lambda x: function(clip(x, -limit, limit))


_CellMaker: TypeAlias = Callable[[_Direction, Tensor, Tensor], tuple[Cell, Tensor]]
"""Takes the recurrent weights and bias. Returns the cell, and a bias to add to the input's."""


@converts("RNN")
def _rnn(node: Node) -> list[Tensor]:
    def make(one: _Direction, weights: Tensor, bias: Tensor) -> tuple[Cell, Tensor]:
        return recurrent.SimpleCell(weights, one.clipped(0)), bias

    return _layer(node, make, gates=1, states=1, functions=["Tanh"])


@converts("GRU")
def _gru(node: Node) -> list[Tensor]:
    def make(one: _Direction, weights: Tensor, bias: Tensor) -> tuple[Cell, Tensor]:
        gate, candidate = one.clipped(0), one.clipped(1)
        if node.integer("linear_before_reset") != 0:
            return recurrent.late_reset_gru(weights, bias, gate, candidate)
        gate_weights, candidate_weights = split(weights, 1, [2 * one.hidden, one.hidden])
        return recurrent.GruCell(gate_weights, gate, candidate, candidate_weights), bias

    return _layer(node, make, gates=3, states=1, functions=["Sigmoid", "Tanh"])


@converts("LSTM")
def _lstm(node: Node) -> list[Tensor]:
    def make(one: _Direction, weights: Tensor, bias: Tensor) -> tuple[Cell, Tensor]:
        peepholes = None
        if node.optional(_PEEPHOLES) is not None:
            peepholes = split_evenly(one.part(_PEEPHOLES, 3 * one.hidden), 0, 3)
        # As in ONNX Runtime, `clip` bounds the gates' sums but not the memory.
        gate, candidate, output = one.clipped(0), one.clipped(1), one.functions[2]
        coupled = node.flag("input_forget")
        return recurrent.LstmCell(weights, gate, candidate, output, peepholes, coupled), bias

    return _layer(node, make, gates=4, states=2, functions=["Sigmoid", "Tanh", "Tanh"])


def _layer(
    node: Node, make: _CellMaker, *, gates: int, states: int, functions: list[str]
) -> list[Tensor]:
    x, batch_first = node.input(_X), node.flag("layout")
    if any(node.input(index).rank != 3 for index in (_X, _W, _R)):
        raise ShapeError("'X', 'W' and 'R' must each have 3 axes")
    x = move_axis(x, 0, 1) if batch_first else x
    hidden = node.integer("hidden_size") if node.has("hidden_size") else node.input(_R).shape[2]
    reversals = node.choice("direction", _DIRECTIONS)
    results = []
    for number, own in enumerate(_activations(node, functions, len(reversals))):
        one = _Direction(node, number, len(reversals), hidden, gates, own)
        results.append(_run_direction(one, x, make, states, reverse=reversals[number]))
    outputs, *last = zip(*results, strict=True)
    if batch_first:
        return [stack([move_axis(y, 0, 1) for y in outputs], 2), *(stack(s, 1) for s in last)]
    return [stack(outputs, 1), *(stack(state, 0) for state in last)]


def _run_direction(
    one: _Direction, x: Tensor, make: _CellMaker, states: int, *, reverse: bool
) -> list[Tensor]:
    """The outputs of all steps, then the last states."""
    node, batch = one.node, x.shape[1]
    weights = one.weights(_R, one.hidden)
    projected = matmul(x, one.weights(_W, node.input(_W).shape[2]))
    input_bias, recurrent_bias = one.biases()
    cell, recurrent_bias = make(one, weights, recurrent_bias)
    if node.optional(_B) is not None:
        projected = projected + (input_bias + recurrent_bias)
    initial = [one.part(_INITIAL_H + state, batch, one.hidden) for state in range(states)]
    if (lengths := node.optional(_LENGTHS)) is not None:
        lengths = conform(lengths, [batch], "'sequence_lens'")
    outputs, last = recurrent.run_cell(cell, projected, initial, lengths=lengths, reverse=reverse)
    if lengths is not None:
        # The specification leaves the last state of an empty sequence open. ONNX Runtime gives 0.
        last = [where(unsqueeze(lengths, [1]) > 0, state, 0) for state in last]
    return [outputs, *last]


def _activations(node: Node, defaults: list[str], directions: int) -> list[list[Activation]]:
    """Each direction's functions. Those that take an alpha or a beta use up the lists in order."""
    count = len(defaults)
    names = node.texts("activations") or defaults * directions
    # RNN's default lists two directions, however many there are.
    if len(names) not in (count * directions, count * 2):
        raise CompileError(f"'activations' must name {count * directions} functions, not {names}")
    supplies = [iter(node.numbers(name)) for name in ("activation_alpha", "activation_beta")]
    functions: list[Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation '{name}' is not supported")
        function, fallbacks = _ACTIVATIONS[name.lower()]
        numbers = [next(*pair) for pair in zip(supplies, fallbacks, strict=False)]
        if None in numbers:
            raise CompileError(f"the activation '{name}' needs an alpha and a beta")
        functions.append(functools.partial(_activate, function, numbers))
    return [functions[count * number : count * (number + 1)] for number in range(directions)]


def _activate(function: Callable[..., Tensor], numbers: Sequence[object], x: Tensor) -> Tensor:
    return function(x, *numbers)
