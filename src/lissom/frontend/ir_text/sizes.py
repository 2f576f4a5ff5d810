"""Reads symbols, integer expressions and types."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping

from lissom.compiler import sym
from lissom.compiler.graph.types import OBJECT, IntType, TensorType, Type, stored_dtypes
from lissom.compiler.loop.scalar import dtype_name
from lissom.compiler.sym import MAX_SIZE, Apply, Dim, Operator, Symbol
from lissom.frontend.ir_text import syntax
from lissom.frontend.ir_text.syntax import LineError, unexpected

ELEMENT_TYPES = {dtype_name(dtype): dtype for dtype in sorted(stored_dtypes(), key=dtype_name)}

_FUNCTIONS = {op.value: op for op in Operator if op is not Operator.FLOORDIV}
_MAX_RANK = 64
# The simplifier recurses and multiplies out, so one short line could exhaust the stack or memory.
_MAX_DEPTH = 100
_MAX_TERMS = 4096


class SizeReader:
    def __init__(self, symbols: Mapping[str, Symbol]) -> None:
        self._symbols = symbols

    def declaration(self, identifier: str, call: ast.Call) -> Symbol:
        """`symbol('name', low=0, high=n - 1)`, each argument of which is optional."""
        if len(call.args) > 1:
            raise unexpected(call.args[1], "`low=` or `high=`")
        given = syntax.keywords(call, ("low", "high"))
        limits: dict[str, Dim | None] = {"low": 0, "high": MAX_SIZE}
        limits |= {key: None if syntax.is_none(x) else self.size(x) for key, x in given.items()}
        low, high = limits["low"], limits["high"]
        if isinstance(low, sym.Expr):
            raise unexpected(given["low"], "an integer or None")
        if low is not None and isinstance(high, int) and low > high:
            raise LineError(call, f"no integer lies between low={low} and high={high}")
        symbol = Symbol(syntax.string(call.args[0]) if call.args else identifier, low, high)
        _check_depth(symbol, call)
        return symbol

    def symbol(self, expr: ast.expr) -> Symbol:
        return syntax.look_up(expr, self._symbols, "symbol")

    def type(self, expr: ast.expr) -> Type:
        match expr:
            case ast.Name("object"):
                return OBJECT
            case ast.Subscript(ast.Name("int"), value):
                return IntType(self.size(value))
            case ast.Subscript(ast.Name() as element, dims):
                dtype = syntax.look_up(element, ELEMENT_TYPES, "element type")
                return checked(TensorType(dtype, tuple(map(self.size, syntax.items(dims)))), expr)
        raise unexpected(expr, "a type such as `f32[n, 3]`, `f32[()]`, `int[n]` or `object`")

    def size(self, expr: ast.expr) -> Dim:
        # A long sum is a deep tree, so its spine is walked in a loop.
        addends: list[Dim] = []
        while isinstance(expr, ast.BinOp) and isinstance(expr.op, ast.Add | ast.Sub):
            addends.append(self.size(expr.right) * (1 if isinstance(expr.op, ast.Add) else -1))
            expr = expr.left
        return sym.total([self._term(expr), *reversed(addends)])

    def _term(self, expr: ast.expr) -> Dim:
        if (number := syntax.integer(expr)) is not None:
            return number
        match expr:
            case ast.Name():
                return self.symbol(expr)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.size(operand)
            case ast.BinOp(_, ast.Mult()):
                return self._multiplied(expr, lambda a, b: a * b)
            case ast.BinOp(_, ast.Mod()):
                return self._multiplied(expr, lambda a, b: sym.mod(a, _divisor(b, expr)))
            case ast.Call(ast.Name("verbatim"), [inner], []):
                operator, args = self._application(inner)
                if not sym.symbols(*args):
                    raise unexpected(inner, "an expression of symbols")
                return _check_depth(Apply(operator, args), expr)
        operator, args = self._application(expr)
        return _check_depth(sym.apply(operator, *args), expr)

    def _multiplied(self, expr: ast.BinOp, combine: Callable[[Dim, Dim], Dim]) -> Dim:
        left, right = self.size(expr.left), self.size(expr.right)
        if len(sym.terms(left)) * len(sym.terms(right)) > _MAX_TERMS:
            raise LineError(expr, f"the expression has more than {_MAX_TERMS} terms")
        result = combine(left, right)
        for coefficient in sym.terms(result).values():
            syntax.check_magnitude(coefficient, expr)
        return _check_depth(result, expr)

    def _application(self, expr: ast.expr) -> tuple[Operator, tuple[Dim, ...]]:
        match expr:
            case ast.BinOp(left, ast.FloorDiv(), right):
                return Operator.FLOORDIV, (self.size(left), _divisor(self.size(right), expr))
            case ast.Call(ast.Name() as function, [_, *others] as args, []):
                operator = syntax.look_up(function, _FUNCTIONS, "function of sizes")
                if (operator is Operator.NONNEGATIVE) == bool(others):
                    count = "one argument" if others else "two arguments or more"
                    raise LineError(expr, f"{operator.value} takes {count}")
                return operator, tuple(map(self.size, args))
        raise unexpected(expr, "an integer expression")


def checked(type_: Type, at: syntax.Syntax) -> Type:
    """Refuses a tensor type whose rank or sizes exceed the runtime's limits."""
    if isinstance(type_, TensorType):
        if type_.rank > _MAX_RANK:
            raise LineError(at, f"a tensor has at most {_MAX_RANK} axes, not {type_.rank}")
        if any(isinstance(dim, int) and dim > MAX_SIZE for dim in type_.shape):
            raise LineError(at, f"{type_} is too large: no axis is longer than 2**48")
    return type_


def _divisor(dim: Dim, at: ast.expr) -> Dim:
    if dim == 0:
        raise LineError(at, "division by zero")
    return dim


def _check_depth(dim: Dim, at: ast.expr) -> Dim:
    if any(atom.depth > _MAX_DEPTH for monomial in sym.terms(dim) for atom in monomial):
        raise LineError(at, "the expression is nested too deeply")
    return dim
