"""Lays out an ensemble of decision trees as the tables of the `Forest` primitive."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import I64, DType, Fn, identity
from lissom.compiler.ops import Forest
from lissom.compiler.ops.forest import layout
from lissom.compiler.ops.forest.keys import (
    CATEGORIES,
    KeyEncoding,
    infinity_key,
    ordered_keys,
    word_dtype,
)
from lissom.compiler.ops.forest.layout import ForestLayout, Leaves
from lissom.compiler.ops.reduce import REDUCERS
from lissom.errors import CompileError
from lissom.frontend.tensors.arithmetic import equal, where
from lissom.frontend.tensors.tensor import Tensor, constant

_DENSE_GROWTH = 4
"""A weight for each leaf and target is kept if that is at most this many times the votes."""
_MAX_FEATURES = 2**30
_NAN_HIGH, _NAN_LOW, _ONE_HOT = (encoding.value for encoding in KeyEncoding)


class Test(enum.IntEnum):
    """How a feature is compared with a threshold. The numbers are those of ONNX's TreeEnsemble."""

    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6


@dataclass(frozen=True)
class Trees:
    """The arrays have an element for each decision. A link is a decision's number, or `~leaf`.

    Several links may lead to one node.
    """

    roots: Array
    features: Array
    tests: Array
    thresholds: Array
    nan_passes: Array
    links: Array
    """`[decisions, 2]`: where a row goes if it passes, and if it fails."""
    sets: Mapping[int, Sequence[float]]
    """The members, for each decision whose test is `MEMBER`."""
    leaf_count: int


class Votes(NamedTuple):
    leaves: Array
    targets: Array
    weights: Array


class _Splits(NamedTuple):
    """Decisions in the form that the kernel tests."""

    features: Array
    encodings: Array
    bounds: Array
    masks: Array
    links: Array
    """`[splits, 2]`: where a row goes unless its key exceeds the bound, and if it does."""


def forest_scores(x: Tensor, trees: Trees, votes: Votes, targets: int, reducer: Fn) -> Tensor:
    """`[samples, targets]`: the votes of the leaves that the rows of `x` reach, or else 0."""
    if not 1 <= targets <= layout.MAX_TARGETS:
        raise CompileError(
            f"the number of targets must be from 1 to {layout.MAX_TARGETS}, not {targets}"
        )
    if not trees.roots.size:
        raise CompileError("there are no trees")
    for feature in (int(trees.features.min(initial=0)), int(trees.features.max(initial=0))):
        if not 0 <= feature < _MAX_FEATURES:
            raise CompileError(f"a sample has no feature {feature}")
        exists = sym.at_least(x.shape[1] - 1, feature)
        x.tracer.require(exists, "a sample of size {0} has no feature {1}", x.shape[1], feature)
    _levels(trees.links)  # A cycle would make the merging of equalities endless.
    splits = _splits(trees, x.dtype)
    # One more leaf, without votes, fills the last group of trees.
    leaves = _leaf_fields(votes, trees.leaf_count + 1, targets, reducer, x.dtype)
    spare = -len(trees.roots) % layout.group_size(len(trees.roots))
    roots = np.append(trees.roots, np.full(spare, ~trees.leaf_count))
    order, depths = _order_and_depths(roots, splits.links)
    features = int(splits.features[order].max(initial=0)) + 1
    codes = np.unique(splits.encodings[order])
    columns = np.searchsorted(codes, splits.encodings) * features + splits.features
    nodes, places = _node_table(roots, splits, columns, order, leaves)
    listed = np.stack([places, depths], 1)[np.argsort(-depths, kind="stable")]
    encodings = tuple(map(KeyEncoding, codes.tolist() or [_NAN_HIGH]))
    op = Forest(
        ForestLayout(features, encodings, targets, leaves.format, reducer, int(depths.sum()))
    )
    result = x.apply(op, *(constant(x.tracer, table) for table in (nodes, listed, leaves.weights)))
    nothing = identity(reducer, x.dtype).value
    return result if reducer is Fn.ADD else where(equal(result, nothing), 0, result)


