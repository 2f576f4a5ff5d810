"""Matrix products and determinants."""

from __future__ import annotations

from lissom.compiler.loop.scalar import F64
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts, converts_directly
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.einsum import einsum
from lissom.frontend.tensors.experts import grouped_matmul
from lissom.frontend.tensors.indexing import take
from lissom.frontend.tensors.linear import determinant, matmul
from lissom.frontend.tensors.shaping import aligned, conform, move_axis

converts_directly({"MatMul": matmul, "Det": determinant})


@converts("Einsum")
def _einsum(node: Node) -> Tensor:
    return einsum(node.attributes["equation"].s.decode(errors="replace"), node.inputs)


@converts("Gemm")
def _gemm(node: Node) -> Tensor:
    a, b, addend = node.input(0), node.input(1), node.optional(2)
    for matrix in (a, b) if node.version < 29 else (b,):
        if matrix.rank != 2:
            raise ShapeError(f"{matrix.type} is not a matrix")
    a = move_axis(a, -1, -2) if node.integer("transA") and a.rank > 1 else a
    b = move_axis(b, -1, -2) if node.integer("transB") else b
    alpha, beta = node.number("alpha"), node.number("beta")
    # Integers with a fractional alpha or beta are computed in float64, and then truncated.
    dtype = a.dtype if a.dtype.kind == "f" or alpha % 1 == beta % 1 == 0 else F64
    result = _scaled(matmul(a, b).astype(dtype), alpha)
    # With a beta of 0 the addend does not contribute, even where it is NaN.
    if addend is not None and beta != 0:
        result = result + aligned(_scaled(addend.astype(dtype), beta), result.shape)
    return result.astype(a.dtype)


@converts("GroupedMatMul")
def _grouped_matmul(node: Node) -> Tensor:
    weights, choices, bias = node.input(1), node.input(2), node.optional(3)
    weights = move_axis(weights, -1, -2) if node.integer("transB") else weights
    products = grouped_matmul(node.input(), weights, choices)
    if bias is None:
        return products
    return products + take(conform(bias, weights.shape[::2], "the bias"), choices, 0)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor
