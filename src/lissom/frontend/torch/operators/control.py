"""Operators with subgraphs, checks, and conversions from tensors to numbers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL
from lissom.compiler.sym import Dim
from lissom.errors import UnsupportedError
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.control import cond
from lissom.frontend.tensors.indexing import slice_at
from lissom.frontend.tensors.loops import loop
from lissom.frontend.tensors.shaping import common_size
from lissom.frontend.tensors.tracer import escape
from lissom.frontend.torch.call import Call, Operand, Subgraph
from lissom.frontend.torch.registry import converts, converts_directly
from lissom.frontend.torch.scalars import as_dim, as_tensor, item

_Outcome = tuple[Dim, Sequence[Tensor], Sequence[Tensor]]

converts_directly(
    {
        "operator::getitem": operator.getitem,
        "item _local_scalar_dense": item,
        "_assert_tensor_metadata": lambda *arguments: None,
        "higher_order::wrap_with_set_grad_enabled": lambda enabled, body, *inputs: body(*inputs),
    }
)


@converts("higher_order::wrap_with_autocast")
def _autocast(
    call: Call,
    device: str,
    dtype: object,
    enabled: bool,
    cached: object,
    body: Subgraph,
    *inputs: Any,
) -> Any:
    if enabled:
        raise UnsupportedError("autocast within a subgraph is not supported")
    return body(*inputs)


def _holds(call: Call, condition: Operand | Sequence[Operand]) -> Dim:
    [condition] = condition if isinstance(condition, Sequence) else [condition]
    return as_dim(item(condition.astype(BOOL)) if isinstance(condition, Tensor) else condition)


@converts("_assert_scalar _assert_async _assert_async.msg")
def _assert(call: Call, condition: Operand, message: str = "an assertion failed") -> None:
    call.tracer.require(_holds(call, condition), escape(message))


@converts("sym_constrain_range sym_constrain_range_for_size")
def _constrain(call: Call, size: Dim, low: int | None, high: int | None) -> None:
    if low is not None:
        call.tracer.require(sym.at_least(size, low), "{0} is less than {1}", size, low)
    if high is not None:
        call.tracer.require(sym.at_least(high, size), "{0} is more than {1}", size, high)


def _as_tensors(call: Call, values: Sequence[Operand]) -> list[Tensor]:
    return [as_tensor(call.tracer, value) for value in values]


def _as_given(tensors: Sequence[Tensor], given: Sequence[Operand]) -> list[Operand]:
    return [
        x if isinstance(old, Tensor) else item(x) for x, old in zip(tensors, given, strict=True)
    ]


@converts("higher_order::cond")
def _cond(
    call: Call, condition: Operand, then: Subgraph, otherwise: Subgraph, inputs: Sequence[Any]
) -> list[Operand | None]:
    given: list[Operand | None] = []

    def branch(body: Subgraph) -> list[Tensor]:
        given[:] = body(*inputs)
        return _as_tensors(call, [x for x in given if x is not None])

    test = as_tensor(call.tracer, _holds(call, condition), BOOL)
    joined = cond(test, lambda: branch(then), lambda: branch(otherwise))
    results = iter(_as_given(joined, [x for x in given if x is not None]))
    return [None if x is None else next(results) for x in given]


@converts("higher_order::while_loop")
def _while_loop(
    call: Call, test: Subgraph, step: Subgraph, first: Sequence[Operand], fixed: Sequence[Any]
) -> list[Operand]:
    def body(number: Dim, states: Sequence[Tensor]) -> _Outcome:
        following = step(*_as_given(states, first), *fixed)
        return _holds(call, test(*following, *fixed)), _as_tensors(call, following), []

    starts = _holds(call, test(*first, *fixed))
    return _as_given(loop(call.tracer, None, starts, _as_tensors(call, first), body)[0], first)


@converts("higher_order::scan")
def _scan(
    call: Call,
    step: Subgraph,
    first: Sequence[Tensor],
    sequences: Sequence[Tensor],
    fixed: Sequence[Any],
) -> list[Tensor]:
    count = common_size(sequences, [0] * len(sequences), "sequences have {0} and {1} steps")

    def body(number: Dim, states: Sequence[Tensor]) -> _Outcome:
        items = [slice_at(x, 0, number) for x in sequences]
        results = _as_tensors(call, step(*states, *items, *fixed))
        return 1, results[: len(states)], results[len(states) :]

    states, stacks = loop(call.tracer, count, 1, first, body)
    return [*states, *stacks]


@converts("higher_order::map_impl")
def _map(
    call: Call, step: Subgraph, sequences: Sequence[Tensor], fixed: Sequence[Any]
) -> list[Tensor]:
    return _scan(call, step, [], sequences, fixed)
