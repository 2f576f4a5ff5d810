"""Reads a model file, or says what the file is instead."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from lissom.errors import CompileError
from lissom.frontend.file_types import HEAD_BYTES, identify_non_model
from lissom.frontend.onnx.external import FileVersion
from lissom.frontend.onnx.wire_format import without_large_tensors

_MAX_PROTOBUF_BYTES = 2**31
_IR_VERSION_TAG = b"\x08"
"""How a model starts, since protobuf writes fields in the order of their numbers."""


def read_model(path: Path) -> onnx.ModelProto:
    """The protobuf alone: external data stays where it is."""
    with _opened(path) as file:
        return parse_model(file.read(), f"'{path}'")


def read_structure(path: Path) -> tuple[onnx.ModelProto, FileVersion]:
    """The protobuf with its large tensors as external data, in this version of the same file."""
    with _opened(path) as file:
        status = os.fstat(file.fileno())
        content = None
        if stat.S_ISREG(status.st_mode):
            content = without_large_tensors(file, path.name)
            file.seek(0)
        model = parse_model(file.read() if content is None else content, f"'{path}'")
    return model, FileVersion.of(status)


def parse_model(content: bytes, subject: str) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(content)
    except (DecodeError, UnicodeDecodeError) as error:
        if re.search("(?i)depth|recursion", str(error)):
            raise CompileError(f"{subject} has subgraphs that are nested too deeply") from None
        model.Clear()
    if not model.HasField("graph"):
        diagnosis = _diagnosis(content[:HEAD_BYTES])
        raise CompileError(f"{subject} is not an ONNX model: it {diagnosis}")
    return model


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.is_dir():
            raise CompileError(f"'{path}' is a directory, not an ONNX model")
        if path.stat().st_size >= _MAX_PROTOBUF_BYTES:
            raise CompileError(
                f"'{path}' is not an ONNX model: one of 2 GB or more keeps its weights in "
                "other files"
            )
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise CompileError(f"'{path}' does not exist") from None
    except (OSError, ValueError) as error:
        raise CompileError(f"'{path}' cannot be read: {error}") from error


def _diagnosis(head: bytes) -> str:
    if (known := identify_non_model(head)) is not None:
        return known
    if head.startswith(_IR_VERSION_TAG):
        return "starts like one, but is cut short or damaged; was its download interrupted?"
    if not re.search(rb"[\x00-\x08\x0e-\x1f]", head):
        return "is a text file"
    return "holds data in some other format"
