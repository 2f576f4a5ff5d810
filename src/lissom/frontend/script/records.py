"""Makes values of data types, and looks inside them."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from lissom.compiler import sym
from lissom.compiler.graph.control import Construct, ReadTag
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import CompileError
from lissom.frontend.script import lattice, passing, types
from lissom.frontend.script.control import fail_unless, split
from lissom.frontend.script.definitions import DataDefinition
from lissom.frontend.script.program import Program
from lissom.frontend.script.types import Kind, ListLiteral
from lissom.frontend.script.values import Boxed, Closure, Value, from_python, kind_of


def captured(program: Program, item: object) -> Value:
    """A Python object that the program names, as a value."""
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
    program: Program, definition: DataDefinition, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Boxed:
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
    generic = types.Variant(definition, tuple(map(types.Variable, definition.parameters)))
    found = defaultdict(list)
    for name, pattern in program.annotations.fields(generic).items():
        for variable, kind in _evidence(program, pattern, kind_of(values[name])):
            found[variable].append(kind)
    arguments = tuple(lattice.common_stored(program, found[v]) for v in generic.arguments)
    variant = types.Variant(definition, arguments)
    fields = [
        passing.box(program, values[name], kind, f"field {name!r} of {definition.name}")
        for name, kind in program.annotations.fields(variant).items()
    ]
    record = program.tracer.builder.emit(Construct(program.registry.tag(definition)), *fields)
    return Boxed(types.Union(frozenset([variant])), record)


def _evidence(program: Program, pattern: Kind, kind: Kind) -> Iterator[tuple[Kind, Kind]]:
    """What the type variables in `pattern` must cover, for it to describe a value of `kind`."""
    pairs: list[tuple[Kind, Kind]] = []
    if isinstance(kind, types.Function) or getattr(kind, "container", None) is ListLiteral:
        kind = kind if isinstance(pattern, types.Tuple) else lattice.stored(program, kind)
    match pattern, kind:
        case types.Variable(), _:
            yield pattern, kind
        case types.Tuple(), types.Tuple():
            pairs += zip(pattern.items, kind.items, strict=False)
        case types.Signature(), types.Signature():
            pairs += zip(pattern.parameters, kind.parameters, strict=False)
            pairs.append((pattern.result, kind.result))
        case types.Union(), types.Union():
            for wanted in variants(program, pattern):
                for actual in (v for v in kind.variants if v.definition is wanted.definition):
                    pairs += zip(wanted.arguments, actual.arguments, strict=True)
    for pair in pairs:
        yield from _evidence(program, *pair)


def variants(program: Program, union: types.ObjectKind) -> list[types.Variant]:
    """In an order that is the same in every compilation."""
    assert isinstance(union, types.Union)
    by_name = sorted(union.variants, key=lambda v: (v.definition.name, list(v.definition.fields)))
    return sorted(by_name, key=lambda variant: program.registry.tag(variant.definition))


def is_variant(program: Program, record: Boxed, definition: DataDefinition) -> Dim:
    possible = [variant.definition for variant in variants(program, record.type)]
    if definition not in possible or len(possible) == 1:
        return int(definition in possible)
    tags = [program.registry.tag(each) for each in possible]
    tag = Symbol(program.tracer.fresh_name(), min(tags), max(tags))
    program.tracer.builder.emit_node(ReadTag(tag), [record.value])
    return sym.equal(tag, program.registry.tag(definition))


def fields(program: Program, record: Boxed, variant: types.Variant) -> dict[str, Value]:
    """The fields of a record that is known to be of `variant`."""
    kinds = program.annotations.fields(variant)
    return dict(zip(kinds, passing.unpack(program, record.value, [*kinds.values()]), strict=True))


def field(program: Program, record: Boxed, name: str) -> Value:
    """`record.name`. It is a run-time error if the record is of a type without that field."""
    having = [v for v in variants(program, record.type) if name in v.definition.fields]
    if not having:
        raise CompileError(f"{record.type} has no field {name!r}")

    def read(remaining: Sequence[types.Variant]) -> Value:
        first, *rest = remaining
        holds = is_variant(program, record, first.definition)
        if rest:
            return split(
                program, holds, lambda: fields(program, record, first)[name], lambda: read(rest)
            )
        fail_unless(program, holds, f"the value has no field {name!r}")
        return fields(program, record, first)[name]

    return read(having)
