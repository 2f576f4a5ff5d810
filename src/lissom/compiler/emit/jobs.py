"""The work of compiling one kernel, which is also the key of its entry in the cache."""

from __future__ import annotations

import dataclasses
import enum
import pickle
from dataclasses import dataclass

import numpy as np

from lissom.cache import keys, store
from lissom.compiler.backends.backend import AnyBackend, CompiledKernel, GeneratedKernel
from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.graph.structure import Data
from lissom.compiler.kernels.source import KernelSource
from lissom.compiler.loop.schedule import Primitive, Schedule
from lissom.compiler.sym import Expr, Symbol
from lissom.forks import cached_property

_PACKAGE = __name__.partition(".")[0]
_SECONDS = {Access.CONTRACTION: 0.06, Access.WINDOW: 0.06, Access.REDUCTION: 0.01}
"""What an operator of each kind typically adds to a kernel's compile time."""
_LEAST_SECONDS = 0.005


@dataclass(frozen=True, eq=False)
class KernelJob:
    name: str
    backend: AnyBackend
    source: KernelSource
    traces: tuple[tuple[Primitive, ...] | None, ...]
    """For each of the back end's targets, a schedule, or None for the default one."""

    @cached_property
    def key(self) -> bytes | None:
        """Equal for jobs that give the same code, in any process.

        It is None if the job has a class from outside Lissom, such as a user's back end. No key
        covers that code, and a worker process may not be able to import it.
        """
        try:
            parts = _plain((self.backend, self.source, self.traces))
            return keys.digest(keys.source_digest(), parts)
        except keys.NoDigestError:
            return None

    @property
    def estimated_seconds(self) -> float:
        ops = (step.op for step in self.source.steps)
        heavy = sum(_SECONDS.get(op.access, 0) for op in ops if isinstance(op, TensorOp))
        # A symbolic size needs code for whole tiles and for remainders.
        variants = 2 if self.source.sizes else 1
        return (heavy + _LEAST_SECONDS) * variants * len(self.traces)

    def generate(self) -> GeneratedKernel:
        """Defines, schedules and lowers the kernel, and writes its code as text."""
        backend = self.backend
        definition = backend.define(self.source)
        prepared = backend.prepare(definition)
        schedules = [
            backend.schedule(prepared, target)
            if trace is None
            else Schedule.plain(prepared).apply(trace)
            for target, trace in zip(backend.targets, self.traces, strict=True)
        ]
        kernel: GeneratedKernel = backend.generate(self.name, definition, schedules)
        return kernel

    def compile(self) -> CompiledKernel:
        """Compiles the kernel, and adds it to the cache."""
        kernel = self.backend.compile(self.generate())
        if self.key is not None:
            store.write("kernels", self.key, pickle.dumps(kernel))
        return kernel

    def cached(self) -> CompiledKernel | None:
        if self.key is None or (entry := store.read("kernels", self.key)) is None:
            return None
        # Only this user can write an entry, and it holds code that will run in any case.
        return self.backend.renamed(pickle.loads(entry), self.name)


def _plain(item: object) -> object:
    """The whole value, in types that have a digest. A pickle would also depend on its history."""
    kind = type(item)
    if isinstance(item, tuple):
        return tuple(map(_plain, item))
    if isinstance(item, frozenset):
        return frozenset(map(_plain, item))
    if isinstance(item, Symbol):
        return "symbol", item.name, item.low, _plain(item.high)
    if isinstance(item, Expr):
        return "expression", str(item), _plain(item.symbols)
    if isinstance(item, np.dtype):
        return "dtype", item.name
    if isinstance(item, Data):
        return "data", item.read()
    if kind.__module__.partition(".")[0] == _PACKAGE:
        if isinstance(item, enum.Enum):
            return kind.__module__, kind.__qualname__, item.name
        if dataclasses.is_dataclass(item):
            fields = (_plain(getattr(item, field.name)) for field in dataclasses.fields(item))
            return kind.__module__, kind.__qualname__, *fields
    return item
