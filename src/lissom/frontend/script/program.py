"""The state of tracing a whole program, and the repetition that infers its types.

A pass traces everything that the entry points reach. The type at each join, and of each result,
only widens, and a pass in which nothing widens is the last: its IR is consistent. Until then a
call whose result is still unknown ends its path, and so does a mistake, which may be one only for
the narrow types of an early pass.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from typing import NoReturn, TypeVar

from lissom.compiler.graph import ir
from lissom.compiler.sym import Symbol
from lissom.errors import CompileError
from lissom.frontend.script import types
from lissom.frontend.script.aliasing.observations import Observations
from lissom.frontend.script.annotations import Annotations
from lissom.frontend.script.definitions import Definition
from lissom.frontend.script.lattice import SCALAR, Joiner
from lissom.frontend.script.registry import Registry
from lissom.frontend.script.source import Location, SourceError, errors_at
from lissom.frontend.script.types import NEVER, Kind
from lissom.frontend.script.values import Closure, Float64Needed, Value
from lissom.frontend.tensors import Tracer

T = TypeVar("T")

_MAX_PASSES = 300


class PathEnds(Exception):  # noqa: N818
    """Control does not get past this point."""


class Restart(Exception):  # noqa: N818
    """Something was learnt that makes the types inferred so far wrong, not just narrow."""


class Program:
    def __init__(
        self, box_closure: Callable[[Program, Closure, types.Signature], ir.Value]
    ) -> None:
        self.box_closure = box_closure
        """Boxing a closure traces its function, which everything else here is needed for."""
        self.registry = Registry()
        self.annotations = Annotations(self.registry)
        self.list_of = self.annotations.list_of
        self.recursive: set[Definition] = set()
        self.float64_inputs: set[str] = set()
        self.closure_samples: dict[Definition, types.Function] = {}
        self.boxed_closures: dict[tuple[types.Function, types.Signature], None] = {}
        """Those of all passes, because a loop may box one after the code that it matters to."""
        self._signatures: dict[Definition, types.Signature] = {}
        self._seeds: dict[Hashable, Kind] = {}
        self._inferred: dict[Hashable, Kind] = {}
        self._start_pass()

    def _start_pass(self) -> None:
        self.tracer = Tracer()
        self.location: Location | None = None
        self.functions: list[ir.Function] = []
        self.traced: dict[Hashable, str] = {}
        """The IR function for each instance, join or closure that this pass has met."""
        self.active: list[tuple[Definition, Kind | None]] = []
        """The functions being traced, each with its parameters' types unless it is inlined."""
        self.observations = Observations()
        self.inlined: Counter[Definition] = Counter()
        self._errors: list[SourceError] = []
        self._widened = False

    def until_stable(self, trace: Callable[[], T]) -> T:
        for _ in range(_MAX_PASSES):
            self._start_pass()
            try:
                result = trace()
            except (Restart, Float64Needed) as reason:
                if isinstance(reason, Float64Needed):
                    self.float64_inputs.update(reason.args)
                self._inferred = dict(self._seeds)
                continue
            if not self._widened:
                if self._errors:
                    raise self._errors[0]
                return result
        raise CompileError("the program's types keep growing: annotate its recursive functions")

    def inferred(self, key: Hashable) -> Kind:
        return self._inferred.get(key, NEVER)

    def widen(
        self, key: Hashable, kind: Kind, sizes: Set[Symbol], names: Sequence[str] = ()
    ) -> Kind:
        """The type at `key`, now covering `kind` too. It may refer to the symbols in `sizes`."""
        joiner, old = Joiner(self, "j", sizes.__contains__), self.inferred(key)
        new = joiner.join(old, kind, names)
        if joiner.promoted:
            # A `0` has turned out to be a float, say, so lists that it went into are not of ints.
            final = self.list_of(SCALAR)
            self._seeds[key] = types.map_leaves(
                new, lambda x: NEVER if isinstance(x, types.ObjectKind) and x != final else x
            )
            raise Restart
        self._widened |= new != old
        self._inferred[key] = new
        return new

    def boxed_function(self, function: types.Function) -> Kind:
        definition = function.definition
        self.closure_samples[definition] = function
        if definition in self._signatures:
            return self._signatures[definition]
        stated = [self.annotations.of(definition, p) for p in (*definition.parameters, None)]
        kinds = [types.without_sizes(k) for k in stated if k and not types.is_generic(k)]
        if len(kinds) < len(stated):
            return types.Undecided(frozenset([definition]))
        return types.Signature(tuple(kinds[:-1]), kinds[-1])

    def note_boxed(self, function: types.Function, signature: types.Signature) -> None:
        key = (function, signature)
        self._widened |= key not in self.boxed_closures
        self.boxed_closures[key] = None

    def decide(self, closures: types.Undecided, signature: types.Signature) -> NoReturn:
        self._signatures.update(dict.fromkeys(closures.definitions, signature))
        raise Restart

    def new_name(self, key: Hashable, stem: str) -> str:
        """For a private function. The dot keeps it apart from the public ones."""
        taken = set(self.traced.values())
        names = (f"{stem}.{number}" for number in itertools.count())
        self.traced[key] = next(name for name in names if name not in taken)
        return self.traced[key]

    @contextlib.contextmanager
    def at(self, location: Location) -> Iterator[None]:
        """Blames `location`, unless it is in a library, for mistakes and for run-time errors."""
        outer = self.location
        self.location = location = outer if outer and location.source.is_library else location
        try:
            with errors_at(location), self.tracer.on_behalf_of(str(location), str(location)):
                yield
        finally:
            self.location = outer

    @contextlib.contextmanager
    def new_function(self) -> Iterator[Tracer]:
        outer, self.tracer = self.tracer, Tracer()
        try:
            yield self.tracer
        finally:
            self.tracer = outer

    def attempt(self, trace: Callable[[], Value]) -> Value:
        """What `trace` gives, or `NEVER` if its path ends."""
        try:
            return trace()
        except PathEnds:
            return NEVER
        except SourceError as error:
            self._errors.append(error)
            return NEVER
