"""Computes a program's large constants on several threads, and puts them in a file of weights."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, Self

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


_Places = dict[Constant, tuple[bytes, WeightFile]]
"""Each constant's digest, and the file that has it."""


class WeightPacker:
    """A context manager, whose exit stops its threads."""

    def __init__(self) -> None:
        # One more thread writes the file.
        self._pool = ProcessPool(min(_core.usable_cpus(), _MAX_THREADS) + 1, "lissom-weights")
        self._started: Future[_Places] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._pool.close()
        if error_type is None:  # After Ctrl-C, a constant may be finished in the background.
            self._pool.join()

    def start(self, constants: Iterable[Constant]) -> None:
        """Begins with the constants that the program will have, while its kernels are compiled."""
        if large := [*filter(_is_large, constants)]:
            self._started = self._pool.submit(lambda _worker: _place(large, self._pool))

    def finish(self, program: Program) -> Packed:
        progress.report("packing weights")
        large = {n: x for n, x in enumerate(program.constants) if _is_large(x)}
        module = assemble_module(program, large)
        places = self._started.result() if self._started else {}
        if unexpected := [x for x in large.values() if x not in places]:
            places |= _place(unexpected, self._pool)
        found = [places[constant] for constant in large.values()]
        return Packed(module, [name for name, _ in found], _size(large.values()), dict(found))


def _is_large(constant: Constant) -> bool:
    return constant.nbytes >= _MIN_SHARED_BYTES


def _size(constants: Iterable[Constant]) -> int:
    return sum(constant.nbytes + _core.ALIGNMENT for constant in constants)


def _place(constants: Sequence[Constant], pool: ProcessPool) -> _Places:
    # Tables come last, so that none shares a huge page with the weights that every call reads.
    constants = sorted(constants, key=lambda constant: constant.is_table)
    with contextlib.suppress(OSError, LoadError):
        return _write(constants, pool, in_memory=False)
    return _write(constants, pool, in_memory=True)


def _write(constants: Sequence[Constant], pool: ProcessPool, *, in_memory: bool) -> _Places:
    known = mapped_weights(size := _size(constants))
    digests: list[bytes] = []

    def new_constants() -> Iterator[tuple[bytes, memoryview]]:
        seen = set(known)
        for name, data in _computed(constants, pool):
            digests.append(name)
            if name not in seen:
                seen.add(name)
                yield name, data

    if file := write_weights(new_constants(), size, in_memory=in_memory):
        known |= dict.fromkeys(file.index.offsets, file)
    return {x: (name, known[name]) for x, name in zip(constants, digests, strict=True)}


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
