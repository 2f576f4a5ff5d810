"""Computes a program's large constants on several threads, and puts them in a file of weights."""

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from lissom import _core
from lissom.cache.keys import digest
from lissom.cache.weights import WeightFile, mapped_weights, write_weights
from lissom.errors import LoadError
from lissom.processes.pool import ProcessPool
from lissom.reporting import progress
from lissom.runtime.assembler import assemble_module, constant_bytes
from lissom.runtime.program import Constant, Program

_MIN_SHARED_BYTES = 16 << 10
_MAX_THREADS = 4
_BYTES_IN_FLIGHT = 32 << 20
"""Threads run this far ahead of the file, or by one constant if that is larger."""


class Packed(NamedTuple):
    module: _core.Module
    """Its large constants are late-bound."""
    digests: list[bytes]
    weight_bytes: int
    files: dict[bytes, WeightFile]


def pack(program: Program) -> Packed:
    large = {n: x for n, x in enumerate(program.constants) if x.nbytes >= _MIN_SHARED_BYTES}
    module, constants = assemble_module(program, large), [*large.values()]
    if not constants:
        return Packed(module, [], 0, {})
    with contextlib.suppress(OSError, LoadError):
        return _pack(module, constants, in_memory=False)
    return _pack(module, constants, in_memory=True)


def _pack(module: _core.Module, constants: Sequence[Constant], *, in_memory: bool) -> Packed:
    size = sum(constant.nbytes + _core.ALIGNMENT for constant in constants)
    known = mapped_weights(size)
    digests: list[bytes] = []

    def new_constants(pool: ProcessPool) -> Iterator[tuple[bytes, memoryview]]:
        seen = set(known)
        for name, data in _computed(constants, pool):
            digests.append(name)
            progress.report("packing weights", len(digests), len(constants))
            if name not in seen:
                seen.add(name)
                yield name, data

    threads = min(_core.usable_cpus(), _MAX_THREADS)
    with contextlib.closing(ProcessPool(threads, "lissom-weights")) as pool:
        if file := write_weights(new_constants(pool), size, in_memory=in_memory):
            known |= dict.fromkeys(file.index.offsets, file)
    pool.join()
    return Packed(module, digests, size, {name: known[name] for name in digests})


def _computed(
    constants: Sequence[Constant], pool: ProcessPool
) -> Iterator[tuple[bytes, memoryview]]:
    """In their order, so that a call reads the file from start to end."""
    pending = deque[Future[tuple[bytes, memoryview]]]()
    in_flight = 0
    for constant in constants:
        while pending and in_flight + constant.nbytes > _BYTES_IN_FLIGHT:
            in_flight -= len(pending[0].result()[1])
            yield pending.popleft().result()
        pending.append(pool.submit(partial(_with_digest, constant)))
        in_flight += constant.nbytes
    while pending:
        yield pending.popleft().result()


def _with_digest(constant: Constant, _worker: object) -> tuple[bytes, memoryview]:
    data = constant_bytes(constant)
    return digest(data), data
