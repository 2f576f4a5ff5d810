"""The text of symbols, integer expressions and types."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.graph.text.names import Namespace
from lissom.compiler.graph.types import IntType, TensorType, Type
from lissom.compiler.loop.scalar import dtype_name
from lissom.compiler.sym import MAX_SIZE, Apply, Dim, Operator, Symbol


class SymbolTable:
    """Gives each symbol an identifier and a declaration when it is first printed."""

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self._namespace = Namespace("s")
        self._identifiers: dict[Symbol, str] = {}

    def type_text(self, type_: Type) -> str:
        dims = ", ".join(map(self.size_text, type_.dims))
        if isinstance(type_, TensorType):
            return f"{dtype_name(type_.dtype)}[{dims or '()'}]"
        return f"int[{dims}]" if isinstance(type_, IntType) else str(type_)

    def size_text(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return f"{dim:d}"
        if isinstance(dim, Symbol):
            return self._identifiers.get(dim) or self._declare(dim)
        if isinstance(dim, Apply):
            text = self._application(dim)
            # The reader simplifies, so a form that it would change is marked as verbatim.
            return text if sym.apply(dim.operator, *dim.args) == dim else f"verbatim({text})"
        return sym.polynomial_text(dim, self._operand)

    def _application(self, dim: Apply) -> str:
        if dim.operator is Operator.FLOORDIV:
            return " // ".join(map(self._operand, dim.args))
        return f"{dim.operator.value}({', '.join(map(self.size_text, dim.args))})"

    def _operand(self, dim: Dim) -> str:
        is_call = isinstance(dim, Apply) and dim.operator is not Operator.FLOORDIV
        text = self.size_text(dim)
        return text if is_call or isinstance(dim, int | Symbol) else f"({text})"

    def _declare(self, symbol: Symbol) -> str:
        args = [] if symbol.low == 0 else [f"low={symbol.low}"]
        if symbol.high != MAX_SIZE:
            args.append(f"high={None if symbol.high is None else self.size_text(symbol.high)}")
        identifier = self._identifiers[symbol] = self._namespace.claim(symbol.name)
        if identifier != symbol.name:
            args.insert(0, repr(symbol.name))
        self.declarations.append(f"{identifier} = symbol({', '.join(args)})")
        return identifier
