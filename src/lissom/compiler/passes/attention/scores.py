"""Finds the product of queries and keys below a softmax, and the formula between the two."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.graph.ir import Node
from lissom.compiler.loop.narrow import NARROW
from lissom.compiler.loop.scalar import COMPARISONS, Fn
from lissom.compiler.ops import Broadcast, Cast, Elementwise, MatMul
from lissom.compiler.ops.attention import ScoreStep
from lissom.compiler.passes.attention.elements import Element
from lissom.compiler.passes.attention.softmax import Gate
from lissom.compiler.sym import Shape, Symbol

_MAX_DEPTH = 24
_MAX_STEPS = 64
_CHEAP = COMPARISONS | {
    *(Fn.ADD, Fn.SUB, Fn.MUL, Fn.NEG, Fn.ABS, Fn.MIN, Fn.MAX),
    *(Fn.AND, Fn.OR, Fn.XOR, Fn.NOT, Fn.SELECT),
}
"""A mask made of these is computed again for each head, and so is never stored."""
_MODEST_SCALES = (2.0**-20, 2.0**20)
"""Moving such a factor from one operand to another changes only the rounding."""


@dataclass(frozen=True)
class Scores:
    product: Element
    scale: float
    steps: tuple[ScoreStep, ...]
    score: int
    gate: int | None
    terms: tuple[Element, ...]
    nodes: tuple[Node, ...]
    """Those that depend on the product."""


def match_scores(x: Element, gate: Gate | None, shape: Shape, index: Shape) -> Scores | None:
    """`x` is the element at `index` of scores that have that `shape`."""

    @functools.cache
    def find(y: Element, depth: int) -> Element | None:
        if _is_product(_unscaled(y)[0], shape, index):
            return y
        inputs = y.inputs() if depth and _is_step(y) else []
        return next(filter(None, (find(z, depth - 1) for z in inputs)), None)

    if (scaled := find(x, _MAX_DEPTH)) is None:
        return None
    product, scale, nodes = _unscaled(scaled)
    formula = _Formula(scaled, sym.symbols(*index[-2:]))
    formula.add(x, _MAX_DEPTH)
    if gate is not None:
        if formula.depends_on_product(gate.condition, _MAX_DEPTH):
            return None
        formula.add(gate.condition, _MAX_DEPTH)
    numbers, steps = formula.numbers(), formula.steps()
    keeps = None if gate is None else numbers[gate.condition]
    if gate is not None and gate.is_negated:
        keeps, steps = len(numbers), (*steps, ScoreStep(Fn.NOT, (numbers[gate.condition],)))
    terms = tuple(formula.terms)
    return Scores(product, scale, steps, numbers[x], keeps, terms, (*nodes, *formula.nodes))


def modest_factor(op: object, numbers: list[float | None]) -> tuple[int, float] | None:
    """If `op` scales one of its inputs by a modest constant: that input's position, and that."""
    if op == Elementwise(Fn.MUL):
        options = [(0, numbers[1]), (1, numbers[0])]
    else:
        options = [(0, 1 / numbers[1])] if op == Elementwise(Fn.DIV) and numbers[1] else []
    low, high = _MODEST_SCALES
    return next(((n, x) for n, x in options if x is not None and low <= abs(x) <= high), None)


def _unscaled(x: Element) -> tuple[Element, float, tuple[Node, ...]]:
    """`x` as another element times a constant, and the nodes from that one on."""
    inputs = x.inputs() if isinstance(x.value.op, Elementwise) else []
    if (found := modest_factor(x.value.op, [y.number for y in inputs])) is None:
        return x, 1.0, x.nodes
    inner = inputs[found[0]]
    return inner, found[1], x.nodes + inner.nodes


def stretches(x: Element) -> list[Broadcast]:
    """The broadcasts that come first, as when a mask's sizes have other names than the scores'."""
    leading = itertools.takewhile(lambda view: isinstance(view, Broadcast), x.views)
    return [view for view in leading if isinstance(view, Broadcast)]


def _is_product(x: Element, shape: Shape, index: Shape) -> bool:
    """Whether the scores are this product's matrices or their transposes, in the same order."""
    if not isinstance(x.value.op, MatMul) or x.value.op.exact:
        return False
    shapes = [x.value.shape, *(view.shape for view in stretches(x))]
    own, full = shapes[0], shapes[-1]
    if sym.product(full[:-2]) != sym.product(shape[:-2]):
        return False
    batch = sym.reshape_index(index[:-2], shape[:-2], full[:-2])
    for order in (1, -1):
        at = (*batch, *index[-2:][::order])
        for source, stretched in reversed(list(itertools.pairwise(shapes))):
            at = Broadcast(stretched).source(at, source)
        at = tuple(0 if n == 1 else i for i, n in zip(at, own, strict=True))
        is_same = sym.flatten(at[:-2], own[:-2]) == sym.flatten(x.index[:-2], own[:-2])
        if is_same and (full[-2:], x.index[-2:]) == (shape[-2:][::order], at[-2:]):
            return True
    return False


def _is_step(x: Element) -> bool:
    op, values = x.value.op, (x.value, *x.value.inputs)
    return (
        isinstance(op, Elementwise | Cast)
        and not op.may_fail(*(y.tensor for y in values[1:]))
        and not any(y.dtype in NARROW for y in values)
    )


class _Formula:
    def __init__(self, product: Element, positions: frozenset[Symbol]) -> None:
        self._product, self._positions = product, positions
        self._steps: dict[Element, list[Element]] = {}
        self.terms: dict[Element, None] = {}
        self.nodes: list[Node] = []
        self.depends_on_product: Callable[[Element, int], bool] = functools.cache(self._depends)

    def _depends(self, x: Element, depth: int) -> bool:
        inputs = x.inputs() if depth and x != self._product and _is_step(x) else []
        return x == self._product or any(self.depends_on_product(y, depth - 1) for y in inputs)

    def add(self, x: Element, depth: int) -> None:
        if depends := self.depends_on_product(x, depth):
            self.nodes += x.nodes
        if x == self._product or x in self._steps or x in self.terms:
            return
        if depends or (depth and len(self._steps) < _MAX_STEPS and self._is_worth_inlining(x)):
            for y in (inputs := x.inputs()):
                self.add(y, depth - 1)
            self._steps[x] = inputs
        else:
            self.terms[x] = None

    def _is_worth_inlining(self, x: Element) -> bool:
        """A part of a mask that has an element for each query and key is, if it is cheap."""
        op = x.value.op
        is_cheap = _is_step(x) and (not isinstance(op, Elementwise) or op.fn in _CHEAP)
        return is_cheap and len(self._positions & sym.symbols(*x.index)) == 2

    def numbers(self) -> dict[Element, int]:
        return {x: n for n, x in enumerate((self._product, *self.terms, *self._steps))}

    def steps(self) -> tuple[ScoreStep, ...]:
        numbers, steps = self.numbers(), []
        for x, inputs in self._steps.items():
            op, arguments = x.value.op, tuple(numbers[y] for y in inputs)
            if isinstance(op, Elementwise):
                steps.append(ScoreStep(op.fn, arguments))
            else:
                steps.append(ScoreStep(Fn.CAST, arguments, x.value.dtype))
        return tuple(steps)
