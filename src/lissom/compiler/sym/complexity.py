"""How large an expression is, and how to make one smaller.

The cost of a proof rises steeply with an expression's size, and each layer of a model can double
that size. So whoever derives sizes from sizes stops at `is_unwieldy`.
"""

from __future__ import annotations

import functools

from lissom.compiler.sym.algebra import maximum
from lissom.compiler.sym.expr import (
    MEMO_SIZE,
    Apply,
    Atom,
    Dim,
    Operator,
    atoms,
    ordered_terms,
    product,
    terms,
    total,
)

MAX_COMPLEXITY = 24
_MAX_TERMS = 8
"""Low, because counting a tensor's elements multiplies out the terms of all its axes."""


@functools.lru_cache(maxsize=MEMO_SIZE)
def complexity(dim: Dim) -> int:
    """The number of atoms in `dim`, written out in full."""
    if isinstance(dim, Apply):
        return 1 + sum(map(complexity, dim.args))
    if isinstance(dim, Atom):
        return 1
    return sum(complexity(atom) for monomial in terms(dim) for atom in monomial)


def is_unwieldy(dim: Dim) -> bool:
    return len(terms(dim)) > _MAX_TERMS or complexity(dim) > MAX_COMPLEXITY


def cancel_extremes(dim: Dim) -> Dim:
    """`dim` without minima and maxima that offset each other: `max(0, n - 3) + min(3, n)` is `n`.

    Each is rewritten as a polynomial plus or minus `max(0, d)`, so that equal ones cancel.
    """
    hinged = {atom: _as_hinge(atom) for atom in atoms(dim)}
    if all(atom == hinge for atom, hinge in hinged.items()):
        return dim
    rewritten = total(
        product(hinged[atom] for atom in monomial) * coefficient
        for monomial, coefficient in terms(dim).items()
    )
    return min(dim, rewritten, key=complexity)


def _as_hinge(atom: Atom) -> Dim:
    if not isinstance(atom, Apply) or atom.operator not in (Operator.MIN, Operator.MAX):
        return atom
    if len(atom.args) != 2:
        return atom
    a, b = atom.args
    if ordered_terms(a - b)[0][1] < 0:
        a, b = b, a
    excess = maximum(0, a - b)
    return b + excess if atom.operator is Operator.MAX else a - excess
