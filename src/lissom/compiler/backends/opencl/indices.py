"""Index arithmetic, in 32 bits wherever the bounds allow: a GPU has no wider instructions."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.backends.opencl.writer import Writer
from lissom.compiler.sym import Apply, Dim, Operator, Symbol

_MAX_INT = 2**31 - 1


def index_type(*dims: Dim) -> str:
    return "int" if all(sym.peak(dim) <= _MAX_INT for dim in dims) else "long"


class Indices:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.unrolled: set[Symbol] = set()

    def bind(self, symbol: Symbol, value: str) -> None:
        """Gives `symbol` a value until the end of the current block."""
        stem = symbol.name if symbol.name.isidentifier() else "i"
        self._writer.known[symbol] = self._writer.name(index_type(symbol), value, stem)

    def split(self, dim: Dim) -> tuple[Dim, Dim]:
        """Two parts that sum to it, of which the second is constant once loops are unrolled."""
        terms = (sym.product(monomial) * c for monomial, c in sym.terms(dim).items() if monomial)
        offset = sym.total(term for term in terms if sym.symbols(term) <= self.unrolled)
        return dim - offset, offset

    def value(self, dim: Dim, type_: str | None = None) -> str:
        type_ = type_ or index_type(dim)
        if isinstance(dim, int):
            suffix = "L" * (type_ == "long")
            return f"({dim + 1}{suffix} - 1)" if dim < 0 else f"{dim}{suffix}"
        known, own = self._writer.known, index_type(dim)
        if dim not in known:
            assert not isinstance(dim, Symbol), f"{dim} is not bound"
            text = self._apply(dim) if isinstance(dim, Apply) else self._polynomial(dim, own)
            known[dim] = self._writer.name(own, text, "i")
        return known[dim] if own == type_ else f"({type_}){known[dim]}"

    def condition(self, dim: Dim) -> str:
        def test(factor: Dim) -> str:
            if isinstance(factor, Apply) and factor.operator is Operator.NONNEGATIVE:
                return f"{self.value(factor.args[0])} >= 0"
            return f"{self.value(factor)} != 0"

        return " && ".join(map(test, sym.factors(dim) or (1,)))

    def _polynomial(self, dim: Dim, type_: str) -> str:
        terms = []
        for monomial, coefficient in sym.ordered_terms(dim):
            scale: list[Dim] = [] if abs(coefficient) == 1 and monomial else [abs(coefficient)]
            product = " * ".join(self.value(factor, type_) for factor in [*monomial, *scale])
            terms.append(f"{'-' if coefficient < 0 else '+'} {product}")
        return " ".join(terms).removeprefix("+ ")

    def _apply(self, dim: Apply) -> str:
        type_ = index_type(*dim.args)
        match dim.operator:
            case Operator.MIN | Operator.MAX:
                result, *rest = (self.value(arg, type_) for arg in dim.args)
                for other in rest:
                    result = f"{dim.operator.value}({result}, {other})"
                return result
            case Operator.NONNEGATIVE:
                return self.condition(dim)
            case Operator.BROADCAST:
                return self.value(sym.expand_broadcast(dim))
            case Operator.FLOORDIV:
                return self._floordiv(type_, *dim.args)

    def _floordiv(self, type_: str, dividend: Dim, divisor: Dim) -> str:
        a, b = self.value(dividend, type_), self.value(divisor, type_)
        if not isinstance(divisor, int):
            b = self._writer.name(type_, f"{b} == 0 ? 1 : {b}", "i")
        if sym.proves_nonnegative(divisor) and sym.proves_nonnegative(dividend):
            return f"(u{type_}){a} / (u{type_}){b}"
        return f"{a} / {b} - ({a} % {b} != 0 && ({a} < 0) != ({b} < 0))"
