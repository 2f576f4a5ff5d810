"""Parses a model file, or says what the file is instead."""

from __future__ import annotations

import re

import onnx
from google.protobuf.message import DecodeError

from lissom.errors import CompileError
from lissom.frontend.diagnostics import NotAModelError
from lissom.frontend.file_types import HEAD_BYTES, identify_non_model
from lissom.frontend.onnx.wire_format import without_large_tensors

_IR_VERSION_TAG = b"\x08"
"""How a model starts, since protobuf writes fields in the order of their numbers."""


def parse_model(content: memoryview, subject: str) -> onnx.ModelProto:
    """Its large tensors stay in `content`. See `wire_format`."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(without_large_tensors(content))
    except (DecodeError, UnicodeDecodeError) as error:
        if re.search("(?i)depth|recursion", str(error)):
            raise CompileError(f"{subject} has subgraphs that are nested too deeply") from None
        model.Clear()
    if not model.HasField("graph"):
        head = bytes(content[:HEAD_BYTES])
        raise NotAModelError(f"{subject} is not an ONNX model: it {_diagnosis(head)}", head)
    return model


def _diagnosis(head: bytes) -> str:
    if (known := identify_non_model(head)) is not None:
        return known
    if head.startswith(_IR_VERSION_TAG):
        return "starts like one, but is cut short or damaged; was its download interrupted?"
    if not re.search(rb"[\x00-\x08\x0e-\x1f]", head):
        return "is a text file"
    return "holds data in some other format"
