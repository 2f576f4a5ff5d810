"""Computes a program's large constants on several threads, and puts them in a file of weights."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, Self

from lissom import _core
from lissom.cache.keys import digest_of_pieces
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
_PIECE_BYTES = 1 << 20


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
        for name, data in _computed(constants, frozenset(known), pool):
            digests.append(name)
            if name not in seen:
                seen.add(name)
                yield name, data

    if file := write_weights(new_constants(), size, in_memory=in_memory):
        known |= dict.fromkeys(file.index.offsets, file)
    return {x: (name, known[name]) for x, name in zip(constants, digests, strict=True)}


def _computed(
    constants: Sequence[Constant], known: Container[bytes], pool: ProcessPool
) -> Iterator[tuple[bytes, memoryview]]:
    """In their order, so that a call reads the file from start to end."""
    pending = deque[tuple[int, Future[tuple[bytes, memoryview]]]]()
    in_flight = 0
    for constant in constants:
        while pending and in_flight + constant.nbytes > _BYTES_IN_FLIGHT:
            in_flight -= pending[0][0]
            yield pending.popleft()[1].result()
        pending.append((constant.nbytes, pool.submit(partial(_with_digest, constant, known))))
        in_flight += constant.nbytes
    while pending:
        yield pending.popleft()[1].result()


def _with_digest(
    constant: Constant, known: Container[bytes], _worker: object
) -> tuple[bytes, memoryview]:
    """A `known` constant comes without its bytes, and a large one is never whole in memory."""
    if known and constant.produce_rows and constant.nbytes > _BYTES_IN_FLIGHT:
        name = digest_of_pieces(map(constant_bytes, _pieces(constant)))
        if name in known:
            return name, memoryview(b"")
    data = constant_bytes(constant)
    name = digest_of_pieces([data])
    return name, memoryview(b"") if name in known else data


def _pieces(constant: Constant) -> Iterator[Constant]:
    assert constant.produce_rows is not None
    count, *rest = constant.shape
    step = max(_PIECE_BYTES * count // constant.nbytes, 1)
    for start in range(0, count, step):
        stop = min(start + step, count)
        produce = partial(constant.produce_rows, start, stop)
        yield dataclasses.replace(constant, shape=(stop - start, *rest), produce=produce)
