"""Reads operators' attributes and layouts, by the type hints of their dataclass fields."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.text.names import unreserved
from lissom.compiler.graph.types import TensorType, Type
from lissom.compiler.sym import Expr, Symbol
from lissom.frontend.ir_text import constants, syntax
from lissom.frontend.ir_text.sizes import ELEMENT_TYPES, SizeReader
from lissom.frontend.ir_text.syntax import LineError, unexpected


@functools.cache
def field_hints(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


@dataclasses.dataclass(frozen=True)
class AttributeReader:
    sizes: SizeReader
    data: Mapping[str, Data]
    stated: Type | None = None
    """The type of the node's one result, which is also that of a literal constant."""

    def record(self, kind: Any, call: ast.Call, implied: Mapping[str, object]) -> Any:
        """Builds a dataclass from the keywords of `call` and the `implied` fields."""
        hints = {name: hint for name, hint in field_hints(kind).items() if name not in implied}
        given = syntax.keywords(call, hints)
        for field in dataclasses.fields(kind):
            required = field.default is field.default_factory is dataclasses.MISSING
            if required and field.name not in given and field.name not in implied:
                raise LineError(call, f"the attribute '{field.name}' is missing")
        values = {name: self.named(name, expr, hints[name]) for name, expr in given.items()}
        return kind(**implied, **values)

    def named(self, name: str, expr: ast.expr, hint: Any) -> Any:
        try:
            return self._value(expr, hint)
        except LineError as error:
            error.args = (f"{name}: {error}",)
            raise

    def _value(self, expr: ast.expr, hint: Any) -> object:
        origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
        if origin in (typing.Union, types.UnionType):
            return self._choice(expr, parts)
        if origin is tuple:
            return self._tuple(expr, parts)
        if origin is np.dtype:
            return syntax.look_up(expr, ELEMENT_TYPES, "element type")
        if hint in (bool, int, float, str):
            return _scalar(expr, hint)
        if hint is Symbol:
            return self.sizes.symbol(expr)
        if hint is Data:
            return constants.read_data(expr, self.stated, self.data)
        if hint is TensorType:
            if not isinstance(type_ := self.sizes.type(expr), TensorType):
                raise unexpected(expr, "a tensor type")
            return type_
        if issubclass(hint, enum.Enum):
            members = {unreserved(member.name.lower()): member for member in hint}
            return syntax.look_up(expr, members, "choice")
        return self._choice(expr, [hint])

    def _choice(self, expr: ast.expr, hints: Sequence[Any]) -> object:
        """Reads a value of a union type."""
        if types.NoneType in hints and syntax.is_none(expr):
            return None
        hints = [hint for hint in hints if hint is not types.NoneType]
        if Expr in hints:
            return self.sizes.size(expr)
        if set(hints) == set(typing.get_args(Type)):
            return self.sizes.type(expr)
        if all(map(dataclasses.is_dataclass, hints)):
            kinds = {hint.__name__: hint for hint in hints}
            if not isinstance(expr, ast.Call) or expr.args:
                raise unexpected(expr, " or ".join(f"`{name}(name=value, ...)`" for name in kinds))
            return self.record(syntax.look_up(expr.func, kinds, "record"), expr, {})
        is_string = isinstance(expr, ast.Constant) and isinstance(expr.value, str)
        return self._value(expr, min(hints, key=lambda hint: (hint is str) != is_string))

    def _tuple(self, expr: ast.expr, hints: Sequence[Any]) -> tuple[object, ...]:
        if not isinstance(expr, ast.List | ast.Tuple):
            raise unexpected(expr, "a list")
        if hints[-1] is Ellipsis:
            hints = [hints[0]] * len(expr.elts)
        if len(hints) != len(expr.elts):
            raise unexpected(expr, f"a list of {len(hints)}")
        return tuple(map(self._value, expr.elts, hints))


def _scalar(expr: ast.expr, hint: type) -> object:
    if hint is str:
        return syntax.string(expr)
    if hint is float:
        return constants.number(expr)
    if hint is bool:
        if not isinstance(expr, ast.Constant) or expr.value not in (False, True):
            raise unexpected(expr, "True or False")
        return bool(expr.value)
    if (integer := syntax.integer(expr)) is None:
        raise unexpected(expr, "an integer")
    if not -(2**63) <= integer < 2**63:
        raise LineError(expr, f"i64 cannot hold {integer}")
    return integer
