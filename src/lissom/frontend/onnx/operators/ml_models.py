"""The linear models and tree ensembles of ai.onnx.ml."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from lissom.compiler.graph.types import concrete
from lissom.compiler.loop.scalar import F32, F64, Fn
from lissom.errors import CompileError
from lissom.frontend.onnx.labels import class_labels
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.operators.ml_features import ML, as_samples
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.activations import sigmoid
from lissom.frontend.tensors.arithmetic import equal, exp, log, sign, sqrt, where
from lissom.frontend.tensors.decision_trees import Decision, Forest, LeafWeight
from lissom.frontend.tensors.indexing import take
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.norms import softmax
from lissom.frontend.tensors.reductions import position_of_extreme
from lissom.frontend.tensors.shaping import concat, conform, squeeze
from lissom.frontend.tensors.tensor import constant, elementwise

T = TypeVar("T")

_MAX_TARGETS = 1 << 16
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


# Each is in the order of TreeEnsemble's codes.
_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda x: x,
    "SOFTMAX": lambda x: softmax(x, 1),
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzeros,
    "PROBIT": _probit,
}
_AGGREGATES = {
    "AVERAGE": (Fn.ADD, True),
    "SUM": (Fn.ADD, False),
    "MIN": (Fn.MIN, False),
    "MAX": (Fn.MAX, False),
}
"""The reducer, and whether to divide by the number of trees."""
_TESTS = {
    "BRANCH_LEQ": "<=",
    "BRANCH_LT": "<",
    "BRANCH_GTE": ">=",
    "BRANCH_GT": ">",
    "BRANCH_EQ": "=",
    "BRANCH_NEQ": "<>?",
}
"""The outcomes that pass. "?" is NaN."""
_MEMBER = "member"


@converts("LinearRegressor", ML)
def _linear_regressor(node: Node) -> Tensor:
    return node.choice("post_transform", _TRANSFORMS)(_linear(node, node.integer("targets")))


@converts("LinearClassifier", ML)
def _linear_classifier(node: Node) -> list[Tensor]:
    labels = class_labels(node, "classlabels_ints")
    scores = _linear(node, len(node.numbers("intercepts")) or concrete(labels.shape)[0])
    return _classify(node, scores, labels, are_probabilities=False)


def _linear(node: Node, targets: int) -> Tensor:
    weights = np.array(node.numbers("coefficients"), F32)
    if targets < 1 or not weights.size or weights.size % targets:
        raise CompileError(f"{weights.size} coefficients do not divide among {targets} targets")
    matrix = constant(node.tracer, weights.reshape(targets, -1).T.copy())
    # Raw features differ too much in magnitude to be quantised with one scale.
    scores = matmul(as_samples(node.input().astype(F32)), matrix, exact=True)
    return _add_bias(node, scores, "intercepts")


def _add_bias(node: Node, scores: Tensor, name: str) -> Tensor:
    if not (amounts := _reals(node, name)):
        return scores
    return scores + conform(
        constant(node.tracer, amounts, scores.dtype), scores.shape[1:], f"'{name}'"
    )


def _classify(
    node: Node, scores: Tensor, labels: Tensor, *, are_probabilities: bool
) -> list[Tensor]:
    """A single score for two classes belongs to the second. It is a probability or a margin."""
    if (scores.shape[1], labels.type.size) == (1, 2):
        scores = concat([1 - scores if are_probabilities else -scores, scores], 1)
    if scores.shape[1] != labels.type.size:
        raise CompileError(f"it has {scores.shape[1]} scores for {labels.type.size} classes")
    best = squeeze(position_of_extreme(Fn.MAX, scores, 1), [1])
    transform = node.choice("post_transform", _TRANSFORMS)
    return [take(labels, best, 0), transform(scores).astype(F32)]


@converts("TreeEnsembleRegressor", ML)
def _tree_ensemble_regressor(node: Node) -> Tensor:
    votes, aggregate = _votes(node, "target"), node.choice("aggregate_function", _AGGREGATES)
    scores = _scores(node, *_named_trees(node), votes, node.integer("n_targets", 1), aggregate)
    transform = node.choice("post_transform", _TRANSFORMS)
    return transform(_add_bias(node, scores, "base_values")).astype(F32)


@converts("TreeEnsembleClassifier", ML)
def _tree_ensemble_classifier(node: Node) -> list[Tensor]:
    labels, votes = class_labels(node, "classlabels_int64s"), _votes(node, "class")
    [classes] = concrete(labels.shape)
    is_binary = classes == 2 and len({vote.target for vote in votes}) == 1
    if is_binary:
        votes = [vote._replace(target=0) for vote in votes]
    targets = 1 if is_binary else classes
    scores = _scores(node, *_named_trees(node), votes, targets, _AGGREGATES["SUM"])
    bases = _reals(node, "base_values")
    scores = scores + bases[-1] if is_binary and bases else _add_bias(node, scores, "base_values")
    is_plain = node.choice("post_transform", _TRANSFORMS) is _TRANSFORMS["NONE"]
    are_probabilities = is_plain and all(vote.weight >= 0 for vote in votes)
    return _classify(node, scores, labels, are_probabilities=are_probabilities)


def _named_trees(node: Node) -> tuple[list[Hashable], dict[Hashable, Decision]]:
    """The roots and decisions, where each node is named by its tree and a number."""
    lists = ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    modes = node.texts("nodes_modes")
    table = _rows(
        *(node.integers(f"nodes_{name}") for name in lists),
        modes,
        _reals(node, "nodes_values"),
        node.integers("nodes_missing_value_tracks_true") or [0] * len(modes),
    )
    decisions: dict[Hashable, Decision] = {}
    for tree, number, feature, yes, no, mode, threshold, nan_passes in table:
        if mode not in (*_TESTS, "LEAF"):
            raise CompileError(f"a node cannot have the mode '{mode}'")
        if mode != "LEAF":
            children = _children(_TESTS[mode], (tree, yes), (tree, no), nan_passes)
            decisions[tree, number] = Decision(feature, threshold, children)
    names: dict[Hashable, None] = dict.fromkeys(row[:2] for row in table)
    below = {child for decision in decisions.values() for child in decision.children}
    roots = [name for name in names if name not in below]
    if not below <= names.keys() or len(roots) != len({row[0] for row in table}):
        raise CompileError("each tree needs one root, and every child must exist")
    return roots, decisions


def _votes(node: Node, prefix: str) -> list[LeafWeight]:
    lists = (node.integers(f"{prefix}_{name}") for name in ("treeids", "nodeids", "ids"))
    table = _rows(*lists, _reals(node, f"{prefix}_weights"))
    return [LeafWeight((tree, number), target, weight) for tree, number, target, weight in table]


@converts("TreeEnsemble", ML)
def _tree_ensemble(node: Node) -> Tensor:
    lists = ("featureids", "truenodeids", "trueleafs", "falsenodeids", "falseleafs")
    modes = node.array("nodes_modes").ravel().tolist()
    table = _rows(
        *(node.integers(f"nodes_{name}") for name in lists),
        [_coded([*_TESTS.values(), _MEMBER], mode, "nodes_modes") for mode in modes],
        node.array("nodes_splits").ravel().tolist(),
        node.integers("nodes_missing_value_tracks_true") or [0] * len(modes),
    )
    leaves = _rows(node.integers("leaf_targetids"), node.array("leaf_weights").ravel().tolist())

    def name(number: int, is_leaf: int = 0) -> Hashable:
        if not 0 <= number < len(leaves if is_leaf else table):
            raise CompileError(f"there is no {'leaf' if is_leaf else 'node'} {number}")
        return bool(is_leaf), number

    decisions: dict[Hashable, Decision] = {}
    sets = _member_sets(node)
    for number, (feature, *links, test, threshold, nan_passes) in enumerate(table):
        yes, no = name(*links[:2]), name(*links[2:])
        children = _children(test if test != _MEMBER else "=", yes, no, nan_passes)
        decisions[name(number)] = decision = Decision(feature, threshold, children)
        if test == _MEMBER:
            decisions |= _search_tree(name(number), decision, next(sets, []))
    scores = _scores(
        node,
        [name(root) for root in node.integers("tree_roots")],
        decisions,
        [LeafWeight(name(number, 1), *leaf) for number, leaf in enumerate(leaves)],
        node.integer("n_targets", 1),
        _coded([*_AGGREGATES.values()], node.integer("aggregate_function"), "aggregate_function"),
    )
    transform = _coded([*_TRANSFORMS.values()], node.integer("post_transform"), "post_transform")
    return transform(scores)


def _member_sets(node: Node) -> Iterator[list[float]]:
    if node.has("membership_values"):
        values = node.array("membership_values").ravel().astype(F64)
        for part in np.split(values, np.flatnonzero(np.isnan(values)) + 1):
            yield np.unique(part[~np.isnan(part)]).tolist()


def _search_tree(
    name: Hashable, equality: Decision, members: list[float]
) -> dict[Hashable, Decision]:
    """Decisions that do the test of `equality` for all the ascending `members`, by bisection."""
    if not members:
        raise CompileError("'membership_values' lacks a set")
    middle, children = len(members) // 2, list(equality.children)
    decisions: dict[Hashable, Decision] = {}
    for outcome, rest in ((0, members[:middle]), (2, members[middle + 1 :])):
        if rest:
            children[outcome] = (name, outcome)
            decisions |= _search_tree(children[outcome], equality, rest)
    return decisions | {name: Decision(equality.feature, members[middle], tuple(children))}


def _children(test: str, yes: Hashable, no: Hashable, nan_passes: int) -> tuple[Hashable, ...]:
    passing = test + "?" * bool(nan_passes)
    return tuple(yes if outcome in passing else no for outcome in "<=>?")


def _scores(
    node: Node,
    roots: list[Hashable],
    decisions: dict[Hashable, Decision],
    votes: list[LeafWeight],
    targets: int,
    aggregate: tuple[Fn, bool],
) -> Tensor:
    if not 1 <= targets <= _MAX_TARGETS:
        raise CompileError(f"the number of targets must be from 1 to {_MAX_TARGETS}, not {targets}")
    x, (reducer, is_mean) = as_samples(node.input()), aggregate
    # A threshold must not be rounded, nor an integer feature.
    is_single = all(float(np.float32(f.threshold)) == f.threshold for f in decisions.values())
    features = x if x.dtype == F32 and is_single else x.astype(F64)
    dtype = F64 if x.dtype == F64 else F32
    scores = Forest(roots, decisions).scores(features, votes, targets, reducer, dtype)
    return scores / len(roots) if is_mean else scores


def _reals(node: Node, name: str) -> list[float]:
    """A list of floats, or the tensor that takes its place to hold float64."""
    if node.has(f"{name}_as_tensor"):
        return [float(number) for number in node.array(f"{name}_as_tensor").flat]
    return node.numbers(name)


def _rows(*columns: Sequence[Any]) -> list[tuple[Any, ...]]:
    if len(set(map(len, columns))) > 1:
        raise CompileError("the lists that describe its nodes, or its leaves, differ in length")
    return list(zip(*columns, strict=True))


def _coded(options: Sequence[T], code: int, name: str) -> T:
    if code not in range(len(options)):
        raise CompileError(f"'{name}' takes codes from 0 to {len(options) - 1}, not {code}")
    return options[int(code)]
