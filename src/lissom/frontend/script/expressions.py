"""Traces expressions."""

from __future__ import annotations

import ast
import inspect
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from lissom import ops, prelude
from lissom.compiler import sym
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.script import arrays, pinning, records
from lissom.frontend.script.builtins import BUILTINS
from lissom.frontend.script.captures import refuse_shared_variables
from lissom.frontend.script.comprehensions import Comprehension
from lissom.frontend.script.control import trace_if
from lissom.frontend.script.definitions import FunctionDefinition
from lissom.frontend.script.frame import Frame, Variables, pick
from lissom.frontend.script.iterators import (
    expand_iterators,
    has_known_items,
    iterate,
    known_items,
    unpacked,
)
from lissom.frontend.script.text_file import Alias, Namespace
from lissom.frontend.script.types import UNASSIGNED, ListLiteral
from lissom.frontend.script.values import (
    Closure,
    HeapObject,
    Int,
    Value,
    as_int,
    boolean,
    describe,
    integer,
    is_list,
    is_numeric,
    is_record,
    is_sequence,
    truth,
)
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.sizes import named, with_short_sizes
from lissom.runtime.device import CONSTRUCTORS, Device

_DEVICES: Mapping[object, Callable[..., Device]] = {
    constructor: partial(Device, type_) for constructor, type_ in CONSTRUCTORS.items()
}
"""What `lissom.cpu()` and its like mean in compiled code, where the device need not exist."""


def evaluate(frame: Frame, node: ast.expr, variables: Variables) -> Value:
    return _Evaluator(frame, variables).value(node)


def iterable(frame: Frame, node: ast.expr, variables: Variables) -> Value:
    """Like `evaluate`, for a value that is iterated over once, so that it may be an iterator."""
    return _Evaluator(frame, variables).iterable(node)


def condition(frame: Frame, node: ast.expr, variables: Variables) -> Dim:
    return _Evaluator(frame, variables).condition(node)


def closure(frame: Frame, definition: FunctionDefinition, variables: Variables) -> Closure:
    defaults = [evaluate(frame, node, variables) for node in definition.captured_defaults.values()]
    return Closure(definition, (*pick(variables, definition.captures), *defaults))


def assign(frame: Frame, target: ast.expr, value: Value, variables: Variables) -> Variables:
    with frame.at(target):
        if isinstance(target, ast.Name):
            return {**variables, frame.definition.variable(target.id): value}
        if not isinstance(target, ast.Tuple | ast.List):
            raise CompileError(
                "only `name[key] = value` changes a value in place, as a statement of its own"
            )
        items = known_items(frame.program, value)
        if (values := unpacked(target.elts, items)) is None:
            raise CompileError(
                f"{len(items)} values cannot be assigned to {len(target.elts)} names"
            )
        for part, item in zip(target.elts, values, strict=True):
            variables = assign(
                frame, part.value if isinstance(part, ast.Starred) else part, item, variables
            )
        return variables


def is_none(value: Value) -> bool:
    if is_record(value) and any(
        variant.definition.python in (prelude.Some, prelude.Nothing)
        for variant in value.type.variants
    ):
        raise CompileError("an Option is never None here: match it against Nothing()")
    return value is None


