"""Operators that give new numbers each time they run, though not those of PyTorch's generator."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, F64, I64, Fn
from lissom.compiler.sym import Dim, Shape
from lissom.errors import UnsupportedError
from lissom.frontend.tensors import Tensor, random
from lissom.frontend.tensors.arithmetic import log, minimum
from lissom.frontend.tensors.reductions import reduce, total
from lissom.frontend.tensors.shaping import broadcast_to, view
from lissom.frontend.tensors.sizes import checked_size, require_true
from lissom.frontend.tensors.sorting import argsort, positions_of_first
from lissom.frontend.torch.call import Call, Operand
from lissom.frontend.torch.registry import converts
from lissom.frontend.torch.scalars import Scalar


def _checked(call: Call, sizes: Sequence[Dim]) -> Shape:
    return tuple(checked_size(call.tracer, size) for size in sizes)


@converts("rand")
def _rand(call: Call, sizes: Sequence[Dim]) -> Tensor:
    return random.uniform(call.tracer, _checked(call, sizes), call.dtype)


@converts("randn")
def _randn(call: Call, sizes: Sequence[Dim]) -> Tensor:
    return random.normal(call.tracer, _checked(call, sizes), call.dtype)


@converts("randint.low")
def _randint(call: Call, low: Dim, high: Dim, sizes: Sequence[Dim]) -> Tensor:
    call.tracer.require(sym.at_least(high, low + 1), "no integer lies in [{0}, {1})", low, high)
    count, unit = (
        call.tensor(high - low, I64),
        random.uniform(call.tracer, _checked(call, sizes), F64),
    )
    return minimum((unit * count.astype(F64)).astype(I64), count - 1) + call.tensor(low, I64)


converts("rand_like")(lambda call, x: _rand(call, x.shape))
converts("randn_like")(lambda call, x: _randn(call, x.shape))
converts("randint")(lambda call, high, sizes: _randint(call, 0, high, sizes))
converts("randint_like")(lambda call, x, high: _randint(call, 0, high, x.shape))
converts("randint_like.low_dtype")(lambda call, x, low, high: _randint(call, low, high, x.shape))


@converts("randperm")
def _permutation(call: Call, count: Dim) -> Tensor:
    return argsort(random.uniform(call.tracer, _checked(call, [count]), F64), 0)


@converts("uniform")
def _uniform(call: Call, x: Tensor, low: Scalar, high: Scalar) -> Tensor:
    start = call.operand(low)
    return start + call.operand(_rand(call, x.shape)) * (call.operand(high) - start)


@converts("normal_functional")
def _normal_like(call: Call, x: Tensor, mean: Operand, deviation: Operand) -> Tensor:
    return call.operand(mean) + call.operand(_randn(call, x.shape)) * call.operand(deviation)


@converts("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def _normal(call: Call, mean: Operand, deviation: Operand) -> Tensor:
    return _normal_like(call, call.operand(mean) + call.operand(deviation), mean, deviation)


@converts("exponential")
def _exponential(call: Call, x: Tensor, rate: Scalar) -> Tensor:
    return -log(1 - random.uniform(call.tracer, x.shape, F64)) / call.tensor(rate, F64)


@converts("bernoulli bernoulli.p bernoulli.Tensor")
def _bernoulli(call: Call, x: Tensor, probability: Operand | None = None) -> Tensor:
    chances = x if probability is None else call.tensor(probability, F64)
    return random.bernoulli(broadcast_to(chances, x.shape))


@converts("multinomial")
def _multinomial(call: Call, weights: Tensor, count: Dim, replacement: bool) -> Tensor:
    rows = view(weights, (sym.product(weights.shape[:-1]), weights.shape[-1])).astype(F64)
    is_valid = reduce(Fn.MIN, (rows >= 0) & (rows < math.inf) & (total(rows, [1]) > 0), [0, 1])
    require_true(is_valid, "the weights must be finite, not negative, and not all 0")
    if replacement:
        chosen = random.multinomial(rows, checked_size(call.tracer, count))
    else:
        # Each class draws an exponential time at its own rate, and the earliest are chosen.
        chosen = positions_of_first(_exponential(call, rows, 1) / rows, count, 1, descending=False)
    return view(chosen, (*weights.shape[:-1], chosen.shape[1]))


def require_no_dropout(rate: float, training: bool = True) -> None:
    if training and rate != 0:
        raise UnsupportedError(
            "this dropout is not supported in training mode, so call eval() first"
        )


@converts("native_dropout")
def _dropout(call: Call, x: Tensor, rate: float, training: bool | None) -> Sequence[Tensor]:
    if training is False or rate == 0:
        return x, call.full(x.shape, True, BOOL)
    if rate == 1:
        return call.operand(x) * 0, call.full(x.shape, False, BOOL)
    return random.dropout(call.operand(x), call.operand(rate))


converts("dropout")(lambda call, *arguments: _dropout(call, *arguments)[0])


@converts("feature_dropout alpha_dropout feature_alpha_dropout")
def _other_dropout(call: Call, x: Tensor, rate: float, training: bool) -> Tensor:
    require_no_dropout(rate, training)
    return x
