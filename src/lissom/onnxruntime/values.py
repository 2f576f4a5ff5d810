"""`OrtValue`: a tensor, sequence, map or empty optional whose memory a program can share."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from lissom.errors import Error, InputError
from lissom.onnxruntime import element_types
from lissom.onnxruntime.devices import OrtDevice, OrtMemoryInfo, require_cpu
from lissom.onnxruntime.exceptions import InvalidArgument, failure
from lissom.onnxruntime.sparse import SparseTensor
from lissom.runtime import dlpack
from lissom.runtime.inputs import Array, as_array
from lissom.runtime.text.strings import as_strings


class OrtValue:
    """It stands for both of ONNX Runtime's classes of this name, the public one and `capi`'s."""

    _value: Any
    """As in a feed. A tensor is a dense array."""
    _type: str | None
    """The declared type of an output that is no tensor."""

    def __init__(self, ortvalue: OrtValue, numpy_obj: object = None) -> None:
        if not isinstance(ortvalue, OrtValue):
            raise failure(ValueError, "make an OrtValue with ortvalue_from_numpy", InputError)
        self._value, self._type = ortvalue._value, ortvalue._type

    @classmethod
    def _holding(cls, value: object, declared_type: str | None = None) -> Self:
        self = cls.__new__(cls)
        self._value, self._type = value, declared_type
        return self

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: Array,
        /,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """Shares the array's memory, unless it is not dense."""
        require_cpu(device_type)
        return cls._holding(_dense(numpy_obj))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """Takes the array's bits as elements of another type of the same width."""
        array, dtype = _dense(data), element_types.dtype_of(onnx_element_type)
        if array.itemsize != dtype.itemsize or array.dtype.hasobject or dtype.hasobject:
            raise _misuse(f"the bits of {array.dtype} cannot be read as {dtype}")
        return cls._holding(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        """A new tensor of zeros. `element_type` is a dtype or ONNX's code."""
        require_cpu(device_type if memory_info is None else memory_info._device())
        return cls._holding(np.zeros(_checked_shape(shape), _numeric_dtype(element_type)))

    ortvalue_from_shape_and_onnx_type = ortvalue_from_shape_and_type

    @classmethod
    def from_dlpack(cls, data: Any, is_bool_tensor: bool = False, /) -> Self:
        """Shares the memory of a tensor of another library, or of a DLPack capsule."""
        if not hasattr(data, "__dlpack__"):
            data = dlpack.CapsuleExporter(data)
        array = data if isinstance(data, np.ndarray) else as_array(data)
        if not array.flags.c_contiguous:
            raise _misuse("only a contiguous tensor can be shared through DLPack")
        if array is not data:
            # NumPy marks all that it gets by the older protocol as read-only.
            array = array_at(array.ctypes.data, array.shape, array.dtype, owner=array)
        return cls._holding(array.view(np.bool_) if is_bool_tensor else array)

    def numpy(self) -> Array:
        """The tensor's own memory."""
        return self._tensor().view()

    def data_ptr(self) -> int:
        array = self._tensor()
        return array.ctypes.data if array.size else 0

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return self._value.dense_shape() if self.is_sparse_tensor() else [*self._tensor().shape]

    def data_type(self) -> str:
        """As ONNX spells it, such as `tensor(float)`."""
        if self._type is not None and not self.is_tensor():
            return self._type
        return element_types.tensor_type(self.element_type())

    def element_type(self) -> int:
        """ONNX's code for the elements of the tensor, or of the tensors in the sequence."""
        if self._type is None or self.is_tensor():
            return element_types.code_of(self._tensor().dtype)
        if (inner := re.search(r"tensor\(\w+\)", self._type)) is None or "map(" in self._type:
            raise _misuse(f"a {self._type} has no element type")
        return element_types.TENSOR_TYPES[inner[0]]

    def tensor_size_in_bytes(self) -> int:
        return self._tensor().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return self.has_value() and (self._type or "").startswith("seq(tensor")

    def is_sparse_tensor(self) -> bool:
        return isinstance(self._value, SparseTensor)

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Copies in as many elements of the same type, and keeps the shape and the address."""
        source, target = data._tensor() if isinstance(data, OrtValue) else data, self._tensor()
        if not isinstance(source, np.ndarray):
            raise failure(TypeError, "data must be a numpy.ndarray or an OrtValue", InputError)
        if (source.size, source.dtype) != (target.size, target.dtype):
            raise _misuse(f"{describe(source)} cannot be copied into {describe(target)}")
        check_writable(target)
        target[...] = source.reshape(target.shape)

    def as_sparse_tensor(self) -> SparseTensor:
        if not isinstance(self._value, SparseTensor):
            raise _misuse("this OrtValue is no sparse tensor")
        return self._value

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: SparseTensor) -> Self:
        return cls._holding(sparse_tensor, sparse_tensor.data_type())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.exported(self._tensor(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU_DEVICE

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def _get_c_value(self) -> Self:
        return self

    @property
    def _ortvalue(self) -> Self:
        return self

    def _tensor(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            held = self._type if self.has_value() else "nothing"
            raise _misuse(f"this OrtValue is no tensor: it holds {held}")
        return self._value


class OrtValueVector:
    """A list of values, as the `capi` module passes them."""

    def __init__(self) -> None:
        self._values: list[OrtValue] = []

    def push_back(self, value: Any, is_bool_tensor: bool = False) -> None:
        """`value` is an `OrtValue` or a DLPack capsule."""
        is_ours = isinstance(value, OrtValue)
        self._values.append(value if is_ours else OrtValue.from_dlpack(value, is_bool_tensor))

    def push_back_batch(
        self,
        owners: Sequence[object],
        addresses: Sequence[int],
        dtypes: Sequence[Any],
        shapes: Sequence[Sequence[int]],
        devices: Sequence[OrtDevice],
    ) -> None:
        for owner, address, dtype, shape, device in zip(
            owners, addresses, dtypes, shapes, devices, strict=True
        ):
            require_cpu(device)
            self._values.append(OrtValue._holding(array_at(address, shape, dtype, owner)))

    def reserve(self, count: int) -> None:
        """Has no effect: a list grows as it must."""

    def shrink_to_fit(self) -> None:
        """Has no effect."""

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Callable[[Any], object] | None) -> list[Any]:
        capsules = [value.to_dlpack() for value in self]
        return capsules if to_tensor is None else [*map(to_tensor, capsules)]

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[OrtValue]:
        return iter(self._values)

    def __getitem__(self, index: int) -> OrtValue:
        return self._values[index]


def vector_of(values: Sequence[OrtValue]) -> OrtValueVector:
    vector = OrtValueVector()
    vector._values += values
    return vector


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if len(src) != len(dst):
        message = f"there are {len(src)} sources for {len(dst)} destinations"
        raise failure((InvalidArgument, RuntimeError), message, InputError)
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


def unwrapped(feed: Mapping[str, object]) -> dict[str, object]:
    """`feed` itself if it is a dict of arrays, as it nearly always is."""
    if type(feed) is dict:
        for x in feed.values():
            if type(x) is not np.ndarray:
                break
        else:
            return feed
    return {name: x._value if isinstance(x, OrtValue) else x for name, x in feed.items()}


def array_at(address: int, shape: Sequence[int], element_type: Any, owner: object = None) -> Array:
    """An array over the caller's memory. It keeps `owner` alive."""
    sizes, dtype = _checked_shape(shape), _numeric_dtype(element_type)
    if 0 in sizes:
        return np.empty(sizes, dtype)
    if operator.index(address) <= 0:
        raise _misuse(f"{address} is not the address of a buffer")
    interface = {
        "version": 3,
        "shape": sizes,
        "typestr": f"<u{dtype.itemsize}",  # The protocol cannot name the dtypes of ml_dtypes.
        "data": (operator.index(address), False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def check_writable(target: Array) -> None:
    if not target.flags.writeable:
        raise _misuse("the OrtValue shares the memory of an array that is read-only")


def describe(array: Array) -> str:
    return f"{array.dtype}{[*array.shape]}"


def _dense(array: object) -> Array:
    if not isinstance(array, np.ndarray):
        message = f"an OrtValue is made from a NumPy array, not from a {type(array).__name__}"
        raise failure((TypeError, RuntimeError), message, InputError)
    if (code := element_types.code_of(array.dtype)) == element_types.STRING:
        return as_strings(array)
    return np.asarray(as_array(array), element_types.dtype_of(code), order="C")


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape))
    if sizes and min(sizes) < 0:
        raise _misuse(f"a tensor cannot have the shape {[*sizes]}")
    return sizes


def _numeric_dtype(element_type: Any) -> np.dtype[Any]:
    if (dtype := element_types.dtype_of(element_type)).hasobject:
        raise _misuse("a tensor of strings has no buffer: make it from an array")
    return dtype


def _misuse(message: str) -> Error:
    return failure(RuntimeError, message, InputError)
