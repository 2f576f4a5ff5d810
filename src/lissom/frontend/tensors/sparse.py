"""Matrices with few nonzero elements in each row, such as the counts of a text's words.

Scaling and multiplying one take time in proportion to those elements. Any other use reads the
dense matrix, which is only computed if there is such a use.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler.graph.builder import constant_of
from lissom.compiler.loop.scalar import F32, Fn
from lissom.compiler.ops import Tally
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.arithmetic import maximum, where
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import take
from lissom.frontend.tensors.reductions import total
from lissom.frontend.tensors.scattering import put_along_axis
from lissom.frontend.tensors.shaping import ravel, squeeze, unsqueeze
from lissom.frontend.tensors.tensor import Tensor


@dataclass(frozen=True, eq=False)
class SparseRows(Tensor):
    """A matrix that is 0 but for `entries`, each in its row and at its place in `columns`."""

    columns: Tensor
    entries: Tensor
    """Where a row names a column several times, all but one of those entries are 0."""

    @classmethod
    def of(cls, columns: Tensor, entries: Tensor, width: Dim) -> SparseRows:
        zeros = full((entries.shape[0], width), entries.scalar(0))
        dense = put_along_axis(zeros, columns, entries, 1, Fn.ADD)
        return cls(dense.tracer, dense.value, columns, entries)

    def with_entries(self, entries: Tensor) -> SparseRows:
        """`entries` must be 0 where this matrix's are."""
        return SparseRows.of(self.columns, entries, self.shape[1])

    def product(self, matrix: Tensor) -> Tensor | None:
        """The matrix product, or None if the zeros may matter to it."""
        if matrix.rank != 2 or matrix.shape[0] != self.shape[1] or not _is_finite(matrix):
            return None
        terms = take(matrix, self.columns, 0) * unsqueeze(self.entries, [2])
        return squeeze(total(terms, [1]), [1])


def histograms(columns: Tensor, width: Dim) -> SparseRows:
    """How often each row of `columns` names each of `width` columns. -1 names none."""
    counts = where(columns < 0, 0, columns.apply(Tally(width + 1)).astype(F32))
    return SparseRows.of(maximum(columns, 0), counts, width)


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """`a * b`, which stays sparse if `b` is one constant row."""
    if isinstance(a, SparseRows) and b.shape in (a.shape[1:], (1, a.shape[1])) and _is_finite(b):
        return a.with_entries(a.entries * take(ravel(b), a.columns, 0))
    return a * b


def _is_finite(x: Tensor) -> bool:
    """Whether its product with 0 is known to be 0."""
    return (array := constant_of(x.value)) is not None and bool(np.isfinite(array).all())
