"""Writes a program as the image of a `.lsm` file. docs/file-format.md describes the layout."""

import json
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from lissom import _core
from lissom.errors import CompileError, LoadError
from lissom.runtime import dtypes
from lissom.runtime.encoding import Pool, encode
from lissom.runtime.executable import Executable
from lissom.runtime.program import CallSite, Constant, Function, Kernel, Parameter, Program

T = TypeVar("T")

_SEAL = struct.Struct("<8sI")  # magic, checksum of all that follows
_HEADER = struct.Struct("<IQII")  # format version, file size, kernel ABI version, section count
_SECTION = struct.Struct("<QQQ")  # kind, offset, size

_TENSOR_PARAMETER = 0
_ANY_SIZE, _FIXED_SIZE, _NAMED_SIZE = range(3)

# Weights of this size start on a huge page, which adds at most an eighth to the file.
_LARGE_WEIGHTS = 8 * _core.HUGE_PAGE


def assemble(program: Program) -> Executable:
    """Builds the executable, which the reader then checks as it would a file.

    The same program always gives the same bytes.
    """
    constant_offsets, weights_size = _pack(map(_constant_size, program.constants))
    sections = _Tables().sections(program, constant_offsets) | {"code": program.code}
    sizes = {name: len(data) for name, data in sections.items()} | {"weights": weights_size}
    offsets = _section_offsets(sizes)

    image = _core.Image.of_size(offsets["weights"] + weights_size)
    with memoryview(image) as view:
        for name, data in sections.items():
            view[offsets[name] : offsets[name] + len(data)] = data
        for constant, offset in zip(program.constants, constant_offsets, strict=True):
            _write_constant(constant, view, offsets["weights"] + offset)
        _write_header(view, offsets, sizes)
    try:
        return Executable(_core.Module.from_image(image))
    except LoadError as error:
        raise CompileError(f"the compiled program is malformed: {error}") from None


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def _pack(sizes: Iterable[int], start: int = 0) -> tuple[list[int], int]:
    """The aligned offsets of consecutive blocks, and where the last one ends."""
    offsets, end = [], start
    for size in sizes:
        offsets.append(_round_up(end, _core.ALIGNMENT))
        end = offsets[-1] + size
    return offsets, end


def _section_offsets(sizes: dict[str, int]) -> dict[str, int]:
    start = _SEAL.size + _HEADER.size + _SECTION.size * len(_core.SECTIONS)
    packed, _ = _pack((sizes[name] for name in _core.SECTIONS), start)
    offsets = dict(zip(_core.SECTIONS, packed, strict=True))
    if sizes["weights"] >= _LARGE_WEIGHTS:
        offsets["weights"] = _round_up(offsets["weights"], _core.HUGE_PAGE)
    return offsets


def _write_header(view: memoryview, offsets: dict[str, int], sizes: dict[str, int]) -> None:
    header = _HEADER.pack(
        _core.FORMAT_VERSION, len(view), _core.KERNEL_ABI_VERSION, len(_core.SECTIONS)
    )
    for kind, name in enumerate(_core.SECTIONS):
        header += _SECTION.pack(kind, offsets[name], sizes[name])
    view[_SEAL.size : _SEAL.size + len(header)] = header
    _SEAL.pack_into(view, 0, _core.MAGIC, _core.crc32c(view[_SEAL.size :]))


def _constant_size(constant: Constant) -> int:
    return math.prod(constant.shape) * constant.dtype.itemsize


def _write_constant(constant: Constant, image: memoryview, offset: int) -> None:
    array = constant.produce()
    if array.shape != constant.shape or array.dtype != constant.dtype:
        raise CompileError(
            f"constant {constant.name!r} is declared as {constant.dtype}{list(constant.shape)}, "
            f"but came out as {array.dtype}{list(array.shape)}"
        )
    if array.size:
        np.ndarray(constant.shape, constant.dtype, image, offset)[...] = array


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def _blob(data: bytes) -> bytes:
    return _integers(len(data)) + data


def _list(write: Callable[[T], bytes], items: Sequence[T]) -> bytes:
    return _integers(len(items)) + b"".join(map(write, items))


class _Tables:
    """Serialises the tables, collecting the strings and literals that they refer to."""

    def __init__(self) -> None:
        self._strings: Pool[str] = Pool()
        self._literals: Pool[int] = Pool()

    def sections(self, program: Program, constant_offsets: list[int]) -> dict[str, bytes]:
        placed = list(zip(program.constants, constant_offsets, strict=True))
        tables = {
            "constants": _list(lambda entry: self._constant(*entry), placed),
            "kernels": self._target(program) + _list(self._kernel, program.kernels),
            "sites": _list(self._site, program.sites),
            "functions": _list(self._function, program.functions),
        }
        texts = [text.encode(errors="replace") for text in self._strings.values()]
        return tables | {
            "strings": _list(_blob, texts),
            "literals": _list(_integers, self._literals.values()),
        }

    def _string(self, text: str) -> bytes:
        return _integers(self._strings.index(text))

    def _constant(self, constant: Constant, offset: int) -> bytes:
        return (
            self._string(constant.name)
            + _integers(dtypes.to_code(constant.dtype))
            + _list(_integers, constant.shape)
            + _integers(offset)
        )

    def _target(self, program: Program) -> bytes:
        return (
            self._string(program.target)
            + self._string(program.architecture)
            + _list(self._string, program.features)
        )

    def _kernel(self, kernel: Kernel) -> bytes:
        return (
            self._string(kernel.name)
            + _integers(kernel.offset, kernel.inputs, kernel.outputs, kernel.sizes)
            + _list(self._string, kernel.failures)
        )

    def _site(self, site: CallSite) -> bytes:
        details = json.dumps(dict(site.details), sort_keys=True, separators=(",", ":"))
        return _integers(site.kernel) + _list(self._string, site.nodes) + self._string(details)

    def _dimension(self, size: int | str | None) -> bytes:
        if size is None:
            return _integers(_ANY_SIZE)
        if isinstance(size, str):
            return _integers(_NAMED_SIZE) + self._string(size)
        return _integers(_FIXED_SIZE, size)

    def _parameter(self, parameter: Parameter) -> bytes:
        return (
            self._string(parameter.name)
            + _integers(_TENSOR_PARAMETER, dtypes.to_code(parameter.dtype))
            + _list(self._dimension, parameter.shape)
        )

    def _function(self, function: Function) -> bytes:
        encoded = encode(function, self._strings, self._literals)
        return (
            self._string(function.name)
            + _integers(function.public)
            + _list(self._parameter, function.params)
            + _list(self._parameter, function.results)
            + _integers(function.int_params, function.int_results)
            + _integers(encoded.registers, encoded.int_registers)
            + _blob(encoded.code)
        )
