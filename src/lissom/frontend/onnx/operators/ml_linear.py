"""The linear models and support vector machines of ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lissom.compiler.graph.types import Array, concrete
from lissom.compiler.loop.scalar import F32, I32, Fn
from lissom.compiler.ops import CouplePairs
from lissom.errors import CompileError
from lissom.frontend.onnx.labels import class_labels
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.operators import ml_scores
from lissom.frontend.onnx.operators.ml_features import ML, as_samples
from lissom.frontend.onnx.operators.ml_scores import reals
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.activations import sigmoid
from lissom.frontend.tensors.arithmetic import equal, exp, maximum, minimum, power, where
from lissom.frontend.tensors.indexing import pad, take
from lissom.frontend.tensors.linear import matmul, squared_distances
from lissom.frontend.tensors.reductions import total
from lissom.frontend.tensors.shaping import concat, squeeze, unsqueeze
from lissom.frontend.tensors.sparse import SparseRows
from lissom.frontend.tensors.tensor import constant, elementwise

_LEAST_PROBABILITY = 1e-7
_FEW_COLUMNS, _LONG_ROW = 4, 64
"""Such a matrix would be mostly padding as a panel, so it makes dot products."""
_CLASSES_IN_A_PRODUCT = 16
"""A vector has no coefficient for the pairs without its class, so more would multiply by zeros."""
_MAX_EXPANDED_EXPONENT = 16
"""If `gamma` times a vector's squared length is above this, `x² - 2xv + v²` rounds too much."""


@converts("LinearRegressor", ML)
def _linear_regressor(node: Node) -> Tensor:
    scores = ml_scores.add_bias(node, _linear(node, node.integer("targets")), "intercepts")
    return ml_scores.regression(scores, ml_scores.post_transform(node))


@converts("LinearClassifier", ML)
def _linear_classifier(node: Node) -> list[Tensor]:
    labels = class_labels(node, "classlabels_ints")
    [classes] = concrete(labels.shape)
    products = _linear(node, len(node.numbers("intercepts")) or classes)
    scores = ml_scores.add_bias(node, products, "intercepts")
    if (scores.shape[1], classes) != (1, 2):
        return ml_scores.classification(node, labels, scores)
    return [
        ml_scores.binary_label(labels, scores > 0),
        ml_scores.both_scores(node, scores, total=1),
    ]


@converts("SVMRegressor", ML)
def _svm_regressor(node: Node) -> Tensor:
    """ONNX Runtime ignores its `post_transform`."""
    if count := node.integer("n_supports"):
        kernels = _kernels(node, _matrix(node, "support_vectors", count))
        scores = _product(kernels, _matrix(node, "coefficients", count))
    else:
        scores = _linear(node, 1)
    scores += float(_leading(node, "rho", 1)[0])
    return where(scores > 0, scores.scalar(1), -1) if node.integer("one_class") else scores


@converts("SVMClassifier", ML)
def _svm_classifier(node: Node) -> list[Tensor]:
    labels = class_labels(node, "classlabels_ints")
    [classes], counts = concrete(labels.shape), node.integers("vectors_per_class")
    if not any(counts):
        scores = _linear(node, classes) + float(_leading(node, "rho", 1)[0])
        return ml_scores.classification(node, labels, scores)
    if len(counts) != classes or classes < 2 or min(counts) < 0:
        raise CompileError(f"'vectors_per_class' must count the vectors of {classes} classes")
    margins = _pair_margins(node, counts)
    if classes == 2:
        label = ml_scores.binary_label(labels, ~(margins > 0))
    else:
        label = ml_scores.best_label(labels, _wins(margins, classes))
    transform = ml_scores.post_transform(node)
    if node.numbers("prob_a"):
        scores = _probabilities(node, margins, classes)
    elif classes == 2:
        return [label, ml_scores.both_scores(node, margins, total=int(transform != "NONE"))]
    else:
        scores = margins
    return [label, ml_scores.TRANSFORMS[transform](scores)]


def _samples(node: Node) -> Tensor:
    return as_samples(node.input().astype(F32))


def _linear(node: Node, targets: int) -> Tensor:
    return _product(_samples(node), _matrix(node, "coefficients", targets).T)


def _product(x: Tensor, matrix: Array) -> Tensor:
    depth, columns = matrix.shape
    is_narrow = x.shape[1] == depth >= _LONG_ROW and 1 < columns <= _FEW_COLUMNS
    if is_narrow and not isinstance(x, SparseRows):
        rows = constant(x.tracer, np.ascontiguousarray(matrix.T, F32))
        return squeeze(total(unsqueeze(x, [1]) * rows, [2]), [2])
    # Raw features differ too much in magnitude to be quantised with one scale.
    return matmul(x, constant(x.tracer, np.ascontiguousarray(matrix, F32)), exact=True)


