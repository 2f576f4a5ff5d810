"""The layers `nn.RNN`, `nn.GRU` and `nn.LSTM`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lissom.errors import UnsupportedError
from lissom.frontend.tensors import Tensor, recurrent
from lissom.frontend.tensors.activations import relu, sigmoid, tanh
from lissom.frontend.tensors.indexing import split_evenly
from lissom.frontend.tensors.recurrent import Activation, Cell
from lissom.frontend.tensors.shaping import concat, move_axis, stack
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.operators.indexing import select
from lissom.frontend.torch.operators.linear import linear
from lissom.frontend.torch.operators.random import require_no_dropout
from lissom.frontend.torch.registry import converts

_CellMaker: TypeAlias = Callable[..., tuple[Cell, Tensor]]
"""Takes the recurrent weights, bias and projection. Returns the cell, and a bias for the input."""


def _simple(activation: Activation, weights: Tensor, bias: Tensor) -> tuple[Cell, Tensor]:
    return recurrent.SimpleCell(weights, activation), bias


def _lstm(weights: Tensor, bias: Tensor, projection: Tensor | None = None) -> tuple[Cell, Tensor]:
    projection = None if projection is None else move_axis(projection, 0, 1)
    return recurrent.LstmCell(weights, sigmoid, tanh, tanh, projection=projection), bias


_gru = functools.partial(recurrent.late_reset_gru, gate=sigmoid, candidate=tanh)


def _layers(
    make: _CellMaker,
    gate_order: Sequence[int],
    call: Call,
    x: Tensor,
    initial: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout_rate: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    """`gate_order` says where PyTorch keeps each of the cell's gates."""

    def reordered(values: Tensor) -> Tensor:
        gates = split_evenly(values, 0, len(gate_order))
        return concat([gates[position] for position in gate_order], 0)

    require_no_dropout(dropout_rate, training and layers > 1)
    states = [*map(call.operand, [initial] if isinstance(initial, Tensor) else initial)]
    x = move_axis(call.operand(x), 0, int(batch_first))
    directions = [False, True] if bidirectional else [False]
    each = len(weights) // (layers * len(directions))
    last: list[list[Tensor]] = []
    for _ in range(layers):
        outputs = []
        for reverse in directions:
            number = len(last)
            from_input, from_state, *rest = map(call.operand, weights[number * each :][:each])
            biases = [call.full(from_input.shape[:1], 0, x.dtype)] * 2
            if has_biases:
                biases, rest = [*map(reordered, rest[:2])], rest[2:]
            cell, bias = make(move_axis(reordered(from_state), 0, 1), biases[1], *rest)
            projected = linear(x, reordered(from_input), biases[0] + bias if has_biases else None)
            first = [select(state, 0, number) for state in states]
            output, final = recurrent.run_cell(cell, projected, first, reverse=reverse)
            outputs.append(output)
            last.append(final)
        x = concat(outputs, 2)
    return [
        move_axis(x, 0, int(batch_first)),
        *(stack(state, 0) for state in zip(*last, strict=True)),
    ]


@converts("lstm.input")
def _lstm_layers(call: Call, *arguments: Any) -> Sequence[Tensor | None]:
    results = _layers(_lstm, [0, 3, 1, 2], call, *arguments)
    if call.node.meta["val"][1].ndim == results[1].rank:
        return results
    # Any size or axis that the program took from the states may be wrong as well.
    if call.wants(1) or call.wants(2):
        raise UnsupportedError(
            "PyTorch traced the final states with one axis too many: export with 2.13 or later"
        )
    return [results[0], None, None]


converts("rnn_tanh.input")(functools.partial(_layers, functools.partial(_simple, tanh), [0]))
converts("rnn_relu.input")(functools.partial(_layers, functools.partial(_simple, relu), [0]))
converts("gru.input")(functools.partial(_layers, _gru, [1, 0, 2]))
