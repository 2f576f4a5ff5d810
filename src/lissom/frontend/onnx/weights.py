"""ONNX tensors as NumPy arrays, wherever their bytes are."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from lissom.cache.files import FileVersion
from lissom.compiler.graph.structure import SMALL_BYTES, Data, Slabs
from lissom.compiler.graph.types import DTYPES, Array, TensorType
from lissom.compiler.loop.narrow import bit_width, code_dtype
from lissom.compiler.loop.scalar import BOOL, STRING, DType
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.external import EmbeddedRegion, FileRegion, locate_data
from lissom.frontend.onnx.wire_format import EMBEDDED
from lissom.frontend.tensors.glue import GlueBuilder
from lissom.runtime.dtypes import from_name
from lissom.runtime.text.strings import decoded

# ONNX's own table and decoder import ml_dtypes, or before onnx 1.19 lack the narrow dtypes.
_DTYPES: dict[int, DType] = {
    TensorProto.FLOAT: np.dtype(np.float32),
    TensorProto.DOUBLE: np.dtype(np.float64),
    TensorProto.FLOAT16: np.dtype(np.float16),
    **{TensorProto.DataType.Value(x.name.upper()): x for x in DTYPES if x.kind != "f"},
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()} | {STRING: TensorProto.STRING}
_NARROW_NAMES = {
    "BFLOAT16": "bfloat16",
    "FLOAT8E4M3FN": "float8_e4m3fn",
    "FLOAT8E4M3FNUZ": "float8_e4m3fnuz",
    "FLOAT8E5M2": "float8_e5m2",
    "FLOAT8E5M2FNUZ": "float8_e5m2fnuz",
    "FLOAT8E8M0": "float8_e8m0fnu",
    "FLOAT6E2M3": "float6_e2m3fn",
    "FLOAT6E3M2": "float6_e3m2fn",
    "FLOAT4E2M1": "float4_e2m1fn",
    **{name.upper(): name for name in ("int4", "uint4", "int2", "uint2")},
}
_NARROW = {code: _NARROW_NAMES[x] for x, code in TensorProto.DataType.items() if x in _NARROW_NAMES}
"""The names in ml_dtypes of the narrow dtypes that the installed onnx knows."""
_NARROW_CODES = {name: code for code, name in _NARROW.items()}
_FIELDS: dict[int, str] = {
    TensorProto.FLOAT: "float_data",
    TensorProto.DOUBLE: "double_data",
    TensorProto.INT32: "int32_data",
    TensorProto.INT64: "int64_data",
}
"""Where a tensor without raw data lists its elements, if they need no conversion."""


def element_type(code: int) -> DType:
    """The dtype for a `TensorProto.DataType` code."""
    if code in _DTYPES:
        return _DTYPES[code]
    if code == TensorProto.STRING:
        return STRING
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise CompileError(f"{code} is not an element type")
    if code in _NARROW:
        return from_name(_NARROW[code])
    raise UnsupportedError(
        f"tensors of {TensorProto.DataType.Name(code).lower()} are not supported"
    )


def element_code(dtype: DType) -> int:
    code = _CODES.get(dtype) or _NARROW_CODES.get(dtype.name)
    return code or onnx.helper.np_dtype_to_tensor_dtype(dtype)


def element_name(dtype: DType) -> str:
    """For messages."""
    return "string" if dtype == STRING else str(dtype)


def external_place(tensor: TensorProto) -> tuple[str, int, int]:
    """The file, the offset and the length of a tensor's external data."""
    nbytes = _byte_count(tensor)
    try:
        return *locate_data(tensor, nbytes), nbytes
    except ValueError as error:
        type_ = f"{element_type(tensor.data_type)}{list(tensor.dims)}"
        raise CompileError(f"the data does not fit {type_}: {error}") from error


def embed_data(tensor: TensorProto, data: bytes) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data