def operate(frame: Frame, op: ast.operator | ast.cmpop, a: Value, b: Value) -> Value:
    if isinstance(op, ast.Is | ast.IsNot):
        if a is not None and b is not None:
            raise CompileError("`is` only compares with None")
        return is_none(b if a is None else a) == isinstance(op, ast.Is)
    if isinstance(op, ast.In | ast.NotIn) and not has_known_items(iterate(frame.program, b)):
        found = frame.library("_contains", b, a)
        return found if isinstance(op, ast.In) else boolean(1 - truth(frame.program.tracer, found))
    if isinstance(op, ast.Add) and any(map(is_list, (a, b))):
        return frame.library("_append", a, b)
    if isinstance(op, ast.In | ast.NotIn):
        tests = [operate(frame, ast.Eq(), a, item) for item in known_items(frame.program, b)]
        found = sym.either(*(truth(frame.program.tracer, test) for test in tests))
        return boolean(found if isinstance(op, ast.In) else 1 - found)
    if isinstance(a, str) and isinstance(b, str) and isinstance(op, ast.Eq | ast.NotEq):
        return (a == b) == isinstance(op, ast.Eq)
    if is_sequence(a) and type(a) is type(b):
        if isinstance(op, ast.Add):
            return type(a)((*a, *b))
        if isinstance(op, ast.Eq | ast.NotEq):
            tests = [operate(frame, ast.Eq(), *pair) for pair in zip(a, b, strict=False)]
            same = sym.product(truth(frame.program.tracer, t) for t in tests) * (len(a) == len(b))
            return boolean(same if isinstance(op, ast.Eq) else 1 - same)
    if not (is_numeric(a) and is_numeric(b)):
        raise CompileError(f"this operator does not take {describe(a)} and {describe(b)}")
    return arrays.binary(frame.program.tracer, op, a, b)


