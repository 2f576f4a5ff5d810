"""Index arithmetic in LLVM IR."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lissom.compiler import sym
from lissom.compiler.backends.llvm.writer import Register, Writer, constant
from lissom.compiler.loop.scalar import I64
from lissom.compiler.sym import Apply, Dim, Operator, Symbol


class Indices:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._bound: dict[Symbol, tuple[int, Register]] = {}
        self._unrolled: dict[Symbol, Dim] = {}

    def define(self, symbol: Symbol, value: Register) -> None:
        self._bound[symbol] = (len(self._bound), value)

    @contextmanager
    def bind(self, symbol: Symbol, value: Register) -> Iterator[None]:
        outer = dict(self._bound)
        self.define(symbol, value)
        with self._writer.scope():
            yield
        self._bound = outer

    @contextmanager
    def fix(self, symbol: Symbol, number: int) -> Iterator[None]:
        """Gives an unrolled loop's symbol a constant value, for one copy of the body."""
        self._unrolled[symbol] = number
        yield
        del self._unrolled[symbol]

    def simplify(self, dim: Dim) -> Dim:
        """`dim` in this copy of the unrolled loops. The other methods take such a result."""
        return sym.substitute(dim, self._unrolled)

    def varies(self, dim: Dim) -> bool:
        """Whether it may differ between the lanes of a vector."""
        return any(self._bound[symbol][1].width > 1 for symbol in sym.symbols(dim))

    def by_depth(self, dim: Dim) -> list[Dim]:
        """Parts that sum to `dim`, from the outermost loop's inwards, and the constant last."""
        parts: dict[float, Dim] = {}
        for monomial, coefficient in sym.terms(dim).items():
            depth = max((self._bound[s][0] for s in sym.symbols(*monomial)), default=float("inf"))
            parts[depth] = parts.get(depth, 0) + sym.product(monomial) * coefficient
        return [parts[depth] for depth in sorted(parts)]

    def value(self, dim: Dim) -> Register:
        if isinstance(dim, int):
            return constant(dim)
        if isinstance(dim, Symbol):
            return self._bound[dim][1]
        known = self._writer.known
        if dim not in known:
            known[dim] = self._apply(dim) if isinstance(dim, Apply) else self._polynomial(dim)
        return known[dim]

    def condition(self, dim: Dim) -> Register:
        def test(factor: Dim) -> Register:
            if isinstance(factor, Apply) and factor.operator is Operator.NONNEGATIVE:
                return self._writer.binary("icmp sge", self.value(factor.args[0]), constant(0))
            return self._writer.binary("icmp ne", self.value(factor), constant(0))

        return self._chain("and", map(test, sym.factors(dim) or (1,)))

    def _polynomial(self, dim: Dim) -> Register:
        summands = []
        for part in self.by_depth(dim):
            for monomial, coefficient in sym.ordered_terms(part):
                scale = [] if coefficient == 1 and monomial else [constant(coefficient)]
                summands.append(self._chain("mul", [*scale, *map(self.value, monomial)]))
        return self._chain("add", summands)

    def _chain(self, opcode: str, operands: Iterable[Register]) -> Register:
        return functools.reduce(functools.partial(self._writer.binary, opcode), operands)

    def _apply(self, dim: Apply) -> Register:
        writer = self._writer
        match dim.operator:
            case Operator.MIN | Operator.MAX:
                extreme = functools.partial(writer.function, f"s{dim.operator.value}")
                return functools.reduce(extreme, [*map(self.value, dim.args)])
            case Operator.NONNEGATIVE:
                return writer.convert("zext", self.condition(dim), I64)
            case Operator.BROADCAST:
                return self.value(sym.expand_broadcast(dim))
            case Operator.FLOORDIV:
                return self._floordiv(*dim.args)

    def _floordiv(self, dividend: Dim, divisor: Dim) -> Register:
        writer = self._writer
        a, b = self.value(dividend), self.value(divisor)
        if not isinstance(divisor, int):
            b = writer.select(writer.binary("icmp eq", b, constant(0)), constant(1), b)
        if sym.proves_nonnegative(divisor) and sym.proves_nonnegative(dividend):
            return writer.binary("udiv", a, b)
        quotient = writer.binary("sdiv", a, b)
        remainder = writer.binary("sub", a, writer.binary("mul", quotient, b))
        inexact = writer.binary("icmp ne", remainder, constant(0))
        negative = writer.binary("icmp slt", writer.binary("xor", remainder, b), constant(0))
        below = writer.convert("zext", writer.binary("and", inexact, negative), I64)
        return writer.binary("sub", quotient, below)
