"""ONNX tensors as NumPy arrays, wherever their bytes are."""

from __future__ import annotations

import math
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from lissom.compiler.graph.types import STORED_DTYPES, Array
from lissom.compiler.loop.narrow import bit_width
from lissom.compiler.loop.scalar import BOOL, DType
from lissom.errors import CompileError
from lissom.frontend.onnx.files import impostor

_DTYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in STORED_DTYPES
}
_MAX_POINTER_BYTES = 1024


def element_type(code: int) -> DType:
    """The dtype for one of ONNX's numbers."""
    if code in _DTYPES:
        return _DTYPES[code]
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise CompileError(f"{code} is not an element type")
    raise CompileError(f"tensors of {TensorProto.DataType.Name(code).lower()} are not supported")


class WeightReader:
    """Its arrays own their memory, so the protobuf can go once they are read."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def read(self, tensor: TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._sparse(tensor)
        dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
        if any(size < 0 for size in shape):
            raise CompileError(f"a tensor cannot have the shape {list(shape)}")
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                array = self._external(tensor, dtype, math.prod(shape)).reshape(shape)
            else:
                array = numpy_helper.to_array(tensor)
        except ValueError as error:
            raise CompileError(f"the data does not fit {dtype}{list(shape)}: {error}") from error
        # Kernels rely on a bool's byte being 0 or 1.
        return np.asarray(array.view(np.uint8) != 0) if dtype == BOOL else array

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

    def _external(self, tensor: TensorProto, dtype: DType, count: int) -> Array:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        path, nbytes = self._locate(fields.get("location", "")), -(-count * bit_width(dtype) // 8)
        offset, length = int(fields.get("offset") or 0), int(fields.get("length") or 0)
        if offset < 0 or length not in (0, nbytes):
            raise ValueError(f"it is said to have {length} bytes at offset {offset}")
        try:
            size = path.stat().st_size
            with path.open("rb") as file:
                # Weights may start with any bytes, so only a file that is short is suspect.
                suspect = size < offset + nbytes or size <= _MAX_POINTER_BYTES
                what = impostor(file.read(_MAX_POINTER_BYTES)) if suspect and nbytes else None
                if size < offset + nbytes or (what is not None and "LFS" in what):
                    what = what or f"is cut short: it has {size} bytes of {offset + nbytes} or more"
                    raise CompileError(f"the model's data file '{path}' {what}")
                file.seek(offset)
                if bit_width(dtype) < 8:
                    packed = TensorProto(data_type=tensor.data_type, dims=[count])
                    packed.raw_data = file.read(nbytes)
                    return numpy_helper.to_array(packed)
                return np.fromfile(file, dtype, count)
        except OSError as error:
            raise CompileError(f"the model's data file '{path}' cannot be read: {error}") from error

    def _locate(self, location: str) -> Path:
        if self._folder is None:
            raise CompileError(
                f"the data is in the file '{location}', which a ModelProto does not locate: "
                "pass the model's path instead"
            )
        # The check is on the name alone, since the Hugging Face cache links to files elsewhere.
        relative = PurePosixPath(location)
        if relative.is_absolute() or ".." in relative.parts:
            raise CompileError(f"the data file '{location}' is outside the model's folder")
        path = self._folder / relative
        if not path.is_file():
            raise CompileError(f"the model's data file '{path}' is missing")
        return path
