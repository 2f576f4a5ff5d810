"""Layers that carry a state of fixed size from token to token, in place of a growing cache."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.graph.types import concrete
from lissom.compiler.ops import Window
from lissom.compiler.sym import Dim, Shape
from lissom.errors import CompileError
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.arithmetic import exp
from lissom.frontend.tensors.attention import group_size, repeat_heads
from lissom.frontend.tensors.control import scan
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.reductions import total
from lissom.frontend.tensors.shaping import aligned, concat, conform, move_axis, unsqueeze, view
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.windows import conv, filter_taps

_MAX_UNROLLED_TAPS = 8


def linear_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    state: Tensor | None,
    *,
    decay: Tensor | None = None,
    rate: Tensor | None = None,
    keeps_history: bool = False,
) -> list[Tensor]:
    """Over `[batch, heads, length, features]`, with a matrix of state for each head of values.

    The state shrinks by `exp(decay)`, which broadcasts to the keys. With a `rate`, a token moves
    what the state holds for its key that far toward its value. Without one, it adds its value.
    Gives the result, the last state and, if it `keeps_history`, the state after each token.
    """
    tracer, (batch, heads, length, width) = values.tracer, values.shape
    depth = queries.shape[3]
    keys = conform(repeat_heads(keys, heads), (batch, heads, length, depth), "the key")
    if sym.at_least(queries.shape[1], heads) != 1:
        queries = repeat_heads(queries, heads)
    queries = conform(queries, (batch, queries.shape[1], length, depth), "the query")
    group = group_size(tracer, queries.shape[1], heads)
    queries = view(queries, (batch, heads, group, length, depth))
    shape = (batch, heads, depth, width)
    state = full(shape, values.scalar(0)) if state is None else conform(state, shape, "the state")
    factor = None if decay is None else exp(_per_token(decay, keys.shape, "the decay"))
    rate = None if rate is None else _per_token(rate, (batch, heads, length, 1), "the rate")

    def body(step: Dim, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        def row(x: Tensor) -> Tensor:
            return narrow(x, -2, step, 1)

        def column(x: Tensor) -> Tensor:
            return view(row(x), (*x.shape[:-2], x.shape[-1], 1))

        # Sums down the columns read the state in place, where a matmul would pack it every step.
        [old], key, update = states, column(keys), row(values)
        if rate is not None:
            probe = key if factor is None else key * column(factor)
            update = (update - total(probe * old, [2])) * row(rate)
        new = (old if factor is None else old * column(factor)) + key * update
        output = total(column(queries) * unsqueeze(new, [2]), [3])
        return [new], [output, new] if keeps_history else [output]

    [last], [outputs, *history] = scan(tracer, length, [state], body)
    result = move_axis(view(outputs, (length, batch, heads * group, width)), 0, 2)
    return [result, last, *(move_axis(x, 0, 1) for x in history)]


def _per_token(x: Tensor, shape: Shape, name: str) -> Tensor:
    """`x` may have 1 on the axes of heads and of features."""
    return aligned(conform(x, (shape[0], x.shape[1], shape[2], x.shape[3]), name), shape)


def causal_conv(
    x: Tensor, weights: Tensor, past: Tensor | None, dilation: int = 1
) -> tuple[Tensor, Tensor]:
    """A depthwise convolution of `[batch, length, channels]`, and the past for the next call."""
    if x.rank != 3 or weights.rank != 3:
        raise ShapeError(f"{x.type} and the weights {weights.type} must have 3 axes each")
    (batch, length, channels), [taps] = x.shape, filter_taps(weights)
    if taps < 1 or dilation < 1 or taps * dilation > sym.MAX_SIZE:
        raise CompileError(f"a filter cannot have {taps} taps at a distance of {dilation}")
    weights, reach = conform(weights, (channels, 1, taps), "the weights"), (taps - 1) * dilation
    shape = (batch, reach, channels)
    past = full(shape, x.scalar(0)) if past is None else conform(past, shape, "the past")
    joined = concat([past, x], 1)
    if taps <= _MAX_UNROLLED_TAPS:
        columns = move_axis(weights, 0, 2)
        terms = [
            narrow(joined, 1, tap * dilation, length) * narrow(columns, 1, tap, 1)
            for tap in range(taps)
        ]
        result = functools.reduce(operator.add, terms)
    else:
        # The padding lets one window fit even if there is no new token.
        window = Window((taps,), (1,), (dilation,), (0,), (1,))
        sums = conv(move_axis(joined, 2, 1), weights, None, window, concrete(weights.shape)[0])
        result = narrow(move_axis(sums, 1, 2), 1, 0, length)
    return result, narrow(joined, 1, length, reach)
