"""What the models of ai.onnx.ml do with their scores: transform them, and choose a label."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import F32, F64, I64, Fn
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.activations import sigmoid
from lissom.frontend.tensors.arithmetic import equal, exp, log, sign, sqrt, where
from lissom.frontend.tensors.indexing import take
from lissom.frontend.tensors.norms import softmax
from lissom.frontend.tensors.reductions import position_of_extreme
from lissom.frontend.tensors.shaping import concat, conform, squeeze
from lissom.frontend.tensors.tensor import constant, elementwise

_WINITZKI = 0.147
_NEWTON_STEPS = 2


def _softmax_of_nonzeros(x: Tensor) -> Tensor:
    is_zero = equal(x, 0)
    return where(is_zero, 0, softmax(where(is_zero, -math.inf, x), 1))


def _probit(p: Tensor) -> Tensor:
    """Winitzki's estimate of the inverse error function, refined by Newton's method."""
    goal = 2 * p.astype(F64) - 1
    logarithm = log((1 - goal) * (1 + goal))
    middle = 2 / (math.pi * _WINITZKI) + logarithm / 2
    root = sign(goal) * sqrt(abs(sqrt(middle * middle - logarithm / _WINITZKI) - middle))
    for _ in range(_NEWTON_STEPS):
        root = root - (elementwise(Fn.ERF, root) - goal) * exp(root * root) * math.sqrt(math.pi / 4)
    return where(equal(abs(goal), 1), goal * math.inf, root * math.sqrt(2)).astype(p.dtype)


TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda x: x,
    "SOFTMAX": lambda x: softmax(x, 1),
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzeros,
    "PROBIT": _probit,
}
"""In the order of TreeEnsemble's codes."""


def post_transform(node: Node) -> str:
    return node.choice("post_transform", {name: name for name in TRANSFORMS})


def regression(scores: Tensor, transform: str) -> Tensor:
    """ONNX Runtime applies only PROBIT to a lone target, and exporters rely on that."""
    is_ignored = scores.shape[1] == 1 and transform != "PROBIT"
    return scores if is_ignored else TRANSFORMS[transform](scores)


def reals(node: Node, name: str) -> Array:
    """A list of floats, or the tensor that takes its place to hold float64."""
    if node.has(f"{name}_as_tensor"):
        return node.array(f"{name}_as_tensor").ravel().astype(F64)
    return np.array(node.numbers(name), F64)


def add_bias(node: Node, scores: Tensor, name: str) -> Tensor:
    if not (amounts := reals(node, name)).size:
        return scores
    bias = constant(node.tracer, amounts, scores.dtype)
    return scores + conform(bias, scores.shape[1:], f"'{name}'")


def best_label(labels: Tensor, scores: Tensor) -> Tensor:
    """The first class with the highest score."""
    if scores.shape[1] != labels.shape[0]:
        raise CompileError(f"it has {scores.shape[1]} scores for {labels.shape[0]} classes")
    return take(labels, squeeze(position_of_extreme(Fn.MAX, scores, 1), [1]), 0)


def binary_label(labels: Tensor, is_second: Tensor) -> Tensor:
    return take(labels, squeeze(is_second, [1]).astype(I64), 0)


def classification(node: Node, labels: Tensor, scores: Tensor) -> list[Tensor]:
    """A classifier's results, from a score for each class."""
    return [best_label(labels, scores), TRANSFORMS[post_transform(node)](scores).astype(F32)]


def both_scores(node: Node, score: Tensor, *, total: int) -> Tensor:
    """The transformed scores of two classes, from that of the second. They add up to `total`.

    As in ONNX Runtime, LOGISTIC always takes the score for a margin, and a softmax is left out.
    """
    transform = post_transform(node)
    both = concat([-score if transform == "LOGISTIC" or not total else total - score, score], 1)
    return TRANSFORMS["NONE" if "SOFTMAX" in transform else transform](both).astype(F32)
