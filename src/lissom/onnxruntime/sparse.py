"""Sparse tensors, which a program can make and inspect. No model that Lissom runs takes one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn, Self

import numpy as np

from lissom.errors import InputError
from lissom.onnxruntime import element_types
from lissom.onnxruntime.devices import OrtDevice, require_cpu
from lissom.onnxruntime.enums import OrtSparseFormat
from lissom.onnxruntime.exceptions import failure
from lissom.runtime.inputs import Array


class SparseCooView:
    def __init__(self, indices: Array) -> None:
        self._indices = _read_only(indices, np.int64)

    def indices(self) -> Array:
        """For each value, its position in the flattened tensor, or its row and column."""
        return self._indices


class SparseCsrView:
    def __init__(self, inner: Array, outer: Array) -> None:
        self._inner, self._outer = _read_only(inner, np.int64), _read_only(outer, np.int64)

    def inner(self) -> Array:
        """The column of each value."""
        return self._inner

    def outer(self) -> Array:
        """Where each row starts among the values, and where the last one ends."""
        return self._outer


class SparseTensor:
    """It shares the memory of the arrays that it is made from."""

    def __init__(
        self, dense_shape: Sequence[int], values: Array, view: SparseCooView | SparseCsrView
    ) -> None:
        code = element_types.code_of(np.asarray(values).dtype)
        self._values = _read_only(values, element_types.dtype_of(code))
        self._shape, self._view = [*map(int, dense_shape)], view
        _require(self._values.ndim == 1, "the values must be a vector")

    @classmethod
    def sparse_coo_from_numpy(
        cls, dense_shape: Sequence[int], values: Array, coo_indices: Array, ort_device: OrtDevice
    ) -> Self:
        require_cpu(ort_device)
        tensor = cls(dense_shape, values, view := SparseCooView(coo_indices))
        fits = view.indices().shape in ((len(values),), (len(values), 2))
        _require(fits, "there must be one or two indices for each value")
        return tensor

    @classmethod
    def sparse_csr_from_numpy(
        cls,
        dense_shape: Sequence[int],
        values: Array,
        inner_indices: Array,
        outer_indices: Array,
        ort_device: OrtDevice,
    ) -> Self:
        require_cpu(ort_device)
        tensor = cls(dense_shape, values, view := SparseCsrView(inner_indices, outer_indices))
        _require(len(dense_shape) == 2, "the CSR format is for matrices")
        _require(view.inner().size == len(values), "there must be an inner index for each value")
        starts = dense_shape[0] + 1
        fits = view.outer().size == starts or not (len(values) or view.outer().size)
        _require(fits, f"there must be {starts} outer indices")
        return tensor

    def values(self) -> Array:
        return self._values

    def dense_shape(self) -> list[int]:
        return [*self._shape]

    def data_type(self) -> str:
        return f"sparse_{element_types.tensor_type(element_types.code_of(self._values.dtype))}"

    def device_name(self) -> str:
        return "cpu"

    def format(self) -> OrtSparseFormat:
        is_coo = isinstance(self._view, SparseCooView)
        return OrtSparseFormat.ORT_SPARSE_COO if is_coo else OrtSparseFormat.ORT_SPARSE_CSRC

    def as_coo_view(self) -> SparseCooView:
        return self._view if isinstance(self._view, SparseCooView) else self._wrong_format()

    def as_csrc_view(self) -> SparseCsrView:
        return self._view if isinstance(self._view, SparseCsrView) else self._wrong_format()

    def as_blocksparse_view(self) -> NoReturn:
        self._wrong_format()

    def to_cuda(self, ort_device: OrtDevice) -> NoReturn:
        raise failure(RuntimeError, "Lissom's sessions have no CUDA device", InputError)

    def _wrong_format(self) -> NoReturn:
        raise failure(RuntimeError, f"this tensor has the format {self.format().name}", InputError)


def _read_only(array: Array, dtype: np.typing.DTypeLike) -> Array:
    view = np.asarray(array, dtype, order="C").view()
    view.flags.writeable = False
    return view


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise failure(RuntimeError, message, InputError)
