"""What a converter knows of its node, beside the arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch

from lissom.compiler.loop.narrow import is_float, wide_dtype
from lissom.compiler.loop.scalar import BOOL, DType
from lissom.compiler.sym import Dim
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.creation import full
from lissom.frontend.torch.dtypes import element_type, torch_type
from lissom.frontend.torch.scalars import Scalar, as_tensor, python_type

Operand: TypeAlias = Tensor | Scalar
Subgraph: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Call:
    tracer: Tracer
    node: torch.fx.Node

    @property
    def dtype(self) -> DType:
        """The dtype of the first result or its real part, as PyTorch has inferred it."""
        return element_type(self._result.dtype.to_real())

    @property
    def gives_complex(self) -> bool:
        return bool(self._result.is_complex())

    @property
    def _result(self) -> torch.Tensor:
        example = self.node.meta["val"]
        return example[0] if isinstance(example, list | tuple) else example

    def wants(self, position: int) -> bool:
        """Whether the graph uses that one of several results."""
        return any(
            user.target is not operator.getitem or (user.args[1] == position and user.users)
            for user in self.node.users
        )

    def example(self, position: int = 0) -> torch.Tensor:
        """The argument as PyTorch traced it, which tells its layout in memory."""
        return self.node.args[position].meta["val"]

    def tensor(self, value: Operand, dtype: DType | None = None) -> Tensor:
        return as_tensor(self.tracer, value, dtype or self.dtype)

    def full(self, shape: Sequence[Dim], value: Operand, dtype: DType | None = None) -> Tensor:
        return full(shape, self.tensor(value, dtype))

    def operand(self, value: Operand, dtype: DType | None = None) -> Tensor:
        """`value` promoted to `dtype` or the result's, and then widened for computing.

        As in PyTorch, 16-bit floats compute in float32, and a number keeps that precision.
        """
        dtype = dtype or self.dtype
        if isinstance(value, Tensor) or dtype == BOOL:
            value = self.tensor(value, dtype)
        return self.tensor(value, _working_type(dtype))

    def rounded(self, value: Operand) -> Tensor:
        """As `operand`, for the kernels of PyTorch that round a number like a tensor."""
        return self.operand(self.tensor(value))

    def factor(self, value: Operand) -> Tensor:
        """As `operand`, for a multiplier or a divisor: a single element is not rounded."""
        if isinstance(value, Tensor) and value.type.size == 1 and is_float(self.dtype):
            return value.astype(_working_type(self.dtype))
        return self.operand(value)


def _working_type(dtype: DType) -> DType:
    return np.dtype(np.uint8) if dtype == BOOL else wide_dtype(dtype)


def common_type(a: Operand, b: Operand) -> DType:
    """By PyTorch's promotion, in which tensors outrank those of rank 0, and those numbers."""

    def example(x: Operand) -> object:
        if not isinstance(x, Tensor):
            return python_type(x)(1)
        return torch.empty([1] * min(x.rank, 1), dtype=torch_type(x.dtype), device="meta")

    return element_type(torch.result_type(example(a), example(b)))
