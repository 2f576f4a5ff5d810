"""The files beside a model that hold its weights."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import TensorProto

from lissom.cache.files import FileVersion
from lissom.compiler.graph.types import Array
from lissom.errors import CompileError
from lissom.frontend.file_types import HEAD_BYTES, identify_non_model, is_web_text, stays_inside


def locate_data(tensor: TensorProto, nbytes: int) -> tuple[str, int]:
    """The file and the offset of a tensor's external data."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    offset, length = int(fields.get("offset") or 0), int(fields.get("length") or 0)
    if offset < 0 or length not in (0, nbytes):
        raise ValueError(f"it is said to have {length} bytes at offset {offset}")
    return fields.get("location", ""), offset


@dataclass(frozen=True, eq=False)
class EmbeddedRegion:
    """A tensor's bytes within the model's own."""

    content: memoryview

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        data = np.frombuffer(self.content[start:stop], np.uint8).copy()  # The copy is aligned.
        memoryview(self.content.obj)  # A mapped file raises here if its bytes have been lost.
        return data


@dataclass(frozen=True)
class FileRegion:
    """Where a tensor's bytes lie in a file. The file has been checked to be long enough."""

    path: Path
    offset: int
    nbytes: int
    version: FileVersion

    @classmethod
    def of(
        cls,
        location: str,
        offset: int,
        nbytes: int,
        folder: Path | None,
        versions: dict[Path, FileVersion],
    ) -> FileRegion:
        """`versions` keeps the first version seen of each file, so that a model never mixes two."""
        path = _locate(location, folder)
        with _opened(path) as file:
            head, version = file.read(HEAD_BYTES), versions.setdefault(path, _version(file))
        # Real weights can start with an archive's magic bytes by chance, but not with web text.
        if version.size < offset + nbytes or is_web_text(head):
            cut = f"is cut short: it has {version.size} bytes of {offset + nbytes} or more"
            raise CompileError(f"the model's data file '{path}' {identify_non_model(head) or cut}")
        return cls(path.absolute(), offset, nbytes, version)

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """A copy of some bytes. A mapping would change with the file, and fault if it shrank."""
        count = (self.nbytes if stop is None else stop) - start
        with _opened(self.path) as file:
            data = np.fromfile(file, np.uint8, count, offset=self.offset + start)
            if _version(file) != self.version:
                raise CompileError(f"the model's data file '{self.path}' changed while it was read")
        return data


def _locate(location: str, folder: Path | None) -> Path:
    if folder is None:
        raise CompileError(
            f"the data is in the file '{location}', which a ModelProto does not locate: "
            "pass the model's path instead"
        )
    if not stays_inside(location):
        raise CompileError(f"the data file '{location}' is outside the model's folder")
    path = folder / location
    if not path.is_file():
        raise CompileError(f"the model's data file '{path}' is missing")
    return path


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise CompileError(f"the model's data file '{path}' cannot be read: {error}") from error


def _version(file: BinaryIO) -> FileVersion:
    return FileVersion.of(os.fstat(file.fileno()))