def _byte_count(tensor: TensorProto) -> int:
    return -(-math.prod(tensor.dims) * bit_width(element_type(tensor.data_type)) // 8)


class ExternalData:
    """Finds the bytes that tensors keep in the files of `folder`, or in the model's `content`."""

    def __init__(self, folder: Path | None, content: memoryview | None) -> None:
        self._folder, self._content = folder, content
        self._versions: dict[Path, FileVersion] = {}

    def region(self, tensor: TensorProto) -> FileRegion | EmbeddedRegion:
        location, offset, nbytes = external_place(tensor)
        if location == EMBEDDED and self._content is not None:
            return EmbeddedRegion(self._content[offset : offset + nbytes])
        return FileRegion.of(location, offset, nbytes, self._folder, self._versions)


class WeightReader:
    """Its results do not refer to the protobuf, so that can be freed after the import."""

    def __init__(
        self, glue: GlueBuilder, folder: Path | None, content: memoryview | None = None
    ) -> None:
        """Strings become ids in the vocabulary of `glue`."""
        self._glue, self._external = glue, ExternalData(folder, content)

    def read(self, tensor: TensorProto | onnx.SparseTensorProto) -> Array:
        return self.data(tensor).read()

    def data(self, tensor: TensorProto | onnx.SparseTensorProto) -> Data:
        """A large tensor in a file stays there until it is needed."""
        if isinstance(tensor, onnx.SparseTensorProto):
            return Data.of(self._sparse(tensor))
        code, shape = tensor.data_type, tuple(tensor.dims)
        dtype = element_type(code)
        if any(size < 0 for size in shape):
            raise CompileError(f"a tensor cannot have the shape {list(shape)}")
        try:
            if dtype == STRING:
                return Data.of(self._glue.intern(map(decoded, tensor.string_data)).reshape(shape))
            if tensor.data_location != TensorProto.EXTERNAL:
                return Data.of(_normalised(_inline_array(tensor)))
            nbytes, region = _byte_count(tensor), self._external.region(tensor)
        except ValueError as error:
            raise CompileError(
                f"the data does not fit {element_name(dtype)}{list(shape)}: {error}"
            ) from error

        def read() -> Array:
            return _decoded(region.read(), code, shape)

        def read_rows(start: int, stop: int) -> Array:
            row = nbytes // shape[0]
            return _decoded(region.read(start * row, stop * row), code, (stop - start, *shape[1:]))

        if nbytes <= SMALL_BYTES:
            return Data.of(read())
        rows = Slabs(0, read_rows) if bit_width(dtype) >= 8 else None
        return Data(TensorType(dtype, shape), read, region, slabs=rows)

    def _sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            if indices.ndim == 2:
                indices = np.asarray(np.ravel_multi_index(tuple(indices.T), dense.shape))
            dense.reshape(-1)[indices] = values
        except (ValueError, IndexError, TypeError) as error:
            raise CompileError(f"the sparse tensor is malformed: {error}") from error
        return dense


def _inline_array(tensor: TensorProto) -> Array:
    code, shape = tensor.data_type, tuple(tensor.dims)
    if code in _DTYPES and not tensor.HasField("segment"):
        if tensor.HasField("raw_data"):
            return np.frombuffer(tensor.raw_data, _DTYPES[code]).reshape(shape)
        if code in _FIELDS:
            return np.array(getattr(tensor, _FIELDS[code]), _DTYPES[code]).reshape(shape)
    if code in _NARROW and bit_width(dtype := element_type(code)) != 6:
        if tensor.HasField("raw_data"):
            return _decoded(np.frombuffer(tensor.raw_data, np.uint8), code, shape)
        # Each entry holds the bits of an element, or a byte of packed elements.
        return _decoded(np.array(tensor.int32_data).astype(code_dtype(dtype)), code, shape)
    return numpy_helper.to_array(tensor)


def _decoded(raw: Array, code: int, shape: tuple[int, ...]) -> Array:
    dtype = element_type(code)
    if (bits := bit_width(dtype)) == 6:
        return numpy_helper.to_array(
            TensorProto(data_type=code, dims=shape, raw_data=raw.tobytes())
        )
    if bits < 8:
        raw = _unpacked(raw, bits)[: math.prod(shape)]
    return _normalised(raw.view(dtype).reshape(shape))


def _unpacked(packed: Array, bits: int) -> Array:
    """A byte for each field of `bits` bits. The lowest field of a byte comes first."""
    fields = np.empty((packed.size, 8 // bits), np.uint8)
    for index in range(8 // bits):
        fields[:, index] = (packed >> index * bits) & ((1 << bits) - 1)
    return fields.reshape(-1)


def _normalised(array: Array) -> Array:
    # Kernels rely on a bool's byte being 0 or 1.
    return np.asarray(array.view(np.uint8) != 0) if array.dtype == BOOL else array
