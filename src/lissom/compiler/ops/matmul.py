"""Matrix multiplication, and the packed form in which every contraction reads its weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import Access, PureOp, TensorOp
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.scalar import BOOL, Fn, Scalar, guard, literal
from lissom.compiler.loop.stage import PANEL, Element, Operand, StageBuilder
from lissom.compiler.sym import Dim, Shape


@dataclass(frozen=True)
class MatMul(PureOp):
    """`[*batch, m, k]` by `[*batch, k, n]`, of equal rank. A batch size of 1 broadcasts."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        pairs = list(zip(a.shape[:-2], b.shape[:-2], strict=False))
        self.expect(
            a.dtype == b.dtype != BOOL
            and a.rank == b.rank >= 2
            and a.shape[-1] == b.shape[-2]
            and all(left == right or 1 in (left, right) for left, right in pairs),
            f"{a} and {b} cannot be multiplied",
        )
        batch = tuple(right if left == 1 else left for left, right in pairs)
        return a.with_shape((*batch, a.shape[-2], b.shape[-1]))

    def evaluate(self, a: Array, b: Array) -> Array:
        return a @ b


@dataclass(frozen=True)
class PackPanels(TensorOp):
    """`[*batch, k, n]` as `[*batch, panels, k, PANEL]`, with zeros after the last column."""

    access = Access.INDEXED

    def infer(self, x: TensorType) -> TensorType:
        *batch, depth, columns = x.shape
        return x.with_shape((*batch, sym.ceildiv(columns, PANEL), depth, PANEL))

    def evaluate(self, x: Array) -> Array:
        *batch, depth, columns = x.shape
        if columns % PANEL:
            x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -columns % PANEL)])
        return x.reshape(*batch, depth, x.shape[-1] // PANEL, PANEL).swapaxes(-2, -3)

    def define(self, kernel: StageBuilder, x: Operand) -> Element:
        def element(index: Shape) -> Scalar:
            *batch, panel, row, lane = index
            column = panel * PANEL + lane
            inside = sym.at_least(x.shape[-1] - 1, column)
            return guard(inside, x[(*batch, row, column)], literal(0, x.dtype))

        return element


def unpack_panels(panels: Array, columns: int) -> Array:
    *batch, count, depth, _ = panels.shape
    return panels.swapaxes(-2, -3).reshape(*batch, depth, count * PANEL)[..., :columns]


def contract(
    kernel: StageBuilder,
    rows: Shape,
    extents: Shape,
    left: Callable[[Shape, Shape], Scalar],
    panels: Operand,
) -> Element:
    """`[*batch, m, n]`: the sum over `extents` of `left(row, offsets)` times a column of `panels`.

    `rows` is `[*batch, m]`. Whole panels are defined, so a schedule may compute whole vectors.
    """
    panels = kernel.materialize("panels", panels, dense_axes=2)

    def term(index: Shape, offsets: Shape) -> Scalar:
        *batch, _, column = index
        within = (
            sym.floordiv(column, PANEL),
            sym.flatten(offsets, extents),
            sym.mod(column, PANEL),
        )
        return left(index[:-1], offsets) * panels.broadcast((*batch, *within))

    return kernel.reduce(
        "product", (*rows, panels.shape[-3] * PANEL), Fn.ADD, extents, term
    ).element


@dataclass(frozen=True)
class PackedMatMul(TensorOp):
    """`MatMul` whose second input, of that many `columns`, went through `PackPanels`."""

    columns: Dim
    access = Access.CONTRACTION

    def infer(self, a: TensorType, panels: TensorType) -> TensorType:
        b = panels.with_shape((*panels.shape[:-3], panels.shape[-2], self.columns))
        self.expect(PackPanels().infer(b) == panels, f"{panels} is not a packed {b}")
        return MatMul().infer(a, b)

    def evaluate(self, a: Array, panels: Array) -> Array:
        return a @ unpack_panels(panels, *concrete((self.columns,)))

    def define(self, kernel: StageBuilder, a: Operand, panels: Operand) -> Element:
        result = self.infer(TensorType(a.dtype, a.shape), TensorType(panels.dtype, panels.shape))
        rows = kernel.materialize("rows", a)
        return contract(
            kernel,
            result.shape[:-1],
            a.shape[-1:],
            lambda row, offsets: rows.broadcast((*row, *offsets)),
            panels,
        )
