"""Branches, and the functions that calls and jumps go to."""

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
from lissom.frontend.script.lattice import Joiner
from lissom.frontend.script.program import PathEnds, Program
from lissom.frontend.script.source import Location
from lissom.frontend.script.types import NEVER, Kind
from lissom.frontend.script.values import Value, integer, kind_of
from lissom.frontend.tensors.joining import trace_block
from lissom.frontend.tensors.tracer import escape

Path = Callable[[], Value]


def split(
    program: Program, condition: Dim, then: Path, otherwise: Path, names: Sequence[str] = ()
) -> Value:
    """The value of one path or the other. With `names`, both give those variables as a tuple."""
    if isinstance(condition, int):
        return then() if condition else otherwise()
    tracer = program.tracer
    arms = [trace_block(tracer, lambda: program.attempt(then))]
    arms += [trace_block(tracer, lambda: program.attempt(otherwise))]
    local = arms[0].local_symbols | arms[1].local_symbols
    first, second = (kind_of(arm.outcome) for arm in arms)
    joiner = Joiner(program, "b", lambda symbol: symbol not in local)
    kind = joiner.join(first, second, names)
    patterns = types.ir_types(kind)
    outer = _unchanged(patterns, joiner.sizes.symbols)
    blocks = [arm.finish(lambda x: results(program, x, kind, dict(outer))) for arm in arms]
    op = If(*passing.instantiate(program, patterns, outer), condition=condition)
    return passing.rebuild(program, kind, iter(tracer.builder.emit_node(op, (), blocks)))


def _unchanged(patterns: Sequence[Type], free: Sequence[Symbol] = ()) -> passing.Sizes:
    """Maps each symbol of `patterns` to itself, except for `ANY` and the `free` ones."""
    return {s: s for s in symbols_in(tuple(patterns)) if not types.is_any(s) and s not in free}


def results(
    program: Program, outcome: Value, kind: Kind, sizes: passing.Sizes, what: str = "the value"
) -> Sequence[ir.Value]:
    """What a block gives, for a path that has that `outcome`."""
    if outcome is not NEVER:
        return passing.flatten(program, outcome, kind, sizes, what)
    op = Unreachable(*passing.instantiate(program, types.ir_types(kind), sizes))
    return program.tracer.builder.emit_node(op) if op.results else ()


def fail_unless(program: Program, condition: Dim, message: str, *values: Dim) -> None:
    """A check that is an error only if it runs, even when it can never hold."""
    program.tracer.builder.require(
        condition, f"{escape(str(program.location))}: {message}", *values
    )
    if condition == 0:
        raise PathEnds


def parameters(program: Program, patterns: Sequence[Type]) -> list[ir.Value]:
    """Values of these types. Their symbols keep their names, but for `ANY`."""
    return [*map(ir.Value, passing.instantiate(program, patterns, _unchanged(patterns))[0])]


@dataclass
class Instance:
    """A function of the source, for some types of arguments.

    It is one IR function, and one more for each point at which its paths join. All of them give
    the instance's result and know its `sizes`, so going from one to the next is a tail call.
    """

    program: Program
    key: Hashable
    name: str
    location: Location
    sizes: tuple[Symbol, ...]
    _pending: deque[Callable[[], None]] = field(default_factory=deque)

    def trace(self, kind: Kind, names: Sequence[str], body: Callable[[Value], Value]) -> None:
        self._function(self.name, kind, names, body)
        while self._pending:
            self._pending.popleft()()

    def expect_result(self, kind: Kind) -> None:
        self.program.widen(self.key, kind, set(self.sizes))

    def _identity(self) -> passing.Sizes:
        return {symbol: symbol for symbol in self.sizes}

    def _function(
        self, name: str, kind: Kind, names: Sequence[str], body: Callable[[Value], Value]
    ) -> None:
        program = self.program
        with program.new_function() as tracer:
            params = parameters(program, [*types.ir_types(kind), *map(IntType, self._unsaid(kind))])
            params = _named(params, kind, names)

            def run() -> Value:
                with program.at(self.location):
                    outcome = body(passing.rebuild(program, kind, iter(params)))
                    program.widen(self.key, kind_of(outcome), set(self.sizes))
                    return outcome

            outcome = program.attempt(run)
            with program.at(self.location):
                given = results(program, outcome, program.inferred(self.key), self._identity())
            block = prune(tracer.builder.finish(params, given))
        program.functions.append(ir.Function(name, block, public=False))

    def _unsaid(self, kind: Kind) -> list[Symbol]:
        """The sizes that a value of `kind` does not reveal."""
        dims = {dim for item in types.ir_types(kind) for dim in item.dims}
        return [symbol for symbol in self.sizes if symbol not in dims]

    def jump(
        self,
        point: Hashable,
        names: Sequence[str],
        variables: tuple[Value, ...],
        body: Callable[[Value], Value],
    ) -> Value:
        """Goes on with `body`, in the one function that all jumps to `point` share."""
        program, key = self.program, (self.key, point)
        kind = program.widen(key, kind_of(variables), set(self.sizes), names)
        if key not in program.traced:
            name = program.new_name(key, self.name)
            self._pending.append(lambda: self._function(name, program.inferred(key), names, body))
        arguments = passing.flatten(program, variables, kind, self._identity(), "a variable")
        for symbol in self._unsaid(kind):
            arguments += passing.flatten(program, integer(symbol), types.INT, {}, "a size")
        return call(program, program.traced[key], arguments, self.key, self._identity())


def _named(params: Sequence[ir.Value], kind: Kind, names: Sequence[str]) -> list[ir.Value]:
    """`params` under the names of the variables, in the tuple `kind`, whose leaves they are."""
    assert isinstance(kind, types.Tuple)
    labels = []
    for name, item in zip(names, kind.items, strict=True):
        stem, count = name.rpartition(":")[2], len(types.ir_types(item))
        labels += [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]
    labels += [f"size_{number}" for number in range(len(params) - len(labels))]
    return [ir.Value(param.type, name=label) for param, label in zip(params, labels, strict=True)]


def call(
    program: Program, name: str, arguments: Sequence[ir.Value], key: Hashable, sizes: passing.Sizes
) -> Value:
    """Calls an IR function of the instance `key`, whose sizes stand for `sizes` here."""
    result = program.inferred(key)
    op = Call(*passing.instantiate(program, types.ir_types(result), sizes), function=name)
    return passing.rebuild(program, result, iter(program.tracer.builder.emit_node(op, arguments)))


def sizes_in(kind: Kind) -> tuple[Symbol, ...]:
    dims = [dim for item in types.ir_types(kind) for dim in item.dims if not types.is_any(dim)]
    return tuple(sorted(sym.symbols(*dims), key=str))
