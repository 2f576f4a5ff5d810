"""Replaces each product, softmax and product with the primitive."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule, scalar_of
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.rewrite import Replay, map_bodies, replace, transform
from lissom.compiler.loop.narrow import is_16_bit_float
from lissom.compiler.loop.scalar import BOOL, F32, F64, U8, Fn
from lissom.compiler.loop.summation import MAX_TERMS
from lissom.compiler.ops import (
    Attention,
    Broadcast,
    Cast,
    Elementwise,
    MatMul,
    Reduce,
    Reshape,
    Slice,
    Transpose,
)
from lissom.compiler.ops.attention import AttentionInputs
from lissom.compiler.passes.attention.elements import Element
from lissom.compiler.passes.attention.scores import Scores, match_scores, modest_factor, stretches
from lissom.compiler.passes.attention.softmax import Softmax, SoftmaxMatcher
from lissom.compiler.passes.fold import constant_data
from lissom.compiler.sym import Dim, Shape

_MAX_PEELED = 12


@dataclass(frozen=True)
class _Match:
    mixing: Value
    """The product of weights and values."""
    is_transposed: bool
    """Whether the weights are its right operand, with a column for each query."""
    softmax: Softmax
    scores: Scores
    keys_first: bool
    """Whether the keys are the left operand of the scores' product."""
    nodes: frozenset[Node]

    @property
    def values(self) -> Value:
        return self.mixing.inputs[not self.is_transposed]


def recognize_attention(module: Module, clean_up: Sequence[Rule]) -> Module:
    """`clean_up` has the rules that merge the views which this pass adds."""

    def recognize(body: Block) -> Block:
        matches = dict(_matches(body))

        def visit(replay: Replay, node: Node) -> None:
            replay.builder.rules = (*clean_up, (Transpose, _transposed_result))
            if match := matches.get(node):
                origins = (name for x in body.walk() if x in match.nodes for name in x.origins)
                replay.builder.origins = tuple(dict.fromkeys(origins))
                replace(replay.new, node, [_emit(replay, match)])
            else:
                replay.emit(node)

        return transform(body, visit) if matches else body

    return map_bodies(module, recognize)


def _matches(body: Block) -> Iterator[tuple[Node, _Match]]:
    """Scores or weights that have other readers must be stored, so those are left as they are."""
    if not any(node.op == Elementwise(Fn.EXP) for node in body.walk()):
        return
    readers: dict[Value, list[Node | None]] = defaultdict(list)
    for block in body.walk_blocks():
        for value in block.results:
            readers[value].append(None)
        for node in block.nodes:
            for value in node.reads():
                readers[value].append(node)
    for block in body.walk_blocks():
        own = set(block.nodes)
        for node in block.nodes:
            if (match := _match(node)) and match.nodes <= own:
                inner = (x.output for x in match.nodes if x is not node)
                if all(reader in match.nodes for x in inner for reader in readers[x]):
                    yield node, match


def _match(node: Node) -> _Match | None:
    """The last node is the second product, or a division of that by the softmax's totals."""
    is_mixing = isinstance(node.op, MatMul)
    products = (
        [node.output] if is_mixing else node.inputs if isinstance(node.op, Elementwise) else []
    )
    for mixing in (x for x in products if x.op == MatMul() and x.dtype in (F32, F64)):
        for is_transposed in (False, True):
            if match := _match_product(node, mixing, is_transposed):
                return match
    return None


def _match_product(node: Node, mixing: Value, is_transposed: bool) -> _Match | None:
    def oriented(items: Shape) -> Shape:
        return (*items[:-2], items[-1], items[-2]) if is_transposed else items

    weights = mixing.inputs[is_transposed]
    renamings: tuple[Node, ...] = ()
    # The product may only have given the number of keys the name that the values use.
    source = weights.inputs[0] if isinstance(weights.op, Reshape) else weights
    is_renamed = source.rank == weights.rank and source is not weights
    if is_renamed and oriented(source.shape)[:-1] == oriented(weights.shape)[:-1]:
        weights, renamings = source, tuple(filter(None, [weights.node]))
    shape = oriented(weights.shape)
    if shape[:-2] != mixing.shape[:-2] or node.output.type != mixing.type or shape[-1] in (0, 1):
        return None
    index = tuple(0 if n == 1 else sym.index_symbol(f"?i{a}", n) for a, n in enumerate(shape))
    matcher, element = SoftmaxMatcher(index[-1], shape[-1]), Element.of(weights, oriented(index))
    if is_transposed:
        element = dataclasses.replace(
            element, views=(*element.views, Transpose.swapping_last(len(shape)))
        )
    softmax = None
    if mixing.node is node:
        softmax = matcher.weights(element)
    elif not is_transposed:
        result = Element(node.output, (*index[:-1], sym.index_symbol("?column", mixing.shape[-1])))
        softmax = matcher.normalized_afterwards(result, mixing, element)
    if softmax is None or not (scores := match_scores(softmax.scores, softmax.gate, shape, index)):
        return None
    if scores.product.value.dtype != mixing.dtype:
        return None
    keys_first = index[-1] in sym.symbols(scores.product.index[-2])
    nodes = frozenset((node, *renamings, *softmax.nodes, *scores.nodes))
    match = _Match(mixing, is_transposed, softmax, scores, keys_first, nodes)
    # Products with weights are faster packed, and only those sum a long depth accurately.
    keys = scores.product.value.inputs[not keys_first]
    is_deep = sym.bounds(scores.product.value.inputs[0].shape[-1])[0] > MAX_TERMS
    return None if is_deep or constant_data(keys) or constant_data(match.values) else match


