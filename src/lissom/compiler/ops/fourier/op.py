"""The primitive for Fourier transforms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import F32, F64
from lissom.compiler.loop.stage import PANEL, Operand
from lissom.compiler.ops.fourier.signals import Signals
from lissom.compiler.ops.fourier.stockham import Stockham
from lissom.compiler.sym import Dim, Shape

_CYCLES_PER_POINT = 40
"""For a vector of signals, through all passes."""


@dataclass(frozen=True)
class Fourier(SequentialOp):
    """The discrete Fourier transform of each row of `[batch, rows, points, parts]`.

    The second input is `[length, 2]`, and must hold `exp(-2 pi i k / length)`. The code grows with
    the square of a fixed length's largest prime factor. Of any other length, require first that it
    has no prime factor above 7, and that it is even if the signal is `real`.
    """

    length: Dim
    inverse: bool = False
    """The inverse divides by the length."""
    real: bool = False
    """Whether the signal has one part. Its spectrum then has only `length // 2 + 1` bins."""
    transposed: bool = False
    """Whether the result is `[batch, points, rows, parts]`."""
    lanes: int = PANEL
    """How many rows a task transforms together. It does not affect results."""

    def infer(self, x: TensorType, roots: TensorType) -> TensorType:
        self.expect(sym.at_least(self.length, 1) != 0, "needs a positive length")
        self.expect(self.lanes in (2, 4, 8, PANEL), f"cannot use {self.lanes} lanes")
        self.expect(not self.real or sym.mod(self.length, 2) != 1, "a real length must be even")
        is_valid = x.rank == 4 and x.dtype in (F32, F64) and x.shape[2:] == self.row_shapes[0]
        self.expect(is_valid, f"cannot transform {x}")
        self.expect(roots == x.with_shape((self.length, 2)), f"{roots} cannot hold the roots")
        (batch, rows), (points, parts) = x.shape[:2], self.row_shapes[1]
        inner = (points, rows) if self.transposed else (rows, points)
        return x.with_shape((batch, *inner, parts))

    @property
    def row_shapes(self) -> tuple[Shape, Shape]:
        """Those of the input and of the result."""
        signal = (self.length, 1 if self.real else 2)
        spectrum = (sym.floordiv(self.length, 2) + 1 if self.real else self.length, 2)
        return (spectrum, signal) if self.inverse else (signal, spectrum)

    def evaluate(self, x: Array, roots: Array) -> Array:
        result = self._transform_rows(x).astype(x.dtype)
        return result.swapaxes(1, 2) if self.transposed else result

    def matrix(self) -> Array:
        """The same transform of one flattened row as a product, for any fixed length."""
        points, parts = concrete(self.row_shapes[0])
        units = np.eye(points * parts).reshape(-1, points, parts)
        matrix = self._transform_rows(units).reshape(points * parts, -1)
        # No entry is truly this small, and an exact 0 keeps the sign of a real bin's phase.
        return np.where(abs(matrix) < 1e-12, 0, matrix)

    def _transform_rows(self, x: Array) -> Array:
        [length] = concrete((self.length,))
        x = np.ascontiguousarray(x, F64)
        numbers = (x if x.shape[-1] == 1 else x.view(np.complex128))[..., 0]
        name = "i" * self.inverse + "r" * self.real + "fft"
        result: Array = np.ascontiguousarray(getattr(np.fft, name)(numbers, length))
        return result[..., None].view(F64)

    def write(self, builder: LoopBuilder, result: MutableArray, x: Operand, roots: Operand) -> None:
        batch, rows = x.shape[:2]
        # A real signal is transformed as half as many complex numbers.
        points = sym.floordiv(self.length, 2) if self.real else self.length
        tasks = (batch, sym.ceildiv(rows, self.lanes))
        with builder.tasks(tasks, _CYCLES_PER_POINT * points) as (item, block):
            signals = Signals(builder, x, item, block, self.lanes, points + 1)
            signals.load()
            passes = Stockham(builder, signals, roots, points, self.inverse, self.real)
            passes.transform()
            divisor = points if self.inverse else 1
            signals.store(result, divisor, transposed=self.transposed)
