"""Matrix products, distances and determinants."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.ops import Determinant, MatMul
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.arithmetic import maximum
from lissom.frontend.tensors.broadcasting import broadcast_shapes
from lissom.frontend.tensors.reductions import mean, total
from lissom.frontend.tensors.shaping import aligned, squeeze, transpose, unsqueeze, view
from lissom.frontend.tensors.sparse import SparseRows
from lissom.frontend.tensors.tensor import Tensor


def matmul(a: Tensor, b: Tensor, *, exact: bool = False) -> Tensor:
    """As in NumPy: leading axes broadcast, and a vector is a row or a column as needed."""
    if a.rank == 0 or b.rank == 0:
        raise ShapeError(f"{a.type} and {b.type} have no matrix product, as one is a scalar")
    if isinstance(a, SparseRows) and (product := a.product(b)) is not None:
        return product
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, [1]), exact=exact), [-1])
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, [0]), b, exact=exact), [-2])
    message = "a matrix with {0} columns cannot be multiplied by one with {1} rows"
    depth = a.tracer.require_equal(a.shape[-1], b.shape[-2], message)
    a, b = view(a, (*a.shape[:-1], depth)), view(b, (*b.shape[:-2], depth, b.shape[-1]))
    batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    a, b = (aligned(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return a.apply(MatMul(exact), b)


def squared_distances(a: Tensor, b: Tensor, *, expands: bool) -> Tensor:
    """From each row of the matrix `a` to each row of `b`.

    If it `expands` the square, it is a fast matrix product, whose rounding error grows with the
    rows' squared distances from the mean of `b`.
    """
    if (a.rank, b.rank) != (2, 2):
        raise ShapeError(f"{a.type} and {b.type} must be matrices")
    message = "points with {0} coordinates have no distance to points with {1}"
    depth = a.tracer.require_equal(a.shape[1], b.shape[1], message)
    a, b = view(a, (a.shape[0], depth)), view(b, (b.shape[0], depth))
    if not expands:
        differences = unsqueeze(a, [2]) - transpose(b, (1, 0))
        return squeeze(total(differences * differences, [1]), [1])
    center = mean(b, [0])
    a, b = a - center, transpose(b - center, (1, 0))
    return maximum(matmul(a, b * -2, exact=True) + total(a * a, [1]) + total(b * b, [0]), 0)


def determinant(x: Tensor) -> Tensor:
    """Of the matrices in the last two axes."""
    if x.rank < 2:
        raise ShapeError(f"{x.type} holds no matrices")
    message = "a matrix of {0} rows and {1} columns has no determinant"
    batch, size = x.shape[:-2], x.tracer.require_equal(x.shape[-2], x.shape[-1], message)
    return view(view(x, (sym.product(batch), size, size)).apply(Determinant()), batch)
