"""The losses of classifiers, whose classes run along axis 1."""

from __future__ import annotations

from typing import Literal, TypeAlias

from lissom.compiler.loop.scalar import I64
from lissom.frontend.tensors.arithmetic import equal, where
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import take, take_along_axis
from lissom.frontend.tensors.reductions import total
from lissom.frontend.tensors.shaping import conform, squeeze, unsqueeze, view
from lissom.frontend.tensors.tensor import Tensor

Reduction: TypeAlias = Literal["none", "sum", "mean"]


def negative_log_likelihood(
    logarithms: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    ignored: int | None,
    reduction: Reduction,
) -> Tensor:
    """The mean divides by the sum of the weights of the labels that are not `ignored`."""
    classes = logarithms.shape[logarithms.axis(1)]
    shape = (logarithms.shape[0], *logarithms.shape[2:])
    labels = conform(labels, shape, "the labels").astype(I64)

    def counted(x: Tensor) -> Tensor:
        return x if ignored is None else where(equal(labels, ignored), 0, x)

    chosen = counted(labels)
    losses = -squeeze(take_along_axis(logarithms, unsqueeze(chosen, [1]), 1), [1])
    shares = full(shape, logarithms.scalar(1))
    if weights is not None:
        shares = take(conform(weights, [classes], "the weights"), chosen, 0)
        losses = losses * shares
    if reduction == "none":
        return counted(losses)
    loss, count = (view(total(counted(x), range(len(shape))), ()) for x in (losses, shares))
    return loss if reduction == "sum" else loss / count
