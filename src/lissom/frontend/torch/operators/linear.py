"""Matrix products, distances and bags of embeddings."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler.loop.scalar import BOOL, I64, Fn
from lissom.errors import UnsupportedError
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.arithmetic import equal, maximum, minimum, where
from lissom.frontend.tensors.creation import positions
from lissom.frontend.tensors.cumulative import running_sum
from lissom.frontend.tensors.einsum import einsum
from lissom.frontend.tensors.experts import grouped_matmul
from lissom.frontend.tensors.indexing import narrow, take
from lissom.frontend.tensors.linear import determinant, matmul
from lissom.frontend.tensors.reductions import norm, total
from lissom.frontend.tensors.scattering import put
from lissom.frontend.tensors.selection import nonzero
from lissom.frontend.tensors.shaping import (
    aligned,
    move_axis,
    squeeze,
    unsqueeze,
)
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.operators.arithmetic import scaled
from lissom.frontend.torch.operators.indexing import from_front, select
from lissom.frontend.torch.registry import converts, converts_promoted
from lissom.frontend.torch.scalars import Scalar

_SUM, _MEAN, _MAX = range(3)


def linear(x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    product = matmul(x, move_axis(weights, 0, -1))
    return product if bias is None else product + bias


converts_promoted({"mm bmm matmul mv dot": matmul, "linear": linear, "linalg_det det": determinant})


@converts("addmm baddbmm addmv")
def _add_product(
    call: Call, addend: Tensor, a: Tensor, b: Tensor, beta: Scalar, alpha: Scalar
) -> Tensor:
    product = scaled(matmul(call.operand(a), call.operand(b)), call.operand(alpha))
    if beta == 0:  # The addend does not contribute, even where it is NaN.
        return product
    return product + aligned(scaled(call.operand(addend), call.operand(beta)), product.shape)


@converts("bilinear")
def _bilinear(call: Call, a: Tensor, b: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    product = einsum("...i,oij,...j->...o", [*map(call.operand, (a, weights, b))])
    return product if bias is None else product + call.operand(bias)


@converts("_grouped_mm transformers::grouped_mm_fallback")
def _grouped_product(
    call: Call,
    x: Tensor,
    weights: Tensor,
    ends: Tensor | None,
    bias: Tensor | None = None,
    dtype: object = None,
) -> Tensor:
    """Runs of rows, which stop at the `ends`, each take their own matrix. Later rows give 0."""
    if (x.rank, weights.rank) != (2, 3) or ends is None or bias is not None:
        raise UnsupportedError("any form but runs of rows with a matrix each is not supported")
    groups = total((positions(x, 0) >= ends.astype(I64)).astype(I64), [1])
    last = call.tensor(weights.shape[0] - 1, I64)
    product = grouped_matmul(call.operand(x), call.operand(weights), minimum(groups, last))
    return where(groups <= last, squeeze(product, [1]), 0)


@converts("einsum")
def _einsum(call: Call, equation: str, operands: Sequence[Tensor], path: object) -> Tensor:
    return einsum(equation, [*map(call.operand, operands)])


@converts("_cdist_forward cdist")
def _distances(call: Call, a: Tensor, b: Tensor, order: float, method: int | None) -> Tensor:
    differences = unsqueeze(call.operand(a), [-2]) - unsqueeze(call.operand(b), [-3])
    return squeeze(norm(order, differences, [-1]), [-1])


@converts("_pdist_forward pdist")
def _pair_distances(call: Call, x: Tensor, order: float) -> Tensor:
    x, grid = call.operand(x), call.full((x.shape[0], x.shape[0]), 0)
    pairs = nonzero(positions(grid, 0) < positions(grid, 1))
    first, second = (take(x, select(pairs, 0, side), 0) for side in (0, 1))
    return squeeze(norm(order, first - second, [1]), [1])


@converts("_embedding_bag _embedding_bag_forward_only embedding_bag embedding_bag.padding_idx")
def _embedding_bag(
    call: Call,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scale_gradient: bool,
    mode: int,
    sparse_gradient: bool,
    factors: Tensor | None,
    has_last_offset: bool,
    padding: int | None = None,
) -> list[Tensor | None]:
    if any(map(call.wants, (1, 2, 3))):
        raise UnsupportedError("its later results, which serve training, are not supported")
    count, bags = ids.shape[0], offsets.shape[0] - int(has_last_offset)
    starts = put(
        call.full([count + 1], 0, I64), offsets, call.full(offsets.shape, 1, I64), 0, Fn.ADD
    )
    owners = running_sum(narrow(starts, 0, 0, count), 0) - 1
    if padding is not None and padding >= 0:
        # What belongs to no bag goes to one more, which is then left out.
        owners = where(equal(ids, padding), call.tensor(bags, I64), owners)
    rows = call.operand(take(table, from_front(ids, table.shape[0]), 0))
    if factors is not None:
        rows = rows * unsqueeze(call.operand(factors), [1])
    start = call.full((bags + 1, table.shape[1]), float("-inf") if mode == _MAX else 0, rows.dtype)
    result = put(start, owners, rows, 0, Fn.MAX if mode == _MAX else Fn.ADD)
    sizes = put(call.full((bags + 1, 1), 0, I64), owners, call.full((count, 1), 1, I64), 0, Fn.ADD)
    if mode == _MEAN:
        result = result / maximum(sizes, 1).astype(result.dtype)
    elif mode == _MAX:
        result = where(sizes.astype(BOOL), result, 0)
    return [narrow(result, 0, 0, bags), None, None, None]
