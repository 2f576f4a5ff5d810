"""The state of tracing a whole program, and the fixed-point iteration that infers its types.

A pass traces everything that the entry points reach. The type at each join, and of each result,
only widens. A pass in which nothing widens is the last, and its IR is consistent. In earlier passes
a call whose result type is still unknown ends its path. So does an error, since wider types may
remove it.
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
from lissom.frontend.script.annotations import Annotations
from lissom.frontend.script.definitions import FunctionDefinition
from lissom.frontend.script.lattice import SCALAR, TypeJoiner
from lissom.frontend.script.observations import Observations
from lissom.frontend.script.registry import Registry
from lissom.frontend.script.source import Location, SourceError, errors_at
from lissom.frontend.script.types import NEVER, ScriptType
from lissom.frontend.script.values import Closure, Float64Needed, Value
from lissom.frontend.tensors import Tracer

T = TypeVar("T")

_MAX_PASSES = 300


class PathEnds(Exception):  # noqa: N818
    """Control does not get past this point."""


class Restart(Exception):  # noqa: N818
    """The types inferred so far are wrong, not just too narrow, so inference starts again."""


class ProgramState:
    def __init__(
        self, box_closure: Callable[[ProgramState, Closure, types.FunctionType], ir.Value]
    ) -> None:
        self.box_closure = box_closure
        """`calls.box_closure`. It is passed in because `calls` imports the modules that need it."""
        self.registry = Registry()
        self.annotations = Annotations(self.registry)
        self.list_of = self.annotations.list_of
        self.recursive: set[FunctionDefinition] = set()
        self.float64_inputs: set[str] = set()
        self.closure_samples: dict[FunctionDefinition, types.KnownFunction] = {}
        self.boxed_closures: dict[tuple[types.KnownFunction, types.FunctionType], None] = {}
        """The closures boxed in any pass. A loop may box one after the code that calls it."""
        self._signatures: dict[FunctionDefinition, types.FunctionType] = {}
        self._restart_types: dict[Hashable, ScriptType] = {}
        self._inferred: dict[Hashable, ScriptType] = {}
        self._start_pass()

    def _start_pass(self) -> None:
        self.tracer = Tracer()
        self.location: Location | None = None
        self.functions: list[ir.Function] = []
        self.traced: dict[Hashable, str] = {}
        """The IR function for each instance, join or closure that this pass has met."""
        self.active: list[tuple[FunctionDefinition, ScriptType | None]] = []
        """The functions being traced, each with its parameters' types unless it is inlined."""
        self.observations = Observations()
        self.inlined: Counter[FunctionDefinition] = Counter()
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
                self._inferred = dict(self._restart_types)
                continue
            if not self._widened:
                if self._errors:
                    raise self._errors[0]
                return result
        raise CompileError("the program's types keep growing: annotate its recursive functions")

    def inferred(self, key: Hashable) -> ScriptType:
        return self._inferred.get(key, NEVER)

    def widen(
        self, key: Hashable, type_: ScriptType, sizes: Set[Symbol], names: Sequence[str] = ()
    ) -> ScriptType:
        """Joins `type_` into the type inferred for `key`, which may use the symbols in `sizes`."""
        joiner, old = TypeJoiner(self, "j", sizes.__contains__), self.inferred(key)
        new = joiner.join(old, type_, names)
        if joiner.promoted:
            # A number was promoted, such as `0` to a float, so the lists that hold it are mistyped.
            final = self.list_of(SCALAR)
            self._restart_types[key] = types.map_leaves(
                new, lambda x: NEVER if isinstance(x, types.HeapType) and x != final else x
            )
            raise Restart
        self._widened |= new != old
        self._inferred[key] = new
        return new

    def boxed_closure_type(self, function: types.KnownFunction) -> ScriptType:
        definition = function.definition
        self.closure_samples[definition] = function
        if definition in self._signatures:
            return self._signatures[definition]
        stated = [self.annotations.of(definition, p) for p in (*definition.parameters, None)]
        concrete = [types.without_sizes(k) for k in stated if k and not types.is_generic(k)]
        if len(concrete) < len(stated):
            return types.UntypedClosures(frozenset([definition]))
        return types.FunctionType(tuple(concrete[:-1]), concrete[-1])

    def record_boxed_closure(
        self, function: types.KnownFunction, signature: types.FunctionType
    ) -> None:
        key = (function, signature)
        self._widened |= key not in self.boxed_closures
        self.boxed_closures[key] = None

    def set_signature(
        self, closures: types.UntypedClosures, signature: types.FunctionType
    ) -> NoReturn:
        self._signatures.update(dict.fromkeys(closures.definitions, signature))
        raise Restart

    def new_name(self, key: Hashable, stem: str) -> str:
        """Names a private function. The dot avoids clashes with the public ones."""
        taken = set(self.traced.values())
        names = (f"{stem}.{number}" for number in itertools.count())
        self.traced[key] = next(name for name in names if name not in taken)
        return self.traced[key]

    @contextlib.contextmanager
    def at(self, location: Location) -> Iterator[None]:
        """Attributes compile and run-time errors to `location`, or in the prelude to its caller."""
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
        """Returns the value of `trace`, or `NEVER` if its path ends or has an error."""
        try:
            return trace()
        except PathEnds:
            return NEVER
        except SourceError as error:
            self._errors.append(error)
            return NEVER
