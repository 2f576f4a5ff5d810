"""Reads a file's header and its top-level statements."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from lissom.compiler.graph.ir import Function, Module
from lissom.compiler.graph.text import HEADER, VERSION
from lissom.compiler.graph.verify import InvalidGraphError, verify
from lissom.errors import CompileError
from lissom.frontend.ir_text import constants, syntax
from lissom.frontend.ir_text.attributes import AttributeReader, field_hints
from lissom.frontend.ir_text.functions import FunctionReader, ModuleContext
from lissom.frontend.ir_text.migration import legacy_operators, migrate
from lissom.frontend.ir_text.operators import find_operators
from lissom.frontend.ir_text.preconditions import violated_preconditions
from lissom.frontend.ir_text.sizes import SizeReader
from lissom.frontend.ir_text.syntax import LineError, errors_at, unexpected
from lissom.runtime.program import DataLayout, Layout, TupleLayout, UnionLayout


def is_ir(tree: ast.Module) -> bool:
    """Whether the file says that it is exact IR, of any version."""
    return _header(tree) is not None


def read_module(tree: ast.Module, filename: str) -> Module:
    """Reads and verifies a module. Errors are `CompileError`s that give the file and the line."""
    header = _header(tree)
    if header is None:
        raise CompileError(f"{filename}:1: exact IR starts with `{HEADER}(version={VERSION})`")
    try:
        with errors_at(header):
            return migrate(_read(header, _version(header), tree.body[1:]))
    except LineError as error:
        raise CompileError(f"{filename}:{error.line}: {error}") from None


def _header(tree: ast.Module) -> ast.Call | None:
    match tree.body[:1]:
        case [ast.Expr(ast.Call(ast.Name(name)) as call)] if name == HEADER:
            return call
    return None


def _version(header: ast.Call) -> int:
    """Checks the version before the rest, since a newer header may have other arguments."""
    stated = [syntax.integer(x.value) for x in header.keywords if x.arg == "version"]
    version = stated[0] if stated else None
    if version is not None and version > VERSION:
        raise LineError(
            header,
            f"the file is in version {version} of the text form, and this release of Lissom "
            f"reads up to version {VERSION}",
        )
    if version is None or version < 1 or len(header.args) + len(header.keywords) > 1:
        raise unexpected(header, f"`{HEADER}(version={VERSION})`")
    return version


def _read(header: ast.Call, version: int, statements: Sequence[ast.stmt]) -> Module:
    context = ModuleContext({**find_operators(), **legacy_operators(version)})
    definitions = [x for x in statements if isinstance(x, ast.FunctionDef)]
    _declare([x for x in statements if not isinstance(x, ast.FunctionDef)], context)
    functions: dict[str, Function] = {}
    for definition in definitions:
        with errors_at(definition):
            function = FunctionReader(definition, context).read()
        syntax.define(functions, function.name, function, definition)
    if not any(function.public for function in functions.values()):
        raise LineError(header, "the file has no public function")
    module = Module(
        tuple(functions.values()),
        context.layouts,
        fixed_names=context.fixed_names,
        glue=context.glue,
    )
    try:
        verify(module)
    except InvalidGraphError as error:
        raise LineError(context.sources[error.culprit], error.cause) from None
    for function in module.functions:
        for node, problem in violated_preconditions(function.body):
            raise LineError(context.sources[node], f"{node.op.name}: {problem}")
    return module


def _declare(statements: Sequence[ast.stmt], context: ModuleContext) -> None:
    sizes = SizeReader(context.symbols)
    tables: dict[str, Any] = {}
    for statement in statements:
        with errors_at(statement):
            match statement:
                case ast.Assign([ast.Name(name)], ast.Call(ast.Name("symbol")) as call):
                    syntax.define(context.symbols, name, sizes.declaration(name, call), call)
                case ast.Assign([ast.Name(name)], ast.Call(ast.Name("data")) as call):
                    syntax.define(context.data, name, constants.read_definition(call), call)
                case ast.Assign([ast.Name("layouts" | "fixed_names" | "glue" as name)], value):
                    table = AttributeReader(sizes, {}).named(name, value, field_hints(Module)[name])
                    if name == "layouts":
                        _check_references(table, syntax.items(value))
                    syntax.define(tables, name, table, statement)
                case _:
                    raise unexpected(
                        statement, "a function, a symbol, data, layouts, fixed_names or glue"
                    )
    context.layouts = tables.get("layouts", ())
    context.fixed_names = tables.get("fixed_names", ())
    context.glue = tables.get("glue", "")


def _check_references(layouts: Sequence[Layout], sources: Sequence[ast.expr]) -> None:
    for layout, source in zip(layouts, sources, strict=True):
        indices = list(layout.items) if isinstance(layout, TupleLayout) else []
        if isinstance(layout, DataLayout):
            indices = [index for variant in layout.variants for _, index in variant.fields]
        if isinstance(layout, UnionLayout):
            indices = [index for _, fields in layout.members for index in fields]
        for index in indices:
            if not 0 <= index < len(layouts):
                raise LineError(source, f"there is no layout {index}")
