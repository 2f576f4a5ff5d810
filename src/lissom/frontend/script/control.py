"""Builds `If` nodes, and the IR functions that calls and jumps go to."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from lissom.compiler import sym
from lissom.compiler.graph import ir
from lissom.compiler.graph.control import Call, If, Unreachable
from lissom.compiler.graph.op import symbols_in
from lissom.compiler.graph.rewrite import prune
from lissom.compiler.graph.types import IntType, Type
from lissom.compiler.sym import Dim, Symbol
from lissom.frontend.script import passing, types
from lissom.frontend.script.definitions import source_name
from lissom.frontend.script.lattice import TypeJoiner
from lissom.frontend.script.program import PathEnds, ProgramState
from lissom.frontend.script.source import Location
from lissom.frontend.script.types import NEVER, ScriptType
from lissom.frontend.script.values import Value, integer, type_of
from lissom.frontend.tensors.joining import trace_block
from lissom.frontend.tensors.tracer import escape

Arm = Callable[[], Value]


def trace_if(
    program: ProgramState, condition: Dim, then: Arm, otherwise: Arm, names: Sequence[str] = ()
) -> Value:
    """Traces both arms and joins their values.

    With `names`, each arm returns those variables as a tuple, and messages can name them.
    """
    if isinstance(condition, int):
        return then() if condition else otherwise()
    tracer = program.tracer
    arms = [trace_block(tracer, lambda: program.attempt(then))]
    arms += [trace_block(tracer, lambda: program.attempt(otherwise))]
    local = arms[0].local_symbols | arms[1].local_symbols
    first, second = (type_of(arm.outcome) for arm in arms)
    joiner = TypeJoiner(program, "b", lambda symbol: symbol not in local)
    type_ = joiner.join(first, second, names)
    patterns = types.ir_types(type_)
    outer = _unchanged(patterns, joiner.sizes.symbols)
    blocks = [arm.finish(lambda x: results(program, x, type_, dict(outer))) for arm in arms]
    op = If(*passing.instantiate(program, patterns, outer), condition=condition)
    return passing.rebuild(program, type_, iter(tracer.builder.emit_node(op, (), blocks)))


def _unchanged(patterns: Sequence[Type], free: Sequence[Symbol] = ()) -> passing.Sizes:
    """Maps each symbol of `patterns` to itself, except for `ANY` and the `free` ones."""
    return {s: s for s in symbols_in(tuple(patterns)) if not types.is_any(s) and s not in free}


def results(
    program: ProgramState,
    outcome: Value,
    type_: ScriptType,
    sizes: passing.Sizes,
    what: str = "the value",
) -> Sequence[ir.Value]:
    """The results of a block whose path ends with `outcome`, converted to `type_`."""
    if outcome is not NEVER:
        return passing.flatten(program, outcome, type_, sizes, what)
    op = Unreachable(*passing.instantiate(program, types.ir_types(type_), sizes))
    return program.tracer.builder.emit_node(op) if op.results else ()


def fail_unless(program: ProgramState, condition: Dim, message: str, *values: Dim) -> None:
    """Adds a run-time check. One that can never hold ends the path, but still compiles."""
    program.tracer.builder.require(
        condition, f"{escape(str(program.location))}: {message}", *values
    )
    if condition == 0:
        raise PathEnds


def parameters(program: ProgramState, patterns: Sequence[Type]) -> list[ir.Value]:
    """Makes parameters of these types, with a fresh symbol for each `ANY`."""
    return [*map(ir.Value, passing.instantiate(program, patterns, _unchanged(patterns))[0])]


@dataclass
class Instance:
    """A source function, specialised for some argument types.

    It becomes one IR function, plus one for each point at which its paths join. All of them return
    the instance's result and receive its `sizes`, so going from one to the next is a tail call.
    """

    program: ProgramState
    key: Hashable
    name: str
    location: Location
    sizes: tuple[Symbol, ...]
    _pending: deque[Callable[[], None]] = field(default_factory=deque)

    def trace(
        self, type_: ScriptType, names: Sequence[str], body: Callable[[Value], Value]
    ) -> None:
        self._function(self.name, type_, names, body)
        while self._pending:
            self._pending.popleft()()

    def expect_result(self, type_: ScriptType) -> None:
        self.program.widen(self.key, type_, set(self.sizes))

    def _identity(self) -> passing.Sizes:
        return {symbol: symbol for symbol in self.sizes}

    def _function(
        self, name: str, type_: ScriptType, names: Sequence[str], body: Callable[[Value], Value]
    ) -> None:
        program = self.program
        with program.new_function() as tracer:
            params = parameters(
                program, [*types.ir_types(type_), *map(IntType, self._extra_sizes(type_))]
            )
            params = _named(params, type_, names)

            def run() -> Value:
                with program.at(self.location):
                    outcome = body(passing.rebuild(program, type_, iter(params)))
                    program.widen(self.key, type_of(outcome), set(self.sizes))
                    return outcome

            outcome = program.attempt(run)
            with program.at(self.location):
                given = results(program, outcome, program.inferred(self.key), self._identity())
            block = prune(tracer.builder.finish(params, given))
        program.functions.append(ir.Function(name, block, public=False))

    def _extra_sizes(self, type_: ScriptType) -> list[Symbol]:
        """The instance's sizes that do not appear in `type_`, and so are passed separately."""
        dims = {dim for item in types.ir_types(type_) for dim in item.dims}
        return [symbol for symbol in self.sizes if symbol not in dims]

    def jump(
        self,
        point: Hashable,
        names: Sequence[str],
        variables: tuple[Value, ...],
        body: Callable[[Value], Value],
    ) -> Value:
        """Tail-calls the function that all jumps to `point` share, which `body` traces."""
        program, key = self.program, (self.key, point)
        type_ = program.widen(key, type_of(variables), set(self.sizes), names)
        if key not in program.traced:
            name = program.new_name(key, self.name)
            self._pending.append(lambda: self._function(name, program.inferred(key), names, body))
        arguments = passing.flatten(program, variables, type_, self._identity(), "a variable")
        for symbol in self._extra_sizes(type_):
            arguments += passing.flatten(program, integer(symbol), types.INT, {}, "a size")
        return call(program, program.traced[key], arguments, self.key, self._identity())


def _named(params: Sequence[ir.Value], type_: ScriptType, names: Sequence[str]) -> list[ir.Value]:
    """Names `params` after the variables that they carry, whose types are the tuple `type_`."""
    assert isinstance(type_, types.Tuple)
    labels = []
    for name, item in zip(names, type_.items, strict=True):
        stem, count = source_name(name), len(types.ir_types(item))
        labels += [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]
    labels += [f"size_{number}" for number in range(len(params) - len(labels))]
    return [ir.Value(param.type, name=label) for param, label in zip(params, labels, strict=True)]


def call(
    program: ProgramState,
    name: str,
    arguments: Sequence[ir.Value],
    key: Hashable,
    sizes: passing.Sizes,
) -> Value:
    """Calls an IR function of the instance `key`. `sizes` maps its symbols to the caller's."""
    result = program.inferred(key)
    op = Call(*passing.instantiate(program, types.ir_types(result), sizes), function=name)
    return passing.rebuild(program, result, iter(program.tracer.builder.emit_node(op, arguments)))


def sizes_in(type_: ScriptType) -> tuple[Symbol, ...]:
    dims = [dim for item in types.ir_types(type_) for dim in item.dims if not types.is_any(dim)]
    return tuple(sorted(sym.symbols(*dims), key=str))
