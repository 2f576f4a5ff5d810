"""Constructs records, the values of `@lissom.data` types, and reads their tags and fields."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from lissom.compiler import sym
from lissom.compiler.graph.control import Construct, ReadTag
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import CompileError
from lissom.frontend.script import lattice, passing, types
from lissom.frontend.script.control import fail_unless, trace_if
from lissom.frontend.script.definitions import DataDefinition
from lissom.frontend.script.program import ProgramState
from lissom.frontend.script.types import ListLiteral, ScriptType
from lissom.frontend.script.values import Closure, HeapObject, Value, from_python, type_of


def captured(program: ProgramState, item: object) -> Value:
    """Converts a global or captured Python object to a value."""
    item = from_python(item)
    if isinstance(item, tuple):
        return type(item)([captured(program, part) for part in item])
    if function := program.registry.function(item):
        return Closure(function)
    if definition := program.registry.data(type(item)):
        fields = {name: captured(program, getattr(item, name)) for name in definition.fields}
        return construct(program, definition, [], fields)
    return item


def construct(
    program: ProgramState,
    definition: DataDefinition,
    args: Sequence[Value],
    kwargs: Mapping[str, Value],
) -> HeapObject:
    names = list(definition.fields)
    given = dict(zip(names, args, strict=False))
    defaults = {
        field.name: captured(program, field.default)
        for field in (dataclasses.fields(definition.python) if definition.python else ())
        if field.default is not dataclasses.MISSING
    }
    values = {**defaults, **given, **kwargs}
    if len(args) > len(names) or set(values) != set(names) or set(given) & set(kwargs):
        raise CompileError(f"{definition.name} takes the fields ({', '.join(names)}), each once")
    generic = types.DataVariant(definition, tuple(map(types.TypeVariable, definition.parameters)))
    found = defaultdict(list)
    for name, pattern in program.annotations.fields(generic).items():
        for variable, type_ in _constraints(program, pattern, type_of(values[name])):
            found[variable].append(type_)
    arguments = tuple(lattice.common_stored(program, found[v]) for v in generic.arguments)
    variant = types.DataVariant(definition, arguments)
    fields = [
        passing.box(program, values[name], type_, f"field {name!r} of {definition.name}")
        for name, type_ in program.annotations.fields(variant).items()
    ]
    record = program.tracer.builder.emit(Construct(program.registry.tag(definition)), *fields)
    return HeapObject(types.Union(frozenset([variant])), record)


def _constraints(
    program: ProgramState, pattern: ScriptType, type_: ScriptType
) -> Iterator[tuple[ScriptType, ScriptType]]:
    """Matches `pattern` against `type_`. Yields each type variable and a type it must cover."""
    pairs: list[tuple[ScriptType, ScriptType]] = []
    if isinstance(type_, types.KnownFunction) or getattr(type_, "container", None) is ListLiteral:
        type_ = type_ if isinstance(pattern, types.Tuple) else lattice.stored(program, type_)
    match pattern, type_:
        case types.TypeVariable(), _:
            yield pattern, type_
        case types.Tuple(), types.Tuple():
            pairs += zip(pattern.items, type_.items, strict=False)
        case types.FunctionType(), types.FunctionType():
            pairs += zip(pattern.parameters, type_.parameters, strict=False)
            pairs.append((pattern.result, type_.result))
        case types.Union(), types.Union():
            for wanted in variants(program, pattern):
                for actual in (v for v in type_.variants if v.definition is wanted.definition):
                    pairs += zip(wanted.arguments, actual.arguments, strict=True)
    for pair in pairs:
        yield from _constraints(program, *pair)


def variants(program: ProgramState, union: types.HeapType) -> list[types.DataVariant]:
    """The variants of `union`, in an order that is the same in every compilation."""
    assert isinstance(union, types.Union)
    by_name = sorted(union.variants, key=lambda v: (v.definition.name, list(v.definition.fields)))
    return sorted(by_name, key=lambda variant: program.registry.tag(variant.definition))


def is_variant(program: ProgramState, record: HeapObject, definition: DataDefinition) -> Dim:
    possible = [variant.definition for variant in variants(program, record.type)]
    if definition not in possible or len(possible) == 1:
        return int(definition in possible)
    tags = [program.registry.tag(each) for each in possible]
    tag = Symbol(program.tracer.fresh_name(), min(tags), max(tags))
    program.tracer.builder.emit_node(ReadTag(tag), [record.value])
    return sym.equal(tag, program.registry.tag(definition))


def fields(
    program: ProgramState, record: HeapObject, variant: types.DataVariant
) -> dict[str, Value]:
    """The fields of a record that is known to be of `variant`."""
    field_types = program.annotations.fields(variant)
    return dict(
        zip(
            field_types, passing.unpack(program, record.value, [*field_types.values()]), strict=True
        )
    )


def field(program: ProgramState, record: HeapObject, name: str) -> Value:
    """`record.name`. It is a run-time error if the record is of a type without that field."""
    having = [v for v in variants(program, record.type) if name in v.definition.fields]
    if not having:
        raise CompileError(f"{record.type} has no field {name!r}")

    def read(remaining: Sequence[types.DataVariant]) -> Value:
        first, *rest = remaining
        holds = is_variant(program, record, first.definition)
        if rest:
            return trace_if(
                program, holds, lambda: fields(program, record, first)[name], lambda: read(rest)
            )
        fail_unless(program, holds, f"the value has no field {name!r}")
        return fields(program, record, first)[name]

    return read(having)
