"""Reads functions, blocks and nodes."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lissom.compiler.graph.ir import Block, Function, Node, Value
from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.text.names import implied_input_name
from lissom.compiler.graph.types import Type
from lissom.compiler.sym import Symbol
from lissom.frontend.ir_text import syntax
from lissom.frontend.ir_text.attributes import AttributeReader
from lissom.frontend.ir_text.operators import (
    Operators,
    apply_operator,
    read_operator,
)
from lissom.frontend.ir_text.sizes import SizeReader, checked
from lissom.frontend.ir_text.syntax import LineError, errors_at, unexpected
from lissom.runtime.program import Layout

_SIGNATURE: dict[str, Any] = {
    "name": str,
    "inputs": tuple[str, ...],
    "results": tuple[str, ...],
    "layouts": tuple[int | None, ...],
}


@dataclass
class ModuleContext:
    """What the functions of a file share."""

    operators: Operators
    symbols: dict[str, Symbol] = field(default_factory=dict)
    data: dict[str, Data] = field(default_factory=dict)
    layouts: tuple[Layout, ...] = ()
    fixed_names: tuple[str, ...] = ()
    glue: str = ""
    sources: dict[Node | Function, ast.stmt] = field(default_factory=dict)


@dataclass
class _Scope:
    """The visible values, and what has been declared for the next node."""

    values: dict[str, Value]
    blocks: dict[str, Block] = field(default_factory=dict)
    types: dict[str, Type] = field(default_factory=dict)

    def expect_all_used(self, at: ast.stmt) -> None:
        if unused := [*self.blocks, *self.types]:
            raise LineError(at, f"'{unused[0]}' is declared just above, so this line must use it")


class FunctionReader:
    def __init__(self, definition: ast.FunctionDef, context: ModuleContext) -> None:
        self._definition, self._context = definition, context
        self._sizes = SizeReader(_implied_symbols(definition) | context.symbols)
        self._attributes = AttributeReader(self._sizes, context.data)

    def read(self) -> Function:
        definition = self._definition
        public, stated = self._decorator()
        params = [param.arg for param in definition.args.args]
        inputs = stated.get("inputs", [implied_input_name(name, public) for name in params])
        self._expect_count("inputs", inputs, len(params))
        body = self._block(definition, inputs, {})
        returned = [syntax.identifier(x, "value") for x in _returned(definition)]
        results = stated.get("results", tuple(returned) if public else ())
        layouts = stated.get("layouts", ())
        if public or results:
            self._expect_count("results", results, len(body.results))
        if layouts:
            self._expect_count("layouts", layouts, len(params) + len(body.results))
        for index in layouts:
            if index is not None and not 0 <= index < len(self._context.layouts):
                raise LineError(definition, f"there is no layout {index}")
        if public and len(set(inputs)) < len(inputs):
            raise LineError(definition, "two inputs have the same name")
        function = Function(stated.get("name", definition.name), body, results, public, layouts)
        self._context.sources[function] = definition
        return function

    def _decorator(self) -> tuple[bool, dict[str, Any]]:
        match self._definition.decorator_list:
            case []:
                return True, {}
            case [ast.Name("public" | "private" as kind)]:
                return kind == "public", {}
            case [ast.Call(ast.Name("public" | "private" as kind), []) as call]:
                given, read = syntax.keywords(call, _SIGNATURE), self._attributes.named
                return kind == "public", {k: read(k, x, _SIGNATURE[k]) for k, x in given.items()}
        raise unexpected(self._definition.decorator_list[-1], "one `@public` or `@private`")

    def _expect_count(self, key: str, entries: Sequence[object], count: int) -> None:
        if len(entries) != count:
            raise LineError(self._definition, f"{key} must list {count}, not {len(entries)}")

    def _block(
        self, definition: ast.FunctionDef, names: Sequence[str], outer: Mapping[str, Value]
    ) -> Block:
        scope, nodes = _Scope(dict(outer)), []
        params = []
        for (param, annotation), name in zip(_parameters(definition), names, strict=True):
            params.append(Value(self._sizes.type(annotation), name=name))
            syntax.define(scope.values, param.arg, params[-1], param)
        for statement in definition.body[:-1]:
            with errors_at(statement):
                if node := self._statement(statement, scope):
                    nodes.append(node)
        results = [syntax.look_up(x, scope.values, "value") for x in _returned(definition)]
        scope.expect_all_used(definition.body[-1])
        return Block(tuple(params), tuple(nodes), tuple(results))

    def _statement(self, statement: ast.stmt, scope: _Scope) -> Node | None:
        match statement:
            case ast.FunctionDef(name, args, decorator_list=[]):
                block = self._block(statement, [param.arg for param in args.args], scope.values)
                if name in scope.values:
                    raise LineError(statement, f"'{name}' is already defined")
                syntax.define(scope.blocks, name, block, statement)
                return None
            case ast.AnnAssign(ast.Name(name), annotation, value):
                syntax.define(scope.types, name, self._sizes.type(annotation), statement)
                return self._node(statement, [name], value, scope) if value else None
            case ast.Assign([target], value):
                names = [syntax.identifier(x, "result") for x in syntax.items(target)]
                return self._node(statement, names, value, scope)
            case ast.Expr(value):
                return self._node(statement, [], value, scope)
        raise unexpected(statement, "a node such as `y: f32[n] = add(a, b)`, or a block")

    def _node(self, at: ast.stmt, names: Sequence[str], expr: ast.expr, scope: _Scope) -> Node:
        origins = []
        if isinstance(expr, ast.BinOp) and isinstance(expr.op, ast.MatMult):
            origins = [syntax.string(x) for x in syntax.items(expr.right)]
            expr = expr.left
        if not isinstance(expr, ast.Call):
            raise unexpected(expr, "an operator such as `add(a, b)`")
        stated = [scope.types.pop(name, None) for name in names]
        op = read_operator(expr, self._context.operators, self._attributes, stated)
        inputs, blocks = [], []
        for arg in expr.args:
            if isinstance(arg, ast.Name) and arg.id in scope.blocks:
                blocks.append(scope.blocks.pop(arg.id))
            else:
                inputs.append(syntax.look_up(arg, scope.values, "value"))
        scope.expect_all_used(at)
        node = apply_operator(op, inputs, blocks, origins)
        if len(names) != len(node.outputs):
            raise LineError(at, f"the count of {op.name}'s results is {len(node.outputs)}")
        for name, type_, value in zip(names, stated, node.outputs, strict=True):
            if type_ not in (None, checked(value.type, at)):
                raise LineError(at, f"'{name}' is said to be {type_}, but it is {value.type}")
            syntax.define(scope.values, name, value, at)
            if not re.fullmatch(r"v\d+", name):  # as the printer numbers what has no name
                value.label(name)
        self._context.sources[node] = at
        return node


def _parameters(definition: ast.FunctionDef) -> list[tuple[ast.arg, ast.expr]]:
    args = definition.args
    extras = (args.posonlyargs, args.vararg, args.kwonlyargs, args.kwarg, args.defaults)
    typed = [(param, param.annotation) for param in args.args if param.annotation]
    if any(extras) or definition.returns or len(typed) < len(args.args):
        raise LineError(definition, "a signature holds only parameters of the form `name: type`")
    return typed


def _returned(definition: ast.FunctionDef) -> Sequence[ast.expr]:
    last = definition.body[-1]
    if not isinstance(last, ast.Return):
        raise LineError(last, f"'{definition.name}' must end with `return`")
    return syntax.items(last.value) if last.value else []


def _implied_symbols(definition: ast.FunctionDef) -> dict[str, Symbol]:
    """A name that is a whole dimension of a parameter needs no declaration."""
    return {
        dim.id: Symbol(dim.id)
        for _, annotation in _parameters(definition)
        if isinstance(annotation, ast.Subscript)
        for dim in syntax.items(annotation.slice)
        if isinstance(dim, ast.Name)
    }
