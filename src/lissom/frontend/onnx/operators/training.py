"""Losses, and the steps of optimisers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.arithmetic import power, sqrt, where
from lissom.frontend.tensors.losses import Reduction, negative_log_likelihood
from lissom.frontend.tensors.norms import log_softmax

_TRAINING = "ai.onnx.preview.training"
_REDUCTIONS: dict[str, Reduction] = {"mean": "mean", "sum": "sum", "none": "none"}


@converts("NegativeLogLikelihoodLoss")
def _negative_log_likelihood_loss(node: Node) -> Tensor:
    return _loss(node, node.input())


@converts("SoftmaxCrossEntropyLoss")
def _softmax_cross_entropy_loss(node: Node) -> list[Tensor]:
    logarithms = log_softmax(node.input(), 1)
    return [_loss(node, logarithms), logarithms]


@converts("Adagrad", _TRAINING)
def _adagrad(node: Node) -> list[Tensor]:
    updates = []
    for rate, step, x, gradient, squares in _variables(node, 1):
        squares = squares + gradient * gradient
        rate = rate / (1 + step * node.number("decay_factor"))
        updates.append([x - rate * gradient / (sqrt(squares) + node.number("epsilon")), squares])
    return _by_kind(updates)


@converts("Adam", _TRAINING)
def _adam(node: Node) -> list[Tensor]:
    alpha, beta, updates = node.number("alpha"), node.number("beta"), []
    for rate, step, x, gradient, velocity, squares in _variables(node, 2):
        velocity = velocity * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        correction = sqrt(1 - power(x.scalar(beta), step)) / (1 - power(x.scalar(alpha), step))
        rate = where(step > 0, rate * correction, rate)
        x = x - rate * velocity / (sqrt(squares) + node.number("epsilon"))
        updates.append([x * (1 - node.number("norm_coefficient_post")), velocity, squares])
    return _by_kind(updates)


@converts("Momentum", _TRAINING)
def _momentum(node: Node) -> list[Tensor]:
    looks_ahead = node.choice("mode", {"standard": False, "nesterov": True})
    alpha, updates = node.number("alpha"), []
    for rate, step, x, gradient, velocity in _variables(node, 1):
        velocity = velocity * alpha + where(step > 0, gradient * node.number("beta"), gradient)
        direction = gradient + velocity * alpha if looks_ahead else velocity
        updates.append([x - rate * direction, velocity])
    return _by_kind(updates)


def _loss(node: Node, logarithms: Tensor) -> Tensor:
    ignored = node.integer("ignore_index") if node.has("ignore_index") else None
    reduction = node.choice("reduction", _REDUCTIONS)
    return negative_log_likelihood(logarithms, node.input(1), node.optional(2), ignored, reduction)


def _variables(node: Node, states: int) -> Iterator[list[Tensor]]:
    """For each variable: the rate, the step, its value, its regularised gradient, its states."""
    tensors = node.inputs[2:]
    count, rest = divmod(len(tensors), 2 + states)
    if rest:
        raise CompileError(f"each variable needs {2 + states} inputs, but there are {len(tensors)}")
    for first in range(count):
        x, gradient, *own = tensors[first::count]
        rate, step = (node.scalar(index).astype(x.dtype) for index in (0, 1))
        yield [rate, step, x, gradient + x * node.number("norm_coefficient"), *own]


def _by_kind(updates: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [x for kind in zip(*updates, strict=True) for x in kind]