def _matrix(node: Node, name: str, rows: int) -> Array:
    numbers = reals(node, name)
    if rows < 1 or not numbers.size or numbers.size % rows:
        raise CompileError(f"the {numbers.size} numbers in '{name}' do not make {rows} rows")
    return numbers.reshape(rows, -1)


def _leading(node: Node, name: str, count: int) -> Array:
    if (numbers := reals(node, name)).size < count:
        raise CompileError(f"'{name}' needs {count} numbers, not {numbers.size}")
    return numbers[:count]


@np.errstate(all="ignore")
def _kernels(node: Node, vectors: Array) -> Tensor:
    """`[samples, vectors]`: the kernel function of each pair."""
    x, has_parameters = _samples(node), bool(node.numbers("kernel_params"))
    gamma, offset, degree = (
        _leading(node, "kernel_params", 3).tolist() if has_parameters else [0] * 3
    )

    def radial() -> Tensor:
        spread = np.square(vectors - vectors.mean(0)).sum(1).max()
        expands = bool(gamma * spread <= _MAX_EXPANDED_EXPONENT)
        return exp(squared_distances(x, constant(x.tracer, vectors, F32), expands=expands) * -gamma)

    kernels: dict[str, Callable[[], Tensor]] = {
        "LINEAR": lambda: _product(x, vectors.T),
        "POLY": lambda: power(_product(x, vectors.T) * gamma + offset, x.scalar(degree)),
        "RBF": radial,
        "SIGMOID": lambda: elementwise(Fn.TANH, _product(x, vectors.T) * gamma + offset),
    }
    return node.choice("kernel_type", kernels)()


def _pair_margins(node: Node, counts: list[int]) -> Tensor:
    """For each pair of classes, in the order of an upper triangle, how far the first one leads."""
    classes, vectors = len(counts), _matrix(node, "support_vectors", sum(counts))
    coefficients = _leading(node, "coefficients", (classes - 1) * len(vectors))
    coefficients = coefficients.reshape(classes - 1, -1)
    rho = constant(node.tracer, _leading(node, "rho", classes * (classes - 1) // 2), F32)
    owners, (first, second) = np.repeat(np.arange(classes), counts), np.triu_indices(classes, 1)
    parts: list[Tensor] = []
    places, start = np.full((2, len(first)), -1), 0
    for group in range(-(-classes // _CLASSES_IN_A_PRODUCT)):
        sides = np.stack([first, second]) // _CLASSES_IN_A_PRODUCT == group
        pairs = np.flatnonzero(sides.any(0))
        if not (own := np.flatnonzero(owners // _CLASSES_IN_A_PRODUCT == group)).size:
            continue
        # A vector's coefficients are for the other classes, in their order.
        as_first = coefficients[second[pairs, None] - 1, own] * (owners[own] == first[pairs, None])
        as_second = coefficients[first[pairs, None], own] * (owners[own] == second[pairs, None])
        places[(places[0, pairs] >= 0).astype(int), pairs] = start + np.arange(len(pairs))
        start += len(pairs)
        parts.append(_product(_kernels(node, vectors[own]), (as_first + as_second).T))
    if classes <= _CLASSES_IN_A_PRODUCT:
        return parts[0] + rho
    # A pair within one group has no second part, and takes the zero at the end.
    joined = pad(concat(parts, 1), [0, 0], [0, 1], rho.scalar(0))
    return squeeze(total(take(joined, constant(node.tracer, places, I32), 1), [1]), [1]) + rho


def _wins(margins: Tensor, classes: int) -> Tensor:
    """How many of its pairs each class wins. A margin of 0 favours the second."""
    tracer, (first, second) = margins.tracer, np.triu_indices(classes, 1)
    pairs = np.zeros((classes - 1, classes), I32)
    pairs[second - 1, first] = pairs[first, second] = np.arange(len(first))
    is_first = constant(tracer, np.tri(classes - 1, classes, dtype=bool))
    wins = equal(take(margins, constant(tracer, pairs), 1) > 0, is_first)
    return squeeze(total(wins.astype(F32), [1]), [1])


def _probabilities(node: Node, margins: Tensor, classes: int) -> Tensor:
    """Platt's sigmoid gives the odds within each pair."""
    [pairs] = concrete(margins.shape[1:])
    slope, shift = (
        constant(node.tracer, _leading(node, x, pairs), F32) for x in ("prob_a", "prob_b")
    )
    chances = maximum(sigmoid(-(margins * slope + shift)), _LEAST_PROBABILITY)
    return minimum(chances, 1 - _LEAST_PROBABILITY).apply(CouplePairs(classes))
