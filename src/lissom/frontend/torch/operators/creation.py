"""Operators that make a tensor from a few numbers. What PyTorch leaves unset is 0."""

from __future__ import annotations

from lissom.compiler.loop.narrow import is_float
from lissom.compiler.loop.scalar import F64, I64
from lissom.compiler.sym import Dim
from lissom.frontend.tensors import Tensor, creation
from lissom.frontend.tensors.arithmetic import equal
from lissom.frontend.tensors.shaping import broadcast_to
from lissom.frontend.torch.call import Call, Operand
from lissom.frontend.torch.registry import converts
from lissom.frontend.torch.scalars import Scalar, python_type

converts("full")(Call.full)
converts("zeros empty.memory_format")(lambda call, shape: call.full(shape, 0))
converts("ones")(lambda call, shape: call.full(shape, 1))
converts("new_full")(lambda call, x, shape, value: call.full(shape, value))
converts("new_zeros new_empty")(lambda call, x, shape: call.full(shape, 0))
converts("new_ones")(lambda call, x, shape: call.full(shape, 1))
converts("zeros_like empty_like zero")(lambda call, x: call.full(x.shape, 0))
converts("ones_like")(lambda call, x: call.full(x.shape, 1))
converts("empty_strided empty_permuted")(lambda call, shape, layout: call.full(shape, 0))
converts("new_empty_strided")(lambda call, x, shape, strides: call.full(shape, 0))
converts("scalar_tensor")(Call.tensor)


@converts("full_like fill.Scalar fill.Tensor copy")
def _fill(call: Call, x: Tensor, value: Operand) -> Tensor:
    return broadcast_to(call.tensor(value), x.shape)


@converts("arange.start arange.start_step")
def _arange(call: Call, start: Scalar, end: Scalar, step: Scalar = 1) -> Tensor:
    is_real = float in map(python_type, (start, end, step))
    values = creation.arange(*(call.tensor(x, F64 if is_real else I64) for x in (start, end, step)))
    if is_float(call.dtype) or not is_real:
        return values
    # For a result of integers, the start and the step are truncated first.
    return creation.positions(values, 0) * call.tensor(step, I64) + call.tensor(start, I64)


converts("arange")(lambda call, end: _arange(call, 0, end))


@converts("eye eye.m")
def _eye(call: Call, rows: Dim, columns: Dim | None = None) -> Tensor:
    grid = call.full((rows, rows if columns is None else columns), 0)
    return equal(creation.positions(grid, 0), creation.positions(grid, 1))
