"""Traces a program from its public functions, and converts their inputs and results."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence

import numpy.typing as npt

from lissom.compiler.graph import ir
from lissom.compiler.graph.control import Unpack
from lissom.compiler.graph.op import symbols_in
from lissom.compiler.graph.rewrite import prune
from lissom.compiler.graph.types import TensorType
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import CompileError
from lissom.frontend.options import plain_array
from lissom.frontend.script import calls, control, lattice, passing, records, types
from lissom.frontend.script.aliasing.check import refuse_visible_updates
from lissom.frontend.script.definitions import FunctionDefinition
from lissom.frontend.script.program import ProgramState
from lissom.frontend.script.source import Location, SourceError, SourceFile
from lissom.frontend.script.text_file import read_definitions
from lissom.frontend.script.types import NEVER, ScriptType
from lissom.frontend.script.values import Closure, DemotedTensor, Value, as_tensor, type_of
from lissom.frontend.tensors.joining import types_of
from lissom.language.annotations import ElementType
from lissom.language.decorators import ScriptFunction
from lissom.runtime import program as layouts

_RECURSION_LIMIT = 20_000
"""Tracing nests a dozen Python calls for each branch, unrolled iteration and call on a path."""

Params = Mapping[str, npt.ArrayLike]
Shapes = Mapping[str, Sequence[int | str]]


def import_functions(
    functions: Sequence[ScriptFunction], params: Params, shapes: Shapes
) -> ir.Module:
    """Each function is public under its name, and the first is also `main`."""
    if any(other._python.__name__ == "main" for other in set(functions) - {functions[0]}):
        raise CompileError("the first function is `main`, so no other can have that name")
    program = ProgramState(calls.box_closure)
    definitions = [program.registry.function(function) for function in dict.fromkeys(functions)]
    return _trace(program, [*filter(None, definitions)], params, shapes)


def import_text(source: SourceFile, tree: ast.Module, params: Params, shapes: Shapes) -> ir.Module:
    """Imports a `.lir` program. Fully annotated functions with no leading `_` are public."""
    program = ProgramState(calls.box_closure)
    defined = read_definitions(source, tree, {}).values()
    named = [d for d in defined if isinstance(d, FunctionDefinition) and not d.name.startswith("_")]
    if not named:
        raise CompileError(f"{source.filename} defines no public function")
    public = [d for d in named if d.name == "main" or _can_be_public(program, d)]
    return _trace(program, public or named, params, shapes)


def _can_be_public(program: ProgramState, definition: FunctionDefinition) -> bool:
    stated = [program.annotations.of(definition, parameter) for parameter in definition.parameters]
    result = program.annotations.of(definition, None) or types.NONE
    return all(
        type_ is not None
        and not any(
            isinstance(part, types.TypeVariable | types.FunctionType) for part in types.parts(type_)
        )
        for type_ in (*stated, result)
    )


@contextlib.contextmanager
def _deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    except RecursionError:
        raise CompileError(
            "the program nests too deeply, or a constant or type is defined by itself"
        ) from None
    finally:
        sys.setrecursionlimit(limit)


def _trace(
    program: ProgramState, definitions: Sequence[FunctionDefinition], params: Params, shapes: Shapes
) -> ir.Module:
    names = [definition.name for definition in definitions]
    if len(set(names)) < len(names):
        raise CompileError(f"the functions need distinct names, not {', '.join(names)}")
    inputs = {parameter.arg for definition in definitions for parameter in definition.parameters}
    for name in {*params, *shapes} - inputs:
        raise CompileError(
            f"there is no input {name!r}: the inputs are {', '.join(sorted(inputs))}"
        )

    def one_pass() -> ir.Module:
        boundary = _EntryBuilder(program, params, shapes)
        public = [boundary.function(definition) for definition in definitions]
        if "main" not in names:
            public.insert(0, dataclasses.replace(public[0], name="main"))
        return ir.Module((*public, *program.functions), tuple(boundary.layouts))

    with _deep_recursion():
        module = program.until_stable(one_pass)
        closures = list(dict.fromkeys(type_.definition for type_, _ in program.boxed_closures))
        refuse_visible_updates(definitions, program.observations, closures)
    classes = tuple(definition.python for definition in program.registry.tags if definition.python)
    return dataclasses.replace(module, classes=classes, fixed_names=tuple(sorted(params)))


class _EntryBuilder:
    def __init__(self, program: ProgramState, params: Params, shapes: Shapes) -> None:
        self._program, self._params, self._shapes = program, params, shapes
        self.layouts: list[layouts.Layout] = []
        self._numbers: dict[ScriptType, int] = {}

    def function(self, definition: FunctionDefinition) -> ir.Function:
        program = self._program
        with program.new_function() as tracer, program.at(definition.location):
            parameters = [p for p in definition.parameters if p.arg not in self._params]
            input_types = [self._input_type(definition, parameter) for parameter in parameters]
            unnamed = control.parameters(program, [*map(types.boxed_type, input_types)])
            inputs = [
                ir.Value(v.type, name=p.arg) for v, p in zip(unnamed, parameters, strict=True)
            ]
            described = [*map(self._layout_unless_tensor, input_types)]
            results: list[ir.Value] = []

            def body() -> None:
                with program.at(definition.location):
                    outcome = self._call(definition, inputs, input_types)
                    several = type(outcome) is tuple and len(outcome) > 1
                    for value in outcome if several else [] if outcome is None else [outcome]:
                        result = (
                            as_tensor(tracer, value) if isinstance(value, DemotedTensor) else value
                        )
                        type_ = lattice.stored(program, type_of(result))
                        results.append(passing.box(program, result, type_, "the result"))
                        described.append(self._layout_unless_tensor(type_))

            program.attempt(body)
            block = prune(tracer.builder.finish(inputs, results))
        count = len(results)
        names = ("output",) if count == 1 else tuple(f"output{n}" for n in range(count))
        return ir.Function(definition.name, block, names, layouts=tuple(described))

    def _call(
        self,
        definition: FunctionDefinition,
        inputs: Sequence[ir.Value],
        input_types: Sequence[ScriptType],
    ) -> Value:
        bound = set(symbols_in(types_of(inputs)))
        given = {
            v.name: self._unbox_input(type_, v, bound)
            for v, type_ in zip(inputs, input_types, strict=True)
        }
        for name, fixed in self._params.items():
            given.setdefault(name, records.captured(self._program, _fixed_value(fixed)))
        values = [given[parameter.arg] for parameter in definition.parameters]
        positional = len(values) - len(definition.node.args.kwonlyargs)
        keywords = {p.arg: given[p.arg] for p in definition.node.args.kwonlyargs}
        return calls.call(self._program, Closure(definition), values[:positional], keywords)

    def _unbox_input(self, type_: ScriptType, value: ir.Value, bound: set[Symbol]) -> Value:
        """Unboxes an input. The VM has checked the named sizes inside its tuples too."""
        if not isinstance(type_, types.Tuple):
            return passing.unbox(self._program, type_, value)
        parts = types_of(control.parameters(self._program, [*map(types.boxed_type, type_.items)]))
        fresh = tuple(symbol for symbol in symbols_in(parts) if symbol not in bound)
        bound.update(fresh)
        fields = self._program.tracer.builder.emit_node(Unpack(parts, fresh), [value])
        return tuple(
            [self._unbox_input(*pair, bound) for pair in zip(type_.items, fields, strict=True)]
        )

    def _input_type(self, definition: FunctionDefinition, parameter: ast.arg) -> ScriptType:
        type_ = self._program.annotations.of(definition, parameter)
        location, name = Location(definition.source, parameter), parameter.arg
        if type_ is None or types.is_generic(type_):
            raise SourceError(
                location, f"the input {name!r} needs a full type, such as lissom.f32['n', 4]"
            )
        if name not in self._shapes:
            key = f"{definition.name}.{name}"
            if type_ == types.FLOAT and key not in self._program.float64_inputs:
                return types.Real(key)
            return type_
        shape = tuple(self._shapes[name])
        if not isinstance(type_, TensorType) or len(shape) != type_.rank:
            raise SourceError(
                location, f"shapes gives {name!r} the shape {shape}, but it is {type_}"
            )
        return self._program.annotations.read(ElementType("", type_.dtype)[shape], {}, {})

    def _layout_unless_tensor(self, type_: ScriptType) -> int | None:
        return (
            None
            if isinstance(type_, TensorType | types.Integer | types.Real)
            else self._layout(type_)
        )

    def _layout(self, type_: ScriptType) -> int:
        if type_ not in self._numbers:
            # It gets its number first, since a data type may contain itself.
            self._numbers[type_] = number = len(self.layouts)
            self.layouts.append(layouts.StringLayout())
            self.layouts[number] = self._describe(type_)
        return self._numbers[type_]

    def _describe(self, type_: ScriptType) -> layouts.Layout:
        program = self._program
        match type_:
            case types.String():
                return layouts.StringLayout()
            case types.Tuple():
                return layouts.TupleLayout(tuple(map(self._layout, type_.items)))
            case types.Union():
                variants = records.variants(program, type_)
                return layouts.DataLayout(tuple(map(self._variant, variants)), type_.is_list)
            case types.FunctionType() | types.UntypedClosures():
                raise CompileError("a function cannot be an input or a result of an executable")
        tensor = types.boxed_type(type_)
        if isinstance(tensor, TensorType):
            return layouts.TensorLayout(tensor.dtype, tuple(map(_dimension, tensor.shape)))
        assert type_ in (types.NONE, NEVER), type_
        return layouts.TupleLayout(())

    def _variant(self, variant: types.DataVariant) -> layouts.Variant:
        fields = self._program.annotations.fields(variant).items()
        described = tuple((name, self._layout(type_)) for name, type_ in fields)
        tag = self._program.registry.tag(variant.definition)
        return layouts.Variant(tag, variant.definition.name, described)


def _fixed_value(item: object) -> object:
    return plain_array(item) if hasattr(item, "__array__") else item


def _dimension(dim: Dim) -> int | str | None:
    return dim if isinstance(dim, int) else None if types.is_any(dim) else str(dim)
