"""A graph value with Python's arithmetic operators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.op import Op
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.narrow import NARROW, is_float, wide_dtype
from lissom.compiler.loop.scalar import COMPARISONS, DType, Fn
from lissom.compiler.ops import Cast, Elementwise
from lissom.compiler.sym import Shape
from lissom.errors import CompileError
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.broadcasting import align, broadcast_shapes
from lissom.frontend.tensors.tracer import Tracer

Operand: TypeAlias = "Tensor | float"
"""A Python number takes the dtype of the tensors beside it. Tensors are never promoted."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """Operations on it add nodes to the tracer's current block. `/` of integers truncates."""

    tracer: Tracer
    value: Value

    @property
    def type(self) -> TensorType:
        return self.value.tensor

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def rank(self) -> int:
        return self.value.rank

    def axis(self, axis: int) -> int:
        """A valid `axis`, counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise ShapeError(f"{self.type} has no axis {axis}")
        return axis % self.rank

    def apply(self, op: Op, *others: Tensor) -> Tensor:
        """`op` of this tensor and `others`."""
        return emit(self.tracer, op, self, *others)

    def astype(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else self.apply(Cast(dtype))

    def widened(self) -> Tensor:
        """The same numbers in a dtype that kernels compute with."""
        return self.astype(wide_dtype(self.dtype))

    def scalar(self, number: float) -> Tensor:
        """`number` in this tensor's dtype."""
        with np.errstate(all="ignore"):
            array = np.array(number).astype(self.dtype)
        if not is_float(self.dtype) and array.item() != number:
            raise CompileError(f"{number} cannot be combined with a tensor of {self.dtype}")
        return constant(self.tracer, array)

    def __add__(self, other: Operand) -> Tensor:
        return elementwise(Fn.ADD, self, other)

    def __radd__(self, other: float) -> Tensor:
        return elementwise(Fn.ADD, other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return elementwise(Fn.SUB, self, other)

    def __rsub__(self, other: float) -> Tensor:
        return elementwise(Fn.SUB, other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return elementwise(Fn.MUL, self, other)

    def __rmul__(self, other: float) -> Tensor:
        return elementwise(Fn.MUL, other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return elementwise(Fn.DIV, self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return elementwise(Fn.DIV, other, self)

    def __neg__(self) -> Tensor:
        return elementwise(Fn.NEG, self)

    def __abs__(self) -> Tensor:
        return elementwise(Fn.ABS, self)

    def __lt__(self, other: Operand) -> Tensor:
        return elementwise(Fn.LESS, self, other)

    def __le__(self, other: Operand) -> Tensor:
        return elementwise(Fn.LESS_EQUAL, self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return elementwise(Fn.LESS, other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return elementwise(Fn.LESS_EQUAL, other, self)

    def __and__(self, other: Operand) -> Tensor:
        return elementwise(Fn.AND, self, other)

    def __or__(self, other: Operand) -> Tensor:
        return elementwise(Fn.OR, self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return elementwise(Fn.XOR, self, other)

    def __lshift__(self, count: Operand) -> Tensor:
        return elementwise(Fn.SHIFT_LEFT, self, count)

    def __rshift__(self, count: Operand) -> Tensor:
        return elementwise(Fn.SHIFT_RIGHT, self, count)

    def __invert__(self) -> Tensor:
        return elementwise(Fn.NOT, self)


def emit(tracer: Tracer, op: Op, *inputs: Tensor) -> Tensor:
    return Tensor(tracer, tracer.builder.emit(op, *(x.value for x in inputs)))


def constant(tracer: Tracer, array: npt.ArrayLike, dtype: DType | None = None) -> Tensor:
    return Tensor(tracer, tracer.builder.constant(array, dtype))


def elementwise(fn: Fn, *operands: Operand) -> Tensor:
    """`fn` of operands that broadcast. Narrow ones are widened, and the result is rounded."""
    typed = operands[1:] if fn is Fn.SELECT else operands
    model = next(x for x in typed if isinstance(x, Tensor))
    if model.dtype in NARROW and fn is not Fn.SELECT:
        result = elementwise(fn, *(x.widened() if isinstance(x, Tensor) else x for x in operands))
        return result if fn in COMPARISONS else result.astype(model.dtype)
    tensors = [x if isinstance(x, Tensor) else model.scalar(x) for x in operands]
    tracer, shape = model.tracer, broadcast_shapes([x.shape for x in tensors])
    inputs = [align(tracer, x.value, shape) for x in tensors]
    return Tensor(tracer, tracer.builder.emit(Elementwise(fn), *inputs))
