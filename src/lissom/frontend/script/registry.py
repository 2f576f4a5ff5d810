"""Finds the definitions behind Python's objects, and numbers the data types of one program."""

from __future__ import annotations

import ast
import builtins
import contextlib
import dataclasses
import functools
import importlib.resources
import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping
from types import CodeType

from lissom import prelude
from lissom.errors import CompileError
from lissom.frontend.script.definitions import DataDefinition, FunctionDefinition
from lissom.frontend.script.source import SourceFile, parse
from lissom.frontend.script.text_file import read_definitions
from lissom.language.decorators import ScriptFunction
from lissom.language.library import LibraryFunction

ZERO_ELEMENT = LibraryFunction("zero_element")
"""For the prelude's `sum`: the zero of a list's element type."""


@functools.cache
def _prelude() -> Mapping[str, object]:
    text = importlib.resources.files("lissom").joinpath("prelude.lir").read_text("utf-8")
    source = SourceFile("prelude.lir", text.splitlines(keepends=True), is_library=True)
    return read_definitions(source, parse(source), {ZERO_ELEMENT.name: ZERO_ELEMENT})


def _global_names(code: CodeType) -> Iterator[str]:
    """The global names that `code` uses, including in nested functions and comprehensions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


class Registry:
    def __init__(self) -> None:
        self._functions: dict[ScriptFunction, FunctionDefinition] = {}
        self._classes: dict[type, DataDefinition] = {}
        self._trees: dict[tuple[str, int], ast.Module] = {}
        self.tags: dict[DataDefinition, int] = {}
        self.nil, self.cons = self._from_class(prelude.Nil), self._from_class(prelude.Cons)

    def tag(self, definition: DataDefinition) -> int:
        """The run-time tag of a data type. Tags start at 1, because tuples have the tag 0."""
        return self.tags.setdefault(definition, len(self.tags) + 1)

    def function(self, item: object) -> FunctionDefinition | None:
        if isinstance(item, LibraryFunction):
            item = _prelude().get(item.name)
        if isinstance(item, ScriptFunction):
            if item not in self._functions:
                self._functions[item] = self._from_python(item)
            return self._functions[item]
        return item if isinstance(item, FunctionDefinition) else None

    def data(self, item: object) -> DataDefinition | None:
        if isinstance(item, type) and "_lissom_scope" in vars(item):
            return self._from_class(item)
        return item if isinstance(item, DataDefinition) else None

    def _from_class(self, cls: type) -> DataDefinition:
        if cls not in self._classes:
            fields = {field.name: field.type for field in dataclasses.fields(cls)}
            scope = ChainMap(vars(cls)["_lissom_scope"], vars(builtins))
            parameters = getattr(cls, "__parameters__", ())
            self._classes[cls] = DataDefinition(cls.__name__, fields, scope, parameters, cls)
        return self._classes[cls]

    def _from_python(self, function: ScriptFunction) -> FunctionDefinition:
        python, code = function._python, function._python.__code__
        source = SourceFile(code.co_filename, function._lines, is_python=True)
        key = (source.filename, id(source.lines))
        if key not in self._trees:
            self._trees[key] = parse(source)
        for node in ast.walk(self._trees[key]):
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                first = node.decorator_list[0] if node.decorator_list else node
                if first.lineno == code.co_firstlineno:
                    break
        else:
            raise CompileError(
                f"the source of {python.__qualname__} cannot be found in {source.filename}: "
                "define it in a file or a notebook"
            )
        cells = {}
        for name, cell in zip(code.co_freevars, python.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # Not assigned yet.
                cells[name] = cell.cell_contents
        # Names that only annotations mention have no cell, so they come from the defining scope.
        used = set(_global_names(code))
        mentioned = {name: v for name, v in function._scope.items() if name not in used}
        parameters = inspect.signature(python, follow_wrapped=False).parameters.values()
        return FunctionDefinition(
            node,
            source,
            ChainMap(cells, mentioned, python.__globals__, vars(builtins)),
            evaluated=python.__annotations__,
            defaults={p.name: p.default for p in parameters if p.default is not p.empty},
        )