@np.errstate(over="ignore")
def _splits(trees: Trees, dtype: DType) -> _Splits:
    """Each decision keeps its number. A test for a set may add splits after them."""
    tests, thresholds, word = trees.tests, trees.thresholds, word_dtype(dtype)
    rounded = thresholds.astype(dtype)
    # The bound is the last key on the low side, which is exact even if the threshold was rounded.
    is_strict = np.isin(tests, (Test.LT, Test.GTE))
    is_high = np.where(is_strict, rounded >= thresholds, rounded > thresholds)
    bounds = ordered_keys(rounded) - is_high.astype(word)
    passes_high = np.isin(tests, (Test.GTE, Test.GT))
    splits = _Splits(
        trees.features,
        np.where(trees.nan_passes == passes_high, _NAN_HIGH, _NAN_LOW),
        bounds,
        np.full(len(tests), np.iinfo(word).max, word),
        np.where(passes_high[:, None], trees.links[:, ::-1], trees.links),
    )
    added: list[tuple[object, ...]] = []
    for number, chain in _set_tests(trees).items():
        inside, outside = int(trees.links[number, 0]), int(trees.links[chain[-1], 1])
        members = trees.sets.get(number, thresholds[chain].tolist())
        has_nan = bool(trees.nan_passes[chain].any())
        if tests[number] == Test.NEQ:
            inside, outside, has_nan = outside, inside, False
        exact = [x for x in members if float(dtype.type(x)) == x]
        search = _SetSearch(
            int(trees.features[number]), dtype, (outside, inside), len(tests), added
        )
        for column, field in zip(splits, search.root(exact, has_nan), strict=True):
            column[number] = field
    if not added:
        return splits
    pairs = zip(splits, zip(*added, strict=True), strict=True)
    return _Splits(*(np.concatenate([old, np.array(new, old.dtype)]) for old, new in pairs))


def _set_tests(trees: Trees) -> dict[int, list[int]]:
    """The decisions that test for a set, each with the chain of decisions that it starts.

    Exporters write a set as a chain of equalities. A comparison with NaN tests for the empty set.
    """
    tests, links = trees.tests, trees.links
    is_equality, following = tests == Test.EQ, np.maximum(links[:, 1], 0)
    starts = np.concatenate([links.ravel(), trees.roots])
    parents = np.bincount(starts[starts >= 0], minlength=len(tests))
    continues = (
        (is_equality & (links[:, 1] >= 0))
        & (is_equality[following] & (parents[following] == 1))
        & (trees.features[following] == trees.features)
        & (links[following, 0] == links[:, 0])
    )
    is_first = (tests >= Test.EQ) | np.isnan(trees.thresholds)
    is_first[following[continues]] = False
    chains = {first: [first] for first in np.flatnonzero(is_first).tolist()}
    for chain in chains.values():
        while continues[chain[-1]]:
            chain.append(following[chain[-1]])
    return chains


@dataclass(frozen=True)
class _SetSearch:
    """Makes the splits that test a feature for a set."""

    feature: int
    dtype: DType
    ends: tuple[int, int]
    """Where a row goes if it is outside the set, and inside."""
    first_number: int
    added: list[tuple[object, ...]]

    def root(self, members: Sequence[float], has_nan: bool) -> tuple[object, ...]:
        if all(0 <= x < CATEGORIES and x % 1 == 0 for x in members):
            mask = sum({1 << int(x) for x in members}) | has_nan << CATEGORIES
            return self.feature, _ONE_HOT, 0, mask, self.ends
        keys = ordered_keys(np.unique(np.array(members, self.dtype))).tolist()
        # Membership changes above each of these bounds.
        bounds = [bound for key in keys for bound in (key - 1, key)]
        bounds += [infinity_key(self.dtype)] * has_nan
        return self._bisection(bounds, 0, len(bounds))

    def _bisection(self, bounds: Sequence[int], start: int, stop: int) -> tuple[object, ...]:
        middle, links = (start + stop) // 2, []
        for low, high in ((start, middle), (middle + 1, stop)):
            if low < high:
                self.added.append(self._bisection(bounds, low, high))
            links.append(
                self.first_number + len(self.added) - 1 if low < high else self.ends[low % 2]
            )
        mask = np.iinfo(word_dtype(self.dtype)).max
        return self.feature, _NAN_HIGH, bounds[middle], mask, links


