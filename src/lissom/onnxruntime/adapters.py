"""LoRA adapters, and their `.onnx_adapter` files.

Such a file is a FlatBuffer with two kinds of table. An adapter has the format's, the adapter's and
the model's version, and a vector of parameters. A parameter has a name, a vector of sizes, ONNX's
code for its elements, and a vector of bytes.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np

from lissom.errors import Error, InputError, LoadError
from lissom.onnxruntime import element_types
from lissom.onnxruntime.exceptions import failure
from lissom.onnxruntime.values import OrtValue
from lissom.runtime.inputs import Array

_FilePath: TypeAlias = str | os.PathLike[str]
_IDENTIFIER = b"TORT"
_FORMAT_VERSION = 1
_FIELDS = 4
"""Both tables have this many, and each field takes four bytes."""


class AdapterFormat:
    """The content of an adapter's file."""

    def __init__(self) -> None:
        self._adapter_version = self._model_version = 0
        self._parameters: dict[str, Array] = {}

    @classmethod
    def read_adapter(cls, file_path: _FilePath) -> Self:
        adapter = cls()
        try:
            content = np.fromfile(file_path, np.uint8).data
            if content[4:8] != _IDENTIFIER:
                raise ValueError("it does not start like one")
            root = _Table(content, _target(content, 0))
            if root.integer(0) != _FORMAT_VERSION:
                raise ValueError(f"its format has version {root.integer(0)}")
            adapter._adapter_version, adapter._model_version = root.integer(1), root.integer(2)
            adapter._parameters = dict(map(_read_parameter, root.tables(3)))
        except (OSError, ValueError, struct.error, Error) as error:
            message = f"'{os.fspath(file_path)}' cannot be read as an adapter: {error}"
            raise failure(RuntimeError, message, LoadError) from None
        return adapter

    def export_adapter(self, file_path: _FilePath) -> None:
        from lissom.runtime.atomic_replace import replace_file

        versions = _FORMAT_VERSION, self._adapter_version, self._model_version
        replace_file(os.fspath(file_path), [memoryview(_encoded(versions, self._parameters))])

    def get_format_version(self) -> int:
        return _FORMAT_VERSION

    def get_adapter_version(self) -> int:
        return self._adapter_version

    def set_adapter_version(self, adapter_version: int) -> None:
        self._adapter_version = adapter_version

    def get_model_version(self) -> int:
        return self._model_version

    def set_model_version(self, model_version: int) -> None:
        self._model_version = model_version

    def get_parameters(self) -> dict[str, OrtValue]:
        return {name: OrtValue._holding(array) for name, array in self._parameters.items()}

    def set_parameters(self, params: Mapping[str, OrtValue]) -> None:
        if texts := [name for name, value in params.items() if value.numpy().dtype.hasobject]:
            raise failure(RuntimeError, f"the parameter '{texts[0]}' holds strings", InputError)
        self._parameters = {name: value.numpy() for name, value in params.items()}


class LoraAdapter:
    """Parameters for `RunOptions.add_active_adapter`."""

    def __init__(self) -> None:
        self._parameters: dict[str, Array] = {}

    def Load(self, file_path: _FilePath) -> None:
        self._parameters = AdapterFormat.read_adapter(file_path)._parameters


def _target(content: memoryview, place: int) -> int:
    """Where the offset that is stored at `place` leads."""
    offset: int = struct.unpack_from("<I", content, place)[0]
    return place + offset


class _Table:
    def __init__(self, content: memoryview, start: int) -> None:
        directory = start - struct.unpack_from("<i", content, start)[0]
        count = struct.unpack_from("<H", content, directory)[0] // 2 - 2
        offsets = struct.unpack_from(f"<{count}H", content, directory + 4)
        self._content = content
        self._places = {field: start + offset for field, offset in enumerate(offsets) if offset}

    def integer(self, field: int) -> int:
        place = self._places.get(field)
        return 0 if place is None else int(struct.unpack_from("<i", self._content, place)[0])

    def vector(self, field: int, dtype: str) -> Array:
        start, count = self._extent(field)
        return np.frombuffer(self._content, dtype, count, start)

    def tables(self, field: int) -> list[_Table]:
        start, count = self._extent(field)
        places = range(start, start + 4 * count, 4)
        return [_Table(self._content, _target(self._content, place)) for place in places]

    def _extent(self, field: int) -> tuple[int, int]:
        if field not in self._places:
            return 0, 0
        start = _target(self._content, self._places[field])
        return start + 4, struct.unpack_from("<I", self._content, start)[0]


def _read_parameter(table: _Table) -> tuple[str, Array]:
    if (dtype := element_types.dtype_of(table.integer(2))).hasobject:
        raise ValueError("a parameter holds strings")
    array = table.vector(3, "u1").view(dtype).reshape(table.vector(1, "<i8").tolist())
    return table.vector(0, "u1").tobytes().decode(), array


def _encoded(versions: Sequence[int], parameters: Mapping[str, Array]) -> bytearray:
    """Offsets can only lead forwards, so each thing is written after the field that names it."""
    out = bytearray(bytes(4) + _IDENTIFIER)
    directory, size = len(out), 4 + 4 * _FIELDS
    out += struct.pack(f"<{2 + _FIELDS}H", 4 + 2 * _FIELDS, size, *range(4, size, 4))

    def append(place: int, data: bytes) -> int:
        """Gives the position after the first four bytes of `data`, which is aligned to 8."""
        out.extend(bytes(-(len(out) + 4) % 8))
        struct.pack_into("<I", out, place, (start := len(out)) - place)
        out.extend(data)
        return start + 4

    def table(place: int, fields: Sequence[int]) -> int:
        first = append(place, struct.pack(f"<{1 + _FIELDS}i", 0, *fields))
        struct.pack_into("<i", out, first - 4, first - 4 - directory)
        return first

    def vector(place: int, count: int, data: bytes) -> int:
        return append(place, struct.pack("<I", count) + data)

    slots = vector(table(0, [*versions, 0]) + 12, len(parameters), bytes(4 * len(parameters)))
    for number, (name, array) in enumerate(parameters.items()):
        fields = table(slots + 4 * number, [0, 0, element_types.code_of(array.dtype), 0])
        vector(fields, len(name.encode()), name.encode() + b"\0")
        vector(fields + 4, array.ndim, np.array(array.shape, "<i8").tobytes())
        vector(fields + 12, array.nbytes, array.tobytes())
    return out
