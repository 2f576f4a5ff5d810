"""Recurrent layers: a cell, run over the steps of `[steps, batch, features]`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64, Fn
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.arithmetic import where
from lissom.frontend.tensors.control import scan
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import slice_at, split_evenly
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.shaping import concat, unsqueeze
from lissom.frontend.tensors.sizes import clamp_index, read_elements, size_scalar
from lissom.frontend.tensors.tensor import Tensor

Activation: TypeAlias = Callable[[Tensor], Tensor]


class Cell(ABC):
    """Its weights are `[hidden, gates * hidden]`. Its first state is its output."""

    @abstractmethod
    def step(self, projected: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        """The next states, from the input's share of every gate with the biases added."""


@dataclass(frozen=True)
class SimpleCell(Cell):
    weights: Tensor
    activation: Activation

    def step(self, projected: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        return [self.activation(projected + matmul(states[0], self.weights))]


@dataclass(frozen=True)
class LstmCell(Cell):
    """The gates are in the order input, output, forget, candidate."""

    weights: Tensor
    gate: Activation
    candidate: Activation
    output: Activation
    peepholes: Sequence[Tensor] | None = None
    """The weights by which the first three gates see the memory."""
    coupled: bool = False
    """Whether the forget gate is 1 minus the input gate."""
    projection: Tensor | None = None
    """The matrix that the output is multiplied by, if any."""

    def step(self, projected: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        hidden, memory = states
        sums = split_evenly(projected + matmul(hidden, self.weights), 1, 4)

        def gate(number: int, seen: Tensor) -> Tensor:
            if self.peepholes is None:
                return self.gate(sums[number])
            return self.gate(sums[number] + self.peepholes[number] * seen)

        admit = gate(0, memory)
        keep = 1 - admit if self.coupled else gate(2, memory)
        memory = keep * memory + admit * self.candidate(sums[3])
        hidden = gate(1, memory) * self.output(memory)
        return [hidden if self.projection is None else matmul(hidden, self.projection), memory]


@dataclass(frozen=True)
class GruCell(Cell):
    """The gates are in the order update, reset, candidate."""

    weights: Tensor
    gate: Activation
    candidate: Activation
    candidate_weights: Tensor | None = None
    """Given if the reset gate applies before the product. `weights` then holds only two gates."""
    candidate_bias: Tensor | float = 0
    """Given if the reset gate applies after the product, and so to this bias too."""

    def step(self, projected: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        [hidden], inputs = states, split_evenly(projected, 1, 3)
        gates = 3 if self.candidate_weights is None else 2
        recurrent = split_evenly(matmul(hidden, self.weights), 1, gates)
        update, reset = (self.gate(inputs[number] + recurrent[number]) for number in (0, 1))
        if self.candidate_weights is None:
            from_state = reset * (recurrent[2] + self.candidate_bias)
        else:
            from_state = matmul(reset * hidden, self.candidate_weights)
        new = self.candidate(inputs[2] + from_state)
        return [(1 - update) * new + update * hidden]


def late_reset_gru(
    weights: Tensor, bias: Tensor, gate: Activation, candidate: Activation
) -> tuple[Cell, Tensor]:
    """The cell, and the part of the recurrent `bias` that can be added to the input's instead."""
    *gates, last = split_evenly(bias, 0, 3)
    cell = GruCell(weights, gate, candidate, candidate_bias=last)
    return cell, concat([*gates, full(last.shape, bias.scalar(0))], 0)


def run_cell(
    cell: Cell,
    projected: Tensor,
    initial: Sequence[Tensor],
    *,
    lengths: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """The output of every step, and the last states.

    Beyond its entry in `lengths`, a sequence's states stay the same and its outputs are 0.
    """
    tracer, steps = projected.tracer, projected.shape[0]
    limits = None if lengths is None else unsqueeze(_checked_lengths(lengths, steps), [1])

    def body(step: Dim, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        following = cell.step(slice_at(projected, 0, step), states)
        if limits is None:
            return following, following[:1]
        active = size_scalar(tracer, step) < limits
        kept = [where(active, new, old) for new, old in zip(following, states, strict=True)]
        return kept, [where(active, following[0], 0)]

    last, [outputs] = scan(tracer, steps, initial, body, reverse=reverse)
    return outputs, last


def _checked_lengths(lengths: Tensor, steps: Dim) -> Tensor:
    lengths = lengths.astype(I64)
    [shortest], [longest] = (read_elements(reduce(fn, lengths, [0])) for fn in (Fn.MIN, Fn.MAX))
    message = "a sequence cannot have the length {0} in an input of {1} steps"
    lengths.tracer.require(sym.at_least(shortest, 0), message, shortest, steps)
    lengths.tracer.require(sym.at_least(steps, clamp_index(longest)), message, longest, steps)
    return lengths
