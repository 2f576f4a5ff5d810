"""Matrix products."""

from __future__ import annotations

from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts, converts_directly
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.shaping import aligned, transpose

converts_directly({"MatMul": matmul})


@converts("Gemm")
def _gemm(node: Node) -> Tensor:
    a, b, addend = node.input(0), node.input(1), node.optional(2)
    if (a.rank, b.rank) != (2, 2):
        raise ShapeError(f"{a.type} and {b.type} must both be matrices")
    a = transpose(a, (1, 0)) if node.flag("transA") else a
    b = transpose(b, (1, 0)) if node.flag("transB") else b
    product = _scaled(matmul(a, b), node.number("alpha"))
    # As in BLAS, a beta of 0 leaves the addend unread, even where it is NaN.
    if addend is None or node.number("beta") == 0:
        return product
    return product + aligned(_scaled(addend, node.number("beta")), product.shape)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor
