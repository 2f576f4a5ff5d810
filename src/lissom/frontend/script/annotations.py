"""Turns annotations, given as Python objects or as syntax, into types. No code is executed."""

from __future__ import annotations

import ast
import collections.abc
import operator
import types as python_types
import typing
from collections.abc import Callable, Mapping, Sequence

from lissom.compiler.graph.types import TensorType
from lissom.compiler.sym import Symbol
from lissom.errors import CompileError
from lissom.frontend.script import types
from lissom.frontend.script.definitions import DataDefinition, FunctionDefinition
from lissom.frontend.script.registry import Registry
from lissom.frontend.script.source import Location, SourceError, errors_at
from lissom.frontend.script.text_file import Alias
from lissom.frontend.script.types import ScriptType
from lissom.language.annotations import ElementType, TensorAnnotation

Scope = Mapping[str, object]
Arguments = Mapping[typing.TypeVar, ScriptType]

_SIMPLE: list[tuple[object, ScriptType]] = [
    (int, types.INT),
    (bool, types.BOOLEAN),
    (float, types.FLOAT),
    (str, types.String()),
    (None, types.NONE),
    (type(None), types.NONE),
]
_ARITHMETIC: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: a // b if b else -1,
}


class Annotations:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._open: list[Alias] = []

    def of(self, definition: FunctionDefinition, parameter: ast.arg | None) -> ScriptType | None:
        """The annotated type of `parameter`, or of the result if `parameter` is None."""
        node = parameter.annotation if parameter else getattr(definition.node, "returns", None)
        if node is None:
            return None
        given = definition.evaluated.get(parameter.arg if parameter else "return", node)
        with errors_at(Location(definition.source, node)):
            return self.read(given, definition.scope, {})

    def fields(self, variant: types.DataVariant) -> dict[str, ScriptType]:
        """The stored type of each field."""
        definition = variant.definition
        arguments = dict(zip(definition.parameters, variant.arguments, strict=True))
        fields = {}
        for name, annotation in definition.fields.items():
            try:
                fields[name] = types.without_sizes(
                    self.read(annotation, definition.scope, arguments)
                )
            except SourceError:
                raise
            except CompileError as error:
                raise CompileError(f"field {name!r} of {definition.name}: {error}") from None
        return fields

    def list_of(self, element: ScriptType) -> types.Union:
        nil, cons = self._registry.nil, self._registry.cons
        cells = [] if element == types.NEVER else [types.DataVariant(cons, (element,))]
        return types.Union(frozenset([types.DataVariant(nil), *cells]))

    def read(self, item: object, scope: Scope, arguments: Arguments) -> ScriptType:
        def read(inner: object) -> ScriptType:
            return self.read(inner, scope, arguments)

        match item:
            case str() | typing.ForwardRef():
                return read(_parse(item if isinstance(item, str) else item.__forward_arg__))
            case Alias():
                return self._alias(item, arguments)
            case ast.BinOp(left, ast.BitOr(), right):
                return _union([read(left), read(right)])
            case ast.Subscript(base, ast.Tuple(items)):
                return self._subscript(self._constant(base, scope), items, scope, arguments)
            case ast.Subscript(base, only):
                return self._subscript(self._constant(base, scope), [only], scope, arguments)
            case ast.expr():
                return read(self._constant(item, scope, follow=False))
            case TensorAnnotation():
                shape = tuple(Symbol(dim) if isinstance(dim, str) else dim for dim in item.shape)
                return TensorType(item.element.dtype, shape)
            case ElementType():
                raise CompileError(f"{item} needs a shape, as in {item}['n', 4] or {item}[()]")
            case typing.TypeVar():
                return arguments.get(item, types.TypeVariable(item))
        if (origin := typing.get_origin(item)) is not None:
            return self._subscript(origin, typing.get_args(item), scope, arguments)
        if definition := self._registry.data(item):
            return _variant(definition, [read(parameter) for parameter in definition.parameters])
        for python, type_ in _SIMPLE:
            if item is python:
                return type_
        raise CompileError(f"{getattr(item, '__name__', item)!r} is not a type of the language")

    def _alias(self, alias: Alias, arguments: Arguments) -> ScriptType:
        if alias in self._open:
            raise CompileError(f"{alias.name!r} is defined by itself")
        self._open.append(alias)
        try:
            with errors_at(Location(alias.source, alias.expression)):
                return self.read(alias.expression, alias.scope, arguments)
        finally:
            self._open.pop()

    def _subscript(
        self, base: object, items: Sequence[object], scope: Scope, arguments: Arguments
    ) -> ScriptType:
        def stored(item: object) -> ScriptType:
            return types.without_sizes(self.read(item, scope, arguments))

        if isinstance(base, ElementType):
            dims = [self._constant(i, scope) if isinstance(i, ast.expr) else i for i in items]
            return self.read(base[tuple(dims)], scope, arguments)  # type: ignore[arg-type]
        if base is tuple:
            return types.Tuple(tuple(self.read(item, scope, arguments) for item in items))
        if base is list and len(items) == 1:
            return self.list_of(stored(items[0]))
        if base is typing.Union or base is python_types.UnionType:
            return _union([self.read(item, scope, arguments) for item in items])
        if base is collections.abc.Callable or base is typing.Callable:
            match items:
                case [ast.List(parameters) | list(parameters), result]:
                    return types.FunctionType(tuple(map(stored, parameters)), stored(result))
            raise CompileError("write a function's type as Callable[[parameters], result]")
        if definition := self._registry.data(base):
            return _variant(definition, [*map(stored, items)])
        # A generic alias, such as the prelude's List.
        parts = types.parts(self.read(base, scope, {}))
        found = {part.parameter for part in parts if isinstance(part, types.TypeVariable)}
        parameters = getattr(base, "__parameters__", None) or sorted(found, key=str)
        if len(parameters) != len(items):
            raise CompileError(f"this type takes {len(parameters)} arguments, not {len(items)}")
        return self.read(base, scope, dict(zip(parameters, map(stored, items), strict=True)))

    def _constant(self, node: ast.expr, scope: Scope, follow: bool = True) -> object:
        """Resolves a name, or evaluates simple arithmetic on sizes."""
        found: object
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in scope:
                found = scope[name]
            case ast.Name(name):
                raise CompileError(f"{name!r} is not defined")
            case ast.Attribute(owner, name) if hasattr(base := self._constant(owner, scope), name):
                if name.startswith("_"):
                    raise CompileError(f"{name!r} is private")
                found = getattr(base, name)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                a, b = self._constant(left, scope), self._constant(right, scope)
                if not (isinstance(a, int) and isinstance(b, int)):
                    raise CompileError(f"{ast.unparse(node)} is not a size")
                return _ARITHMETIC[type(op)](a, b)
            case _:
                raise CompileError(f"{ast.unparse(node)} cannot be used in an annotation")
        is_type = isinstance(found, Alias) and (
            isinstance(found.expression, ast.Subscript)
            or isinstance(getattr(found.expression, "op", None), ast.BitOr)
        )
        if follow and isinstance(found, Alias) and not is_type:
            return self._constant(found.expression, found.scope)
        return found


def _parse(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        raise CompileError(f"{text!r} is not a type") from None


def _variant(definition: DataDefinition, arguments: Sequence[ScriptType]) -> types.Union:
    if len(arguments) != len(definition.parameters):
        count = len(definition.parameters)
        raise CompileError(f"{definition.name} takes {count} type arguments, not {len(arguments)}")
    return types.Union(frozenset([types.DataVariant(definition, tuple(arguments))]))


def _union(members: Sequence[ScriptType]) -> types.Union:
    variants: set[types.DataVariant] = set()
    for type_ in members:
        if not isinstance(type_, types.Union):
            raise CompileError(f"only data types can form a union, not {type_}; see Option")
        variants |= type_.variants
    if len({variant.definition for variant in variants}) < len(variants):
        raise CompileError("a union can hold a data type only once")
    return types.Union(frozenset(variants))
