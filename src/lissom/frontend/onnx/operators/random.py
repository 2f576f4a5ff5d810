"""Operators that give new numbers each time they run."""

from __future__ import annotations

import numpy as np

from lissom.compiler.loop.scalar import BOOL, F32, F64, DType
from lissom.compiler.sym import Shape
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor, random
from lissom.frontend.tensors.control import cond
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.tensors.tensor import constant

_FLOATS = ("float16", "bfloat16", "float32", "float64")


@converts("RandomNormal")
@converts("RandomNormalLike")
def _normal(node: Node) -> Tensor:
    shape, dtype = _float_result(node)
    unit = random.normal(node.tracer, shape, F64 if dtype == F64 else F32, _seed(node))
    return (unit * node.number("scale") + node.number("mean")).astype(dtype)


@converts("RandomUniform")
@converts("RandomUniformLike", narrow=True)
def _uniform(node: Node) -> Tensor:
    shape, dtype = _float_result(node)
    unit = random.uniform(node.tracer, shape, dtype, _seed(node))
    low, high = node.number("low"), node.number("high")
    # Halves, because the width of the widest ranges overflows.
    half = unit.astype(F64 if dtype == F64 else F32) * ((high - low) / 2)
    return (half + low + half).astype(dtype)


@converts("Bernoulli")
def _bernoulli(node: Node) -> Tensor:
    return random.bernoulli(node.input(), _seed(node)).astype(
        node.dtype("dtype", node.input().dtype)
    )


@converts("Multinomial")
def _multinomial(node: Node) -> Tensor:
    if (dtype := node.dtype("dtype")).name not in ("int32", "int64"):
        raise CompileError(f"the attribute 'dtype' must be int32 or int64, not {dtype}")
    samples = checked_size(node.tracer, node.integer("sample_size"))
    return random.categorical(node.input(), samples, _seed(node)).astype(dtype)


@converts("Dropout")
def _dropout(node: Node) -> list[Tensor]:
    x, count = node.input(), 1 + node.wants(1)

    def train() -> list[Tensor]:
        ratio = constant(node.tracer, 0.5, F32) if node.optional(1) is None else node.scalar(1)
        seed = node.integer("seed") if node.has("seed") else None
        return list(random.dropout(x, ratio, seed)[:count])

    def infer() -> list[Tensor]:
        kept = constant(node.tracer, True, BOOL if node.version >= 10 else x.dtype)
        return [x, full(x.shape, kept)][:count]

    return infer() if node.optional(2) is None else cond(node.scalar(2), train, infer)


def _seed(node: Node) -> int | None:
    """The float's bits, so that 0.25 and 0.5 are different seeds."""
    return int(np.float32(node.number("seed")).view(np.uint32)) if node.has("seed") else None


def _float_result(node: Node) -> tuple[Shape, DType]:
    dtype = node.dtype("dtype", node.input().dtype if node.operands else None)
    if dtype.name not in _FLOATS:
        raise CompileError(f"the attribute 'dtype' must name a float type, not {dtype}")
    if node.operands:
        return node.input().shape, dtype
    return tuple(checked_size(node.tracer, size) for size in node.integers("shape")), dtype