def _emit(replay: Replay, match: _Match) -> Value:
    builder, new, scores, softmax = replay.builder, replay.new, match.scores, match.softmax
    product, batch = scores.product.value, match.mixing.shape[:-2]
    rank, values_length = len(batch) + 2, match.mixing.inputs[0].shape[-1]

    def arranged(x: Value, own_batch: Shape, count: Dim, is_swapped: bool) -> Value:
        x = builder.emit(Transpose.swapping_last(x.rank), x) if is_swapped else x
        # What is as long as the values has been checked to have that length, and needs no stretch.
        own = x.shape[-2] if count == length and x.shape[-2] == values_length else count
        x = builder.emit(Broadcast((*own_batch, own, x.shape[-1])), x)
        return builder.emit(Reshape((*batch, count, x.shape[-1])), x)

    left, right = (new[x] for x in product.inputs)
    full = [product.shape, *(view.shape for view in stretches(scores.product))][-1]
    queries, keys = (right, left) if match.keys_first else (left, right)
    rows, length = full[-2:][::-1] if match.keys_first else full[-2:]
    (queries, query_scale), (keys, key_scale) = (_unscaled(builder, x) for x in (queries, keys))
    queries = arranged(queries, full[:-2], rows, match.keys_first)
    keys = arranged(keys, full[:-2], length, not match.keys_first)
    values, present = _without_selection(
        arranged(new[match.values], batch, length, match.is_transposed)
    )

    def tensor(x: Element) -> Value:
        return x.emit(builder, new[x.value], rank)

    sink = keeps_any = None
    if softmax.sink is not None:
        sink = tensor(softmax.sink)
        sink = builder.emit(Slice((0,) * rank, (1,) * rank, (*sink.shape[:-1], 1)), sink)
    if softmax.gate is not None:
        keeps_any = _keeps_any(builder, tensor(softmax.gate.condition), softmax.gate.is_negated)
    keys, values = (_unwidened(builder, x) for x in (keys, values))
    inputs = AttentionInputs(
        queries, keys, values, sink, present, keeps_any, [*map(tensor, scores.terms)]
    )
    op = Attention(
        scores.scale * query_scale * key_scale,
        scores.steps,
        scores.score,
        scores.gate,
        softmax.empty_row,
        has_sink=sink is not None,
        has_present=present is not None,
    )
    result = builder.emit(op, *inputs.listed())
    return builder.emit(Transpose.swapping_last(rank), result) if match.is_transposed else result


def _keeps_any(builder: Builder, condition: Value, is_negated: bool) -> Value:
    keeps = builder.emit(Elementwise(Fn.NOT), condition) if is_negated else condition
    most = builder.emit(Reduce(Fn.MAX, (keeps.rank - 1,)), builder.emit(Cast(U8), keeps))
    return builder.emit(Cast(BOOL), most)


def _below_views(x: Value) -> tuple[Value, list[Value]]:
    """The source of `x`, and the views that lead from there to it."""
    views: list[Value] = []
    while isinstance(x.op, Broadcast | Reshape | Slice | Transpose) and len(views) < _MAX_PEELED:
        x, views = x.inputs[0], [x, *views]
    return x, views


def _viewed(builder: Builder, x: Value, views: Sequence[Value]) -> Value:
    for view in views:
        assert view.op is not None
        x = builder.emit(view.op, x)
    return x


def _unscaled(builder: Builder, x: Value) -> tuple[Value, float]:
    """`x` as a view times a constant, so that a cache is not copied to scale it."""
    source, views = _below_views(x)
    found = modest_factor(source.op, [scalar_of(y) for y in source.inputs])
    if found is None or source.inputs[found[0]].type != source.type:
        return x, 1.0
    return _viewed(builder, source.inputs[found[0]], views), found[1]


def _unwidened(builder: Builder, x: Value) -> Value:
    """A cache of 16-bit floats is widened as it is read."""
    source, views = _below_views(x)
    is_widened = isinstance(source.op, Cast) and is_16_bit_float(source.inputs[0].dtype)
    return _viewed(builder, source.inputs[0], views) if is_widened else x


def _without_selection(values: Value) -> tuple[Value, Value | None]:
    """Matches `where(present, values, 0)`, which keeps the unused rows of a cache out."""
    if values.op == Elementwise(Fn.SELECT):
        present, kept, zero = values.inputs
        if present.shape[-1] == 1 and kept.type == values.type and scalar_of(zero) == 0:
            return kept, present
    return values, None


def _transposed_result(builder: Builder, op: Transpose, x: Value) -> Value | None:
    """The kernel writes its heads where the next one reads them."""
    if not isinstance(x.op, Attention) or x.op.axes or op.axes[-1] != x.rank - 1:
        return None
    builder.origins = x.node.origins if x.node else ()
    return builder.emit(dataclasses.replace(x.op, axes=op.axes), *x.inputs)
