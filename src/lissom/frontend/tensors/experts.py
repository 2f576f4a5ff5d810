"""Products in which each row chooses its matrices, as in a mixture of experts."""

from __future__ import annotations

import itertools

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import narrow, slice_at, take
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.reductions import total
from lissom.frontend.tensors.shaping import concat, conform, squeeze, unsqueeze, view
from lissom.frontend.tensors.sizes import checked_size, read_elements, size_scalar
from lissom.frontend.tensors.sorting import argsort
from lissom.frontend.tensors.tensor import Tensor

_MAX_UNROLLED_GROUPS = 512


def grouped_matmul(x: Tensor, weights: Tensor, choices: Tensor) -> Tensor:
    """`result[m, s]` is `x[m] @ weights[choices[m, s]]`."""
    if (x.rank, weights.rank, choices.rank) != (2, 3, 2):
        raise ShapeError(f"{choices.type} cannot choose among {weights.type} for {x.type}")
    choices = conform(choices, (x.shape[0], choices.shape[1]), "the choices")
    groups = weights.shape[0]
    if not isinstance(groups, int) or not 0 < groups <= _MAX_UNROLLED_GROUPS:
        return squeeze(matmul(unsqueeze(x, [1, 2]), take(weights, choices, 0)), [2])
    # Rows that chose alike are brought together, so that each matrix is packed and read once.
    tracer, count = x.tracer, choices.type.size
    flat = view(choices, [count]).astype(I64)
    is_earlier = flat < unsqueeze(iota(tracer, groups + 1), [1])
    edges = [checked_size(tracer, n) for n in read_elements(total(is_earlier.astype(I64), [1]))]
    is_valid = sym.equal(edges[0], 0) * sym.equal(edges[-1], count)
    tracer.require(is_valid, f"a group's index is out of range for {groups} groups")
    order = argsort(flat, 0)
    rows = take(x, order / size_scalar(tracer, sym.maximum(choices.shape[1], 1)), 0)
    products = [
        matmul(
            narrow(rows, 0, start, checked_size(tracer, tracer.name_size(end - start))),
            slice_at(weights, 0, group),
        )
        for group, (start, end) in enumerate(itertools.pairwise(edges))
    ]
    joined = view(concat(products, 0), (count, weights.shape[2]))
    return take(joined, view(argsort(order, 0), choices.shape), 0)
