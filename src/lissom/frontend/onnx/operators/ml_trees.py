"""The tree ensembles of ai.onnx.ml. Their lists may have millions of elements, and stay arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from lissom.compiler.graph.types import Array, concrete
from lissom.compiler.loop.scalar import F32, F64, I64, Fn
from lissom.errors import CompileError
from lissom.frontend.onnx.labels import class_labels
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.operators import ml_scores
from lissom.frontend.onnx.operators.ml_features import ML, as_samples
from lissom.frontend.onnx.operators.ml_scores import reals
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.decision_trees import Test, Trees, Votes, forest_scores

T = TypeVar("T")

_AGGREGATES = {
    "AVERAGE": (Fn.ADD, True),
    "SUM": (Fn.ADD, False),
    "MIN": (Fn.MIN, False),
    "MAX": (Fn.MAX, False),
}
"""The reducer, and whether to divide by the number of trees, in the order of their codes."""
_LEAF = -1
_MODES = {f"BRANCH_{x.name}".encode(): x.value for x in Test if x != Test.MEMBER} | {b"LEAF": _LEAF}
_MAX_ID = 2**31


@converts("TreeEnsembleRegressor", ML)
def _tree_ensemble_regressor(node: Node) -> Tensor:
    aggregate = node.choice("aggregate_function", _AGGREGATES)
    (trees, votes), targets = _named_trees(node, "target"), node.integer("n_targets", 1)
    if targets == 1:
        # ONNX Runtime then counts only a leaf's first vote, and skl2onnx's leaf numbers rely on it.
        first = np.unique(votes.leaves, return_index=True)[1]
        votes = Votes(*(column[first] for column in votes))
    scores = _scores(node, trees, votes, targets, aggregate)
    scores = ml_scores.add_bias(node, scores, "base_values")
    return ml_scores.regression(scores, ml_scores.post_transform(node)).astype(F32)


@converts("TreeEnsembleClassifier", ML)
def _tree_ensemble_classifier(node: Node) -> list[Tensor]:
    labels = class_labels(node, "classlabels_int64s")
    [classes], (trees, votes) = concrete(labels.shape), _named_trees(node, "class")
    if classes != 2 or len(np.unique(votes.targets)) != 1:
        scores = _scores(node, trees, votes, classes, _AGGREGATES["SUM"])
        scores = ml_scores.add_bias(node, scores, "base_values")
        return ml_scores.classification(node, labels, scores)
    # One score for two classes belongs to the second. It is a probability or a margin.
    votes = votes._replace(targets=np.zeros_like(votes.targets))
    score = _scores(node, trees, votes, 1, _AGGREGATES["SUM"])
    if (bases := reals(node, "base_values")).size:
        score += float(bases[-1])
    total = int(ml_scores.post_transform(node) != "LOGISTIC" and (votes.weights >= 0).all())
    label = ml_scores.binary_label(labels, score > total / 2)
    return [label, ml_scores.both_scores(node, score, total=total)]


def _named_trees(node: Node, prefix: str) -> tuple[Trees, Votes]:
    """The older operators list leaves among the nodes, and name each by its tree and a number."""
    lists = ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    tree, number, features, *children = (_integers(node, f"nodes_{name}") for name in lists)
    texts = list(node.attributes["nodes_modes"].strings) if node.has("nodes_modes") else []
    if unknown := set(texts) - _MODES.keys():
        raise CompileError(f"a node cannot have the mode '{min(unknown).decode(errors='replace')}'")
    tests, thresholds = np.array([_MODES[text] for text in texts], I64), reals(node, "nodes_values")
    nan_passes = _nan_passes(node, len(tests))
    _check_lengths(tree, number, features, *children, tests, thresholds, nan_passes)
    names, position = np.unique(_names(tree, number), return_index=True)
    if not len(tests) or len(names) < len(tests):
        raise CompileError("it needs nodes, each with a number of its own within its tree")

    def find(trees: Array, numbers: Array) -> Array:
        """The position of each node, or -1."""
        wanted = _names(trees, numbers)
        found = np.searchsorted(names, wanted).clip(max=len(names) - 1)
        return np.where(names[found] == wanted, position[found], -1)

    decides = tests != _LEAF
    below = np.stack([find(tree[decides], child[decides]) for child in children], 1)
    roots = np.flatnonzero(np.bincount(below[below >= 0], minlength=len(tests)) == 0)
    if (below < 0).any() or not np.array_equal(np.sort(tree[roots]), np.unique(tree)):
        raise CompileError("each tree needs one root, and every child must exist")
    link = np.where(decides, np.cumsum(decides) - 1, -np.cumsum(~decides))
    fields = features[decides], tests[decides], thresholds[decides], nan_passes[decides]
    trees = Trees(link[roots], *fields, link[below], {}, int((~decides).sum()))

    *voters, targets = (_integers(node, f"{prefix}_{x}") for x in ("treeids", "nodeids", "ids"))
    weights = reals(node, f"{prefix}_weights")
    _check_lengths(*voters, targets, weights)
    places = find(*voters)
    counts = (places >= 0) & ~decides[places]
    return trees, Votes(~link[places[counts]], targets[counts], weights[counts])


def _names(trees: Array, numbers: Array) -> Array:
    if any(((ids < -_MAX_ID) | (ids >= _MAX_ID)).any() for ids in (trees, numbers)):
        raise CompileError("the numbers of trees and nodes must fit in 32 bits")
    names: Array = trees * (2 * _MAX_ID) + (numbers + _MAX_ID)
    return names


@converts("TreeEnsemble", ML)
def _tree_ensemble(node: Node) -> Tensor:
    features, tests = _integers(node, "nodes_featureids"), node.array("nodes_modes").ravel()
    thresholds, weights = (
        node.array(x).ravel().astype(F64) for x in ("nodes_splits", "leaf_weights")
    )
    sides = [
        [_integers(node, f"nodes_{side}{name}") for name in ("nodeids", "leafs")]
        for side in ("true", "false")
    ]
    nan_passes, targets = _nan_passes(node, len(tests)), _integers(node, "leaf_targetids")
    _check_lengths(features, tests, thresholds, nan_passes, *sides[0], *sides[1])
    _check_lengths(targets, weights)
    for code in np.unique(tests).tolist():
        _coded(list(Test), code, "nodes_modes")

    def linked(numbers: Array, are_leaves: Array) -> Array:
        missing = (numbers < 0) | (numbers >= np.where(are_leaves, len(targets), len(tests)))
        if missing.any():
            kind = "leaf" if are_leaves[missing][0] else "node"
            raise CompileError(f"there is no {kind} {numbers[missing][0]}")
        return np.where(are_leaves, ~numbers, numbers)

    roots = _integers(node, "tree_roots")
    trees = Trees(
        linked(roots, np.zeros_like(roots)),
        features,
        tests.astype(I64),
        thresholds,
        nan_passes,
        np.stack([linked(*side) for side in sides], 1),
        _member_sets(node, np.flatnonzero(tests == Test.MEMBER).tolist()),
        len(targets),
    )
    votes = Votes(np.arange(len(targets)), targets, weights)
    aggregates = [*_AGGREGATES.values()]
    aggregate = _coded(aggregates, node.integer("aggregate_function"), "aggregate_function")
    transform = _coded([*ml_scores.TRANSFORMS], node.integer("post_transform"), "post_transform")
    scores = _scores(node, trees, votes, node.integer("n_targets", 1), aggregate)
    return ml_scores.regression(scores, transform)


def _member_sets(node: Node, decisions: Sequence[int]) -> dict[int, Sequence[float]]:
    """NaN ends each set."""
    if not decisions:
        return {}
    values = node.array("membership_values") if node.has("membership_values") else np.zeros(0)
    values = values.ravel().astype(F64)
    parts = np.split(values, np.flatnonzero(np.isnan(values)) + 1)
    if len(parts) - (not parts[-1].size) < len(decisions):
        raise CompileError("'membership_values' lacks a set")
    return {number: part.tolist() for number, part in zip(decisions, parts, strict=False)}


def _scores(
    node: Node, trees: Trees, votes: Votes, targets: int, aggregate: tuple[Fn, bool]
) -> Tensor:
    """Integer features become float32, as they do in ONNX Runtime and in scikit-learn."""
    x, (reducer, is_mean) = as_samples(node.input()), aggregate
    scores = forest_scores(x if x.dtype == F64 else x.astype(F32), trees, votes, targets, reducer)
    return scores / len(trees.roots) if is_mean else scores


def _integers(node: Node, name: str) -> Array:
    return np.array(node.integers(name), I64)


def _nan_passes(node: Node, count: int) -> Array:
    flags = _integers(node, "nodes_missing_value_tracks_true")
    return flags.astype(bool) if flags.size else np.zeros(count, bool)


def _check_lengths(*columns: Array) -> None:
    if len(set(map(len, columns))) > 1:
        raise CompileError("the lists that describe its nodes, or its leaves, differ in length")


def _coded(options: Sequence[T], code: int, name: str) -> T:
    if code not in range(len(options)):
        raise CompileError(f"'{name}' takes codes from 0 to {len(options) - 1}, not {code}")
    return options[int(code)]
