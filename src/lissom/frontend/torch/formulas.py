"""Reads the formulas over sizes that PyTorch writes as Python, such as `s0 % 2 == 0`."""

from __future__ import annotations

import ast
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from torch.utils._sympy.printers import PythonPrinter

from lissom.errors import UnsupportedError
from lissom.frontend.tensors import Tracer
from lissom.frontend.torch.scalars import Scalar, function_named

LookUp: TypeAlias = Callable[[ast.expr], Scalar | None]
"""The value of a part of a formula that names something, such as a symbol or an input's size."""

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.And: "and_",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.Div: "truediv",
    ast.Eq: "eq",
    ast.FloorDiv: "floordiv",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Mod: "mod",
    ast.Mult: "mul",
    ast.Not: "not",
    ast.NotEq: "ne",
    ast.Or: "or_",
    ast.Pow: "pow",
    ast.Sub: "sub",
    ast.USub: "neg",
}


def as_python(expression: Any) -> str:
    """A SymPy expression as the text of a formula."""
    return str(PythonPrinter().doprint(expression))


def evaluate(tracer: Tracer, formula: str, look_up: LookUp) -> Scalar:
    def call(name: str, *operands: Scalar) -> Scalar:
        if (function := function_named(name)) is None:
            raise UnsupportedError(f"the function '{name}' of sizes is not supported")
        return function(tracer, *operands)

    def value(node: ast.expr) -> Scalar:
        if (named := look_up(node)) is not None:
            return named
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name("inf") | ast.Attribute(attr="inf"):
                return math.inf
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], value(left), value(right))
            case ast.BoolOp(op, operands):
                combine = functools.partial(call, _OPERATORS[type(op)])
                return functools.reduce(combine, map(value, operands))
            case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
                pairs = zip(ops, itertools.pairwise(map(value, [left, *others])), strict=True)
                tests = (call(_OPERATORS[type(op)], *pair) for op, pair in pairs)
                return functools.reduce(functools.partial(call, "and_"), tests)
            case ast.IfExp(test, then, otherwise):
                return call("ite", value(test), value(then), value(otherwise))
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), operands, []):
                return call(name, *map(value, operands))
        raise UnsupportedError(f"the size '{ast.unparse(node)}' is not supported")

    return value(ast.parse(formula, mode="eval").body)
