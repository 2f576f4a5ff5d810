"""Reads a model file, or says what the file is instead."""

from __future__ import annotations

import re
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from lissom.errors import CompileError
from lissom.frontend.file_types import HEAD_BYTES, identify_non_model

_MAX_PROTOBUF_BYTES = 2**31
_IR_VERSION_TAG = b"\x08"
"""How a model starts, since protobuf writes fields in the order of their numbers."""


def read_model(path: Path) -> onnx.ModelProto:
    """The protobuf alone: external data stays where it is."""
    return parse_model(_read(path), f"'{path}'")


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


def _read(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise CompileError(f"'{path}' is a directory, not an ONNX model")
        if path.stat().st_size >= _MAX_PROTOBUF_BYTES:
            raise CompileError(
                f"'{path}' is not an ONNX model: one of 2 GB or more keeps its weights in "
                "other files"
            )
        return path.read_bytes()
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
