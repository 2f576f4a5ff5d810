"""The top level of a `.lir` file in the language. It is parsed, and nothing in it is executed."""

from __future__ import annotations

import ast
import builtins
import math
import types
import typing
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass

import lissom.ops
import lissom.prelude
from lissom.frontend.script.definitions import DataDefinition, FunctionDefinition
from lissom.frontend.script.source import Location, SourceError, SourceFile
from lissom.language import annotations as dtypes
from lissom.language import decorators


@dataclass(frozen=True, eq=False)
class Alias:
    """A top-level assignment: a type, or a constant. It is evaluated where it is used."""

    name: str
    expression: ast.expr
    source: SourceFile
    scope: Mapping[str, object]


class Namespace(types.SimpleNamespace):
    """A module as a `.lir` file sees it: only the names that the language supports."""


def _namespace(module: types.ModuleType, names: typing.Iterable[str], **more: object) -> Namespace:
    return Namespace(**{name: getattr(module, name) for name in names}, **more)


_OPS = _namespace(lissom.ops, lissom.ops.__all__)
_PRELUDE = _namespace(lissom.prelude, lissom.prelude.__all__)
_DTYPES = [k for k, v in vars(dtypes).items() if isinstance(v, dtypes.ElementType)]
_TYPING = _namespace(typing, ["Callable", "Generic", "TypeVar"])
_MODULES = {
    "lissom": _namespace(
        dtypes,
        _DTYPES,
        data=decorators.data,
        function=decorators.function,
        ops=_OPS,
        prelude=_PRELUDE,
    ),
    "lissom.ops": _OPS,
    "lissom.prelude": _PRELUDE,
    "math": _namespace(math, [name for name in dir(math) if not name.startswith("_")]),
    "typing": _TYPING,
    "collections.abc": Namespace(Callable=typing.Callable),
    "__future__": Namespace(annotations=None),
}
_BUILTIN_NAMES = """
    abs all any bool divmod enumerate float int isinstance len list max min range reversed str sum
    tuple zip
"""
_BUILTINS = {name: getattr(builtins, name) for name in _BUILTIN_NAMES.split()}


def read_definitions(
    source: SourceFile, tree: ast.Module, predefined: Mapping[str, object]
) -> Mapping[str, object]:
    """The file's names, in the order of their definitions. `lissom` needs no import."""
    names: dict[str, object] = {}
    scope = ChainMap[str, object](
        names, dict(predefined), {"lissom": _MODULES["lissom"]}, _BUILTINS
    )
    for statement in tree.body:
        location = Location(source, statement)
        for name, meaning in _read_statement(location, statement, scope):
            if names.setdefault(name, meaning) is not meaning:
                raise SourceError(location, f"{name!r} is already defined")
    return names


def _read_statement(
    location: Location, statement: ast.stmt, scope: Mapping[str, object]
) -> list[tuple[str, object]]:
    match statement:
        case ast.Expr(ast.Constant(str())):
            return []
        case ast.Import():
            for alias in statement.names:
                _module(location, alias.name)
            bound = [
                (a.asname, a.name) if a.asname else [a.name.split(".")[0]] * 2
                for a in statement.names
            ]
            return [(name, _module(location, module)) for name, module in bound]
        case ast.ImportFrom(module=str(module), level=0):
            members = vars(_module(location, module))
            for alias in statement.names:
                if alias.name not in members:
                    raise SourceError(location, f"{module} has no {alias.name!r}")
            return [(alias.asname or alias.name, members[alias.name]) for alias in statement.names]
        case ast.Assign([ast.Name(name)], ast.Call(maker)) if _find(maker, scope) is typing.TypeVar:
            return [(name, typing.TypeVar(name))]
        case ast.Assign([ast.Name(name)], value):
            return [(name, Alias(name, value, location.source, scope))]
        case ast.FunctionDef():
            if any(_find(d, scope) is not decorators.function for d in statement.decorator_list):
                raise SourceError(location, "the only decorator for a function is lissom.function")
            return [(statement.name, FunctionDefinition(statement, location.source, scope))]
        case ast.ClassDef():
            return [(statement.name, _data(location, statement, scope))]
    raise SourceError(location, "a file holds only imports, constants, types and functions")


def _module(location: Location, name: str) -> Namespace:
    if name not in _MODULES:
        known = ", ".join(name for name in _MODULES if not name.startswith("_"))
        raise SourceError(location, f"{name!r} cannot be imported: there are only {known}")
    return _MODULES[name]


def _find(node: ast.expr, scope: Mapping[str, object]) -> object:
    if isinstance(node, ast.Attribute) and isinstance(owner := _find(node.value, scope), Namespace):
        return vars(owner).get(node.attr)
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def _data(location: Location, node: ast.ClassDef, scope: Mapping[str, object]) -> DataDefinition:
    if [_find(decorator, scope) for decorator in node.decorator_list] != [decorators.data]:
        raise SourceError(location, "a class needs the decorator lissom.data")
    parameters: list[typing.TypeVar] = []
    for base in node.bases:
        if not isinstance(base, ast.Subscript) or _find(base.value, scope) is not typing.Generic:
            raise SourceError(location, "the only base for a class is Generic[...]")
        for item in base.slice.elts if isinstance(base.slice, ast.Tuple) else [base.slice]:
            if not isinstance(parameter := _find(item, scope), typing.TypeVar):
                raise SourceError(Location(location.source, item), "expected a TypeVar")
            parameters.append(parameter)
    fields = {}
    for statement in node.body:
        match statement:
            case ast.AnnAssign(ast.Name(name), annotation, None) if name not in fields:
                fields[name] = Alias(name, annotation, location.source, scope)
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                problem = "a class holds only distinct fields, each as `name: type`"
                raise SourceError(Location(location.source, statement), problem)
    return DataDefinition(node.name, fields, scope, tuple(parameters))
