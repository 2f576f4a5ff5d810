"""The files beside a model that hold its weights."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

import numpy as np
from onnx import TensorProto

from lissom.compiler.graph.types import Array
from lissom.errors import CompileError
from lissom.frontend.impostors import HEAD_BYTES, impostor, is_web_text


class Stamp(NamedTuple):
    """It changes with a file's content. No program can set the time of the last change back."""

    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@dataclass(frozen=True)
class Extent:
    """A tensor's bytes in a file, which are known to be there."""

    path: Path
    offset: int
    nbytes: int
    stamp: Stamp

    @classmethod
    def of(
        cls, tensor: TensorProto, nbytes: int, folder: Path | None, stamps: dict[Path, Stamp]
    ) -> Extent:
        """`stamps` keeps each file's first, so that no model mixes two versions of a file."""
        fields = {entry.key: entry.value for entry in tensor.external_data}
        path = _locate(fields.get("location", ""), folder)
        offset, length = int(fields.get("offset") or 0), int(fields.get("length") or 0)
        if offset < 0 or length not in (0, nbytes):
            raise ValueError(f"it is said to have {length} bytes at offset {offset}")
        with _opened(path) as file:
            head, stamp = file.read(HEAD_BYTES), stamps.setdefault(path, _stamp(file))
        # Weights may start with the few bytes that mark an archive, but not with a whole phrase.
        if stamp.size < offset + nbytes or is_web_text(head):
            cut = f"is cut short: it has {stamp.size} bytes of {offset + nbytes} or more"
            raise CompileError(f"the model's data file '{path}' {impostor(head) or cut}")
        return cls(path.absolute(), offset, nbytes, stamp)

    def read(self) -> Array:
        """A copy of the bytes. A mapping would change with the file, and die if that is cut."""
        with _opened(self.path) as file:
            data = np.fromfile(file, np.uint8, self.nbytes, offset=self.offset)
            if _stamp(file) != self.stamp:
                raise CompileError(f"the model's data file '{self.path}' changed while it was read")
        return data


def _locate(location: str, folder: Path | None) -> Path:
    if folder is None:
        raise CompileError(
            f"the data is in the file '{location}', which a ModelProto does not locate: "
            "pass the model's path instead"
        )
    # The check is on the name alone, since the Hugging Face cache links to files elsewhere.
    relative = PurePosixPath(location)
    if relative.is_absolute() or ".." in relative.parts:
        raise CompileError(f"the data file '{location}' is outside the model's folder")
    path = folder / relative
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


def _stamp(file: BinaryIO) -> Stamp:
    return Stamp.of(os.fstat(file.fileno()))
