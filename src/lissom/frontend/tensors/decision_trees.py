"""Decision trees. All samples go down all trees together, one level in each step of a loop."""

from __future__ import annotations

import graphlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I32, DType, Fn, identity
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.tensors.arithmetic import equal, where
from lissom.frontend.tensors.control import scan
from lissom.frontend.tensors.indexing import take, take_along_axis
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.shaping import broadcast_to, squeeze
from lissom.frontend.tensors.tensor import Tensor, constant


class Decision(NamedTuple):
    feature: int
    threshold: float
    children: tuple[Hashable, ...]
    """For a feature that is less, equal, greater and NaN. A child that is no decision is a leaf."""


class LeafWeight(NamedTuple):
    leaf: Hashable
    target: int
    weight: float


class Forest:
    def __init__(self, roots: Sequence[Hashable], decisions: Mapping[Hashable, Decision]) -> None:
        if not roots:
            raise CompileError("there are no trees")
        self._roots, self._decisions = roots, decisions
        graph = dict.fromkeys(roots, ()) | {name: f.children for name, f in decisions.items()}
        heights: dict[Hashable, int] = {}
        try:
            for name in graphlib.TopologicalSorter(graph).static_order():
                heights[name] = max(
                    (heights[child] + 1 for child in graph.get(name, ())), default=0
                )
        except graphlib.CycleError:
            raise CompileError("a tree has a cycle") from None
        self._depth = max(heights[root] for root in roots)
        self._numbers = {name: number for number, name in enumerate(heights)}

    def scores(
        self, x: Tensor, votes: Iterable[LeafWeight], targets: int, reducer: Fn, dtype: DType
    ) -> Tensor:
        """`[samples, targets]`: the votes of the leaves that the rows of `x` reach, or else 0."""
        nothing = identity(reducer, dtype).value
        table = np.full((len(self._numbers), targets), nothing, dtype)
        combine = {Fn.ADD: np.add, Fn.MIN: np.minimum, Fn.MAX: np.maximum}[reducer]
        for leaf, target, weight in votes:
            if not 0 <= target < targets:
                raise CompileError(f"a leaf votes for target {target}, but there are {targets}")
            if leaf in self._numbers:
                at = self._numbers[leaf], target
                table[at] = combine(table[at], weight)
        reached = take(constant(x.tracer, table), self._leaves(x), 0)
        result = squeeze(reduce(reducer, reached, [1]), [1])
        return result if reducer is Fn.ADD else where(equal(result, nothing), 0, result)

    def _leaves(self, x: Tensor) -> Tensor:
        """`[samples, trees]`. A leaf is its own child, so shallow trees wait for deep ones."""
        tracer, numbers = x.tracer, self._numbers
        decisions = [self._decisions.get(name) or Decision(0, 0, (name,) * 4) for name in numbers]
        for feature in {
            extreme(decision.feature for decision in decisions) for extreme in (min, max)
        }:
            exists = sym.at_least(x.shape[1] - 1, feature) * (0 <= feature < 2**31)
            tracer.require(exists, "a sample of size {0} has no feature {1}", x.shape[1], feature)
        features = constant(tracer, [decision.feature for decision in decisions], I32)
        thresholds = constant(tracer, [decision.threshold for decision in decisions], x.dtype)
        children = constant(
            tracer, [numbers[c] for decision in decisions for c in decision.children], I32
        )

        def descend(_level: Dim, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            [at] = states
            value, limit = take_along_axis(x, take(features, at, 0), 1), take(thresholds, at, 0)
            rest = where(equal(value, limit), 1, where(value > limit, 2, at.scalar(3)))
            return [take(children, at * 4 + where(value < limit, 0, rest), 0)], []

        roots = constant(tracer, [numbers[root] for root in self._roots], I32)
        start = broadcast_to(roots, (x.shape[0], len(self._roots)))
        return scan(tracer, self._depth, [start], descend)[0][0]