def _levels(links: Array) -> list[Array]:
    """The decisions in groups, each after the groups of all its parents."""
    waiting = np.bincount(links[links >= 0], minlength=len(links))
    levels, ready = [], np.flatnonzero(waiting == 0)
    while ready.size:
        levels.append(ready)
        below = links[ready]
        children, arrivals = np.unique(below[below >= 0], return_counts=True)
        waiting[children] -= arrivals
        ready = children[waiting[children] == 0]
    if waiting.any():
        raise CompileError("a tree has a cycle")
    return levels


def _order_and_depths(roots: Array, links: Array) -> tuple[Array, Array]:
    """The splits that a root leads to, by tree and then by level, and the depth of each tree."""
    levels = _levels(links)
    # Every leaf is the last element of these.
    owners, heights = np.full(len(links) + 1, -1), np.zeros(len(links) + 1, I64)
    roots, links = np.maximum(roots, -1), np.maximum(links, -1)
    owners[roots] = np.arange(len(roots))
    for level in levels:
        np.maximum.at(owners, links[level], owners[level, None])
    for level in reversed(levels):
        heights[level] = heights[links[level]].max(1) + 1
    order = np.concatenate([np.zeros(0, I64), *levels])
    order = order[owners[order] >= 0]
    return order[np.argsort(owners[order], kind="stable")], heights[roots]


class _LeafFields(NamedTuple):
    format: Leaves
    numbers: Array
    payloads: Array
    weights: Array


@np.errstate(all="ignore")
def _leaf_fields(votes: Votes, count: int, targets: int, reducer: Fn, dtype: DType) -> _LeafFields:
    """The smallest format that is fast, and grows no faster than the votes."""
    if (outside := votes.targets[(votes.targets < 0) | (votes.targets >= targets)]).size:
        raise CompileError(f"a leaf votes for target {outside[0]}, but there are {targets}")
    nothing, word = identity(reducer, dtype).value, word_dtype(dtype)
    counts = votes.weights != nothing
    cells, slots = np.unique((votes.leaves * targets + votes.targets)[counts], return_inverse=True)
    weights = np.full(len(cells), nothing, dtype)
    REDUCERS[reducer].at(weights, slots, votes.weights[counts].astype(dtype))
    leaves, chosen = np.divmod(cells, targets)
    numbers = np.bincount(leaves, minlength=count)
    if numbers.max() <= 1:
        numbers[leaves] = chosen
        payloads = np.full(count, nothing, dtype)
        payloads[leaves] = weights
        return _LeafFields(Leaves.SINGLE, numbers, payloads.view(word), np.zeros(1, dtype))
    if count * targets <= _DENSE_GROWTH * len(cells):
        table = np.full(count * targets, nothing, dtype)
        table[cells] = weights
        return _LeafFields(Leaves.DENSE, numbers, np.arange(count) * targets, table)
    pairs = np.stack([chosen.astype(dtype), weights], 1).ravel()
    return _LeafFields(Leaves.SPARSE, numbers, 2 * (np.cumsum(numbers) - numbers), pairs)


def _node_table(
    roots: Array, splits: _Splits, columns: Array, order: Array, leaves: _LeafFields
) -> tuple[Array, Array]:
    """The table, and the position of each root in it.

    Each link gets a copy of the fields of the node that it leads to, but not of the nodes below.
    """
    word, root_pairs = splits.bounds.dtype, (len(roots) + 1) // 2
    links = np.concatenate([np.resize(roots, 2 * root_pairs), splits.links[order].ravel()])
    places = np.arange(len(links)) // 2 * layout.PAIR + np.arange(len(links)) % 2
    children = np.zeros(len(splits.links), I64)
    children[order] = places[2 * root_pairs :: 2]
    table = np.zeros(len(links) // 2 * layout.PAIR, word)
    if max(table.size, leaves.weights.size) > np.iinfo(word).max:
        raise CompileError(f"{len(splits.links)} decisions are too many")
    at, split = places[links >= 0], links[links >= 0]
    table[at + layout.BOUND] = splits.bounds[split]
    table[at + layout.COLUMN] = columns[split]
    table[at + layout.CHILD] = children[split]
    table[at + layout.PAYLOAD] = splits.masks[split]
    at, leaf = places[links < 0], ~links[links < 0]
    table[at + layout.BOUND] = ~leaves.numbers[leaf].astype(word)
    table[at + layout.CHILD] = at
    table[at + layout.PAYLOAD] = leaves.payloads[leaf]
    return table, places[: len(roots)]