class _Evaluator:
    def __init__(self, frame: Frame, variables: Variables) -> None:
        self._frame, self._program, self._variables = frame, frame.program, variables
        self._observations = frame.program.observations
        self._consumed: set[ast.expr] = set()

    def iterable(self, node: ast.expr) -> Value:
        self._consumed.add(node)
        return self.value(node)

    def _require_consumed(self, iterator: ast.expr) -> None:
        """Python exhausts an iterator, whereas a compiled one would restart, so it is used once."""
        if iterator not in self._consumed:
            raise CompileError(
                "an iterator cannot be kept, passed on or returned: loop over it, or make a list "
                "of it, as in [x for x in ...]"
            )

    def value(self, node: ast.expr) -> Value:
        with self._frame.at(node):
            value = self._value(node)
            self._observations.value(node, value)
            if isinstance(value, Int) and sym.is_unwieldy(value.dim):
                # Otherwise each step of a long computation would double the cost of its proofs.
                return (boolean if value.is_bool else integer)(
                    named(self._program.tracer, value.dim)
                )
            return with_short_sizes(value) if isinstance(value, Tensor) else value

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value) if not isinstance(value, bytes | complex):
                return value
            case ast.Name():
                return self._name(node.id)
            case ast.Tuple():
                return tuple(self._items(node.elts))
            case ast.List([*first, ast.Starred(last)]):
                return operate(
                    self._frame, ast.Add(), ListLiteral(self._items(first)), self._spread(last)
                )
            case ast.List():
                return ListLiteral(self._items(node.elts))
            case ast.BinOp():
                return operate(self._frame, node.op, self.value(node.left), self.value(node.right))
            case ast.UnaryOp(ast.Not()):
                return boolean(self.condition(node))
            case ast.UnaryOp():
                return arrays.unary(self._program.tracer, node.op, self.value(node.operand))
            case ast.BoolOp():
                return self._short_circuit(node.op, node.values, self.value)
            case ast.Compare():
                return self._compare(self.value(node.left), node.ops, node.comparators)
            case ast.IfExp():
                paths = (lambda: self.value(node.body), lambda: self.value(node.orelse))
                return trace_if(self._program, self.condition(node.test), *paths)
            case ast.Lambda():
                return closure(self._frame, self._frame.definition.nested[node], self._variables)
            case ast.Attribute():
                return self._attribute(self.value(node.value), node)
            case ast.Subscript():
                owner, key = self.value(node.value), self.value(node.slice)
                key = expand_iterators(self._program, key)
                result = self._subscript(owner, key)
                self._observations.subscript(node, owner, key, result)
                return result
            case ast.Slice():
                parts = (node.lower, node.upper, node.step)
                return slice(*(part and self.value(part) for part in parts))
            case ast.Call():
                return self._call(node)
            case Comprehension():
                return self._comprehension(node)
            case ast.ListComp() | ast.GeneratorExp():
                raise CompileError("a comprehension has one `for`, over a name or a tuple of names")
        raise CompileError(
            f"this kind of expression ({type(node).__name__}) is not in the language"
        )

    def condition(self, node: ast.expr) -> Dim:
        with self._frame.at(node):
            if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
                return 1 - self.condition(node.operand)
            if isinstance(node, ast.BoolOp):
                return self._truth(
                    self._short_circuit(node.op, node.values, lambda x: boolean(self.condition(x)))
                )
            return self._truth(self.value(node))

    def _truth(self, value: Value) -> Dim:
        if is_list(value):
            return 1 - records.is_variant(self._program, value, self._program.registry.nil)
        return truth(self._program.tracer, value)

    def _short_circuit(
        self, op: ast.boolop, operands: Sequence[ast.expr], evaluate: Callable[[ast.expr], Value]
    ) -> Value:
        first = evaluate(operands[0])
        if len(operands) == 1:
            return first
        paths = [lambda: self._short_circuit(op, operands[1:], evaluate), lambda: first]
        then, otherwise = paths if isinstance(op, ast.And) else reversed(paths)
        return trace_if(self._program, self._truth(first), then, otherwise)

    def _compare(self, left: Value, ops: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> Value:
        is_searched = isinstance(ops[0], ast.In | ast.NotIn) and len(ops) == 1
        right = (self.iterable if is_searched else self.value)(others[0])
        result = operate(self._frame, ops[0], left, right)
        if len(ops) == 1:
            return result
        paths = (lambda: self._compare(right, ops[1:], others[1:]), lambda: False)
        return trace_if(self._program, self._truth(result), *paths)

    def _items(self, nodes: Sequence[ast.expr], *, consumed: bool = False) -> list[Value]:
        items = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += known_items(self._program, self.iterable(node.value))
            else:
                items.append(self.iterable(node) if consumed else self.value(node))
        return items

    def _spread(self, node: ast.expr) -> Value:
        value = self.iterable(node)
        return value if is_list(value) else ListLiteral(known_items(self._program, value))

    def _comprehension(self, node: Comprehension) -> Value:
        if node.is_generator:
            self._require_consumed(node)
        elements = self._elements(node)
        refuse_shared_variables(
            self._program, self._frame.definition.nested[node.element], elements
        )
        return elements

    def _elements(self, node: Comprehension) -> Value:
        """Returns a list literal if the length is known and small, or else a linked list."""
        program, call = self._program, self._frame.call
        items = iterate(program, self.iterable(node.items))
        keep, element = self.value(node.keep), self.value(node.element)
        if has_known_items(items):
            rows = [
                known_items(program, x) if node.unpacks else [x]
                for x in known_items(program, items)
            ]
            kept = [call(program, keep, row, {}) for row in rows]
            if all(isinstance(flag, bool) for flag in kept):
                chosen = itertools.compress(rows, kept)
                return ListLiteral([call(program, element, row, {}) for row in chosen])
        return self._frame.library("_comprehend", items, keep, element, node.unpacks)

    def _name(self, name: str) -> Value:
        definition = self._frame.definition
        meaning = definition.resolve(name)
        if isinstance(meaning, FunctionDefinition):
            return closure(self._frame, meaning, self._variables)
        if meaning is not None:
            value = self._variables.get(meaning, UNASSIGNED)
            if value is UNASSIGNED:
                raise CompileError(f"{name!r} is not assigned on every path to here")
            return value
        if name not in definition.scope:
            raise CompileError(f"{name!r} is not defined")
        if isinstance(found := definition.scope[name], Alias):
            constant = FunctionDefinition.of_constant(found.expression, found.source, found.scope)
            return evaluate(replace(self._frame, definition=constant), found.expression, {})
        return records.captured(self._program, found)

    def _attribute(self, owner: Value, node: ast.Attribute) -> Value:
        name = node.attr
        self._observations.attribute(node, owner)
        if is_record(owner):
            return records.field(self._program, owner, name)
        if is_numeric(owner):
            return arrays.attribute(self._program.tracer, owner, name)
        if isinstance(owner, Namespace) or not self._frame.definition.source.is_python:
            # A text file only reaches what its imports list.
            if isinstance(owner, Namespace) and name in vars(owner):
                return records.captured(self._program, vars(owner)[name])
        elif not isinstance(owner, HeapObject | Closure | tuple) and hasattr(owner, name):
            return records.captured(self._program, getattr(owner, name))
        raise CompileError(f"{describe(owner)} has no attribute {name!r}")

    def _subscript(self, owner: Value, key: Value) -> Value:
        if is_numeric(owner):
            return arrays.subscript(self._program.tracer, owner, key)
        if isinstance(owner, dict) and isinstance(key, int | str):
            if key not in owner:
                raise CompileError(f"the dict has no key {key!r}")
            return records.captured(self._program, owner[key])
        if is_list(owner) and not isinstance(key, slice):
            return self._frame.library("_item", owner, key)
        if not is_sequence(owner):
            raise CompileError(f"{describe(owner)} cannot be indexed")
        if isinstance(key, slice):
            parts = (key.start, key.stop, key.step)
            if key.step != 0 and all(part is None or isinstance(part, int) for part in parts):
                return type(owner)(owner[key])
        elif isinstance(index := as_int(self._program.tracer, key), int):
            if not -len(owner) <= index < len(owner):
                raise CompileError(f"index {index} is out of range for {len(owner)} items")
            return owner[index]
        raise CompileError(
            "the index of a tuple must be known at compile time: loop over its items"
        )

    def _call(self, node: ast.Call) -> Value:
        receiver: list[Value] = []
        if isinstance(node.func, ast.Attribute):
            owner, name = self.value(node.func.value), node.func.attr
            receiver = [owner] if is_numeric(owner) and name in arrays.METHODS else []
            callee = name if receiver else self._attribute(owner, node.func)
        else:
            callee = self.value(node.func)
        if callee is ops.on_device:
            self._observations.call(node, callee, [])
            later = [partial(self.value, arg) for arg in node.args]
            by_name = {str(word.arg): partial(self.value, word.value) for word in node.keywords}
            return _apply("on_device", pinning.pin, [self._program.tracer, *later], by_name)
        if any(callee is function for function in (zip, enumerate, reversed)):
            self._require_consumed(node)
        data = self._program.registry.data(callee)
        is_user_function = isinstance(callee, Closure) and not callee.definition.source.is_library
        args = self._items(
            node.args, consumed=not (is_user_function or data or isinstance(callee, HeapObject))
        )
        if any(keyword.arg is None for keyword in node.keywords):
            raise CompileError("`**` arguments are not in the language")
        kwargs = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        called = ast.unparse(node.func)
        if isinstance(callee, Hashable):
            self._observations.call(node, data or callee, [*receiver, *args])
        if receiver:
            return self._numpy(called, arrays.METHODS[name], [*receiver, *args], kwargs)
        if isinstance(callee, Closure | HeapObject):
            return self._frame.call(self._program, callee, args, kwargs)
        if data:
            return records.construct(self._program, data, args, kwargs)
        if callable(callee) and isinstance(callee, Hashable):
            if callee in _DEVICES:
                return _apply(called, _DEVICES[callee], args, kwargs)
            if callee in BUILTINS:
                return _apply(called, BUILTINS[callee], [self._frame, *args], kwargs)
            if callee in arrays.FUNCTIONS:
                return self._numpy(called, arrays.FUNCTIONS[callee], args, kwargs)
            raise CompileError(
                f"{called} cannot be compiled: use lissom.ops, or give it @lissom.function"
            )
        raise CompileError(f"{describe(callee)} cannot be called")

    def _numpy(
        self, name: str, function: Callable[..., Value], args: list[Value], kwargs: dict[str, Value]
    ) -> Value:
        spell = partial(expand_iterators, self._program)
        keywords = {keyword: spell(value) for keyword, value in kwargs.items()}
        return _apply(name, function, [self._program.tracer, *map(spell, args)], keywords)


def _apply(
    name: str, function: Callable[..., Value], args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise CompileError(f"{name}: {error}") from None
    return function(*args, **kwargs)
