"""Einstein summation, as matrix products of the operands from left to right."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lissom.compiler import sym
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.reductions import total
from lissom.frontend.tensors.shaping import aligned, squeeze, transpose, view
from lissom.frontend.tensors.tensor import Tensor

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[str]
    """A letter for each axis. Those of an ellipsis are numbered from its end."""

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        """1 for a label that it lacks."""
        known = dict(zip(self.labels, self.tensor.shape, strict=True))
        return [known.get(label, 1) for label in labels]

    def arranged(self, labels: Sequence[str]) -> Tensor:
        """The tensor with an axis for each of `labels`, which include its own."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return view(transpose(self.tensor, order), self.sizes(labels))


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """As in NumPy: sizes of 1 broadcast, and without `->` the single labels stay, sorted."""
    inputs, output = _parse(equation, operands)
    result, *rest = _broadcast(list(map(_diagonal, map(_Term, operands, inputs))))
    while rest:
        term = rest.pop(0)
        needed = {*output, *(label for later in rest for label in later.labels)}
        left = _summed(result, {*needed, *term.labels})
        result = _product(left, _summed(term, {*needed, *left.labels}), needed)
    return _summed(result, output).arranged(output)


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise CompileError(f"'{equation}' is for {len(texts)} operands, not {len(operands)}")

    def labels(text: str, unnamed: int) -> list[str]:
        if (match := _TERM.fullmatch(text)) is None:
            raise CompileError(f"'{text}' in '{equation}' must be letters and at most one '...'")
        dots = map(str, range(unnamed, 0, -1)) if match[2] else ()
        return [*match[1], *dots, *match[3]]

    inputs = []
    for text, x in zip(texts, operands, strict=True):
        inputs.append(labels(text, x.rank - len(text.replace("...", ""))))
        if len(inputs[-1]) != x.rank:
            raise ShapeError(f"'{text}' in '{equation}' does not fit {x.type}")
    used = [label for term in inputs for label in term]
    if not arrow:
        right = "..." + "".join(sorted(c for c in used if c.isalpha() and used.count(c) == 1))
    output = labels(right, len(set(filter(str.isdigit, used))))
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise CompileError(f"the result of '{equation}' needs distinct labels of its operands")
    return inputs, output


def _diagonal(term: _Term) -> _Term:
    """`term` with each label once."""
    x, labels = term
    label = next((label for label in labels if labels.count(label) > 1), None)
    if label is None:
        return term
    pair = [axis for axis, other in enumerate(labels) if other == label][:2]
    others = [axis for axis in range(x.rank) if axis not in pair]
    x = transpose(x, [*others, *pair])
    message = f"the axes labelled '{label}' have the sizes {{0}} and {{1}}"
    size = x.tracer.require_equal(x.shape[-2], x.shape[-1], message)
    x = narrow(view(x, (*x.shape[:-2], size * size)), -1, 0, size, size + 1)
    return _diagonal(_Term(x, [*(labels[axis] for axis in others), label]))


def _broadcast(terms: Sequence[_Term]) -> list[_Term]:
    """`terms` with one size for each label, and without the axes that are known to stretch."""
    result = []
    for x, labels in terms:
        columns = zip(*(term.sizes(labels) for term in terms), strict=True)
        shape = tuple(sym.broadcast(*sizes) for sizes in columns)
        fitted = aligned(x, shape)
        kept = [axis for axis in range(x.rank) if fitted.shape[axis] == shape[axis]]
        result.append(_Term(view(fitted, [shape[a] for a in kept]), [labels[a] for a in kept]))
    return result


def _summed(term: _Term, needed: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    labels = [label for label in term.labels if label in needed]
    return _Term(squeeze(total(term.tensor, axes), axes), labels)


def _product(a: _Term, b: _Term, needed: Collection[str]) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = [*batch, *rows, *columns]
    if not inner:
        return _Term(a.arranged(labels) * b.arranged(labels), labels)

    def matrices(term: _Term, *sides: list[str]) -> Tensor:
        x = term.arranged([*batch, *sides[0], *sides[1]])
        return view(x, [*term.sizes(batch), *(sym.product(term.sizes(side)) for side in sides)])

    product = matmul(matrices(a, rows, inner), matrices(b, inner, columns))
    return _Term(view(product, [*a.sizes([*batch, *rows]), *b.sizes(columns)]), labels)
