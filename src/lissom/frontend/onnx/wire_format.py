"""Reads a model's protobuf without its large tensors, which become external data in the same file.

Protobuf's parser would need the whole file in memory, and copy each tensor twice more. This only
walks the few fields that are long enough to hold one, and leaves all the rest to that parser.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from onnx import AttributeProto, ModelProto, TensorProto

from lissom.compiler.graph.structure import SMALL_BYTES

EMBEDDED = "\0"
"""The location of such data. No file can have this name."""

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_MAX_HEADER_BYTES = 20
_MAX_DEPTH = 100
"""Protobuf's own limit."""
_LISTS: dict[object, tuple[int, ...]] = {
    AttributeProto.DESCRIPTOR: (
        AttributeProto.FLOATS_FIELD_NUMBER,
        AttributeProto.INTS_FIELD_NUMBER,
        AttributeProto.STRINGS_FIELD_NUMBER,
    ),
    TensorProto.DESCRIPTOR: (TensorProto.STRING_DATA_FIELD_NUMBER,),
}
"""Each element of these is a field, and a forest has millions. Their messages hold no weights."""


class _Field(NamedTuple):
    """A length-delimited field. The others are offsets in the file."""

    number: int
    start: int
    content: int
    end: int


def without_large_tensors(content: memoryview) -> bytes:
    """The serialised model. One with some unusual encoding keeps its tensors."""
    try:
        return _message(content, ModelProto.DESCRIPTOR, 0, len(content), 0)
    except (DecodeError, UnicodeError):
        return bytes(content)


def _message(model: memoryview, kind: Any, start: int, end: int, depth: int) -> bytes:
    if depth > _MAX_DEPTH:
        raise DecodeError
    fields = list(_long_fields(model, start, end, _LISTS.get(kind, ())))
    if kind is TensorProto.DESCRIPTOR:
        tensor = _as_external(model, fields[0], start, end) if len(fields) == 1 else None
        return _read(model, start, end) if tensor is None else tensor
    parts = []
    for field in fields:
        declared = kind.fields_by_number.get(field.number)
        if declared is not None and declared.message_type is not None:
            inner = _message(model, declared.message_type, field.content, field.end, depth + 1)
            header = _encode(field.number << 3 | _LENGTH_DELIMITED) + _encode(len(inner))
            parts += [_read(model, start, field.start), header, inner]
            start = field.end
    return b"".join([*parts, _read(model, start, end)])


def _as_external(model: memoryview, data: _Field, start: int, end: int) -> bytes | None:
    """The tensor with a reference in the place of `data`, if that holds its plain bytes."""
    tensor = TensorProto.FromString(_read(model, start, data.start) + _read(model, data.end, end))
    is_plain = data.number == TensorProto.RAW_DATA_FIELD_NUMBER or (
        data.number == TensorProto.FLOAT_DATA_FIELD_NUMBER and tensor.data_type == TensorProto.FLOAT
    )
    has_more = tensor.float_data or tensor.HasField("raw_data") or tensor.HasField("segment")
    if not is_plain or has_more or tensor.data_location == TensorProto.EXTERNAL:
        return None
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    place = {"location": EMBEDDED, "offset": data.content, "length": data.end - data.content}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor.SerializeToString()


def _long_fields(
    model: memoryview, start: int, end: int, lists: Container[int]
) -> Iterator[_Field]:
    """Those before the first element of one of the `lists`."""
    while start < end:
        header = _read(model, start, start + _MAX_HEADER_BYTES)
        tag, used = _decode(header, 0)
        if tag >> 3 in lists:
            return
        wire_type, length = tag & 7, 0
        if wire_type == _LENGTH_DELIMITED:
            length, used = _decode(header, used)
        elif wire_type == _VARINT:
            _, used = _decode(header, used)
        elif wire_type in _FIXED_BYTES:
            length = _FIXED_BYTES[wire_type]
        else:
            raise DecodeError
        if (following := start + used + length) > end:
            raise DecodeError
        if length > SMALL_BYTES:
            yield _Field(tag >> 3, start, start + used, following)
        start = following


def _read(model: memoryview, start: int, end: int) -> bytes:
    return bytes(model[start:end])


def _decode(data: bytes, position: int) -> tuple[int, int]:
    """The varint at `position`, and the position after it."""
    number = shift = 0
    for byte in data[position:]:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return number, position + shift // 7
    raise DecodeError


def _encode(number: int) -> bytes:
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _encode(rest) if rest else bytes([low])
