"""Between PyTorch's dtypes and tensors, and NumPy's."""

from __future__ import annotations

import functools

import numpy as np
import torch

from lissom import _core
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.narrow import NARROW, NARROW_INTEGERS
from lissom.compiler.loop.scalar import DType
from lissom.errors import CompileError, UnsupportedError
from lissom.runtime.dtypes import from_name


@functools.cache
def element_type(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in _core.DTYPES or from_name(name) in NARROW_INTEGERS:
        raise UnsupportedError(f"tensors of {dtype} are not supported")
    return from_name(name)


def torch_type(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


def require_plain(tensor: torch.Tensor) -> None:
    """Refuses a subclass that computes in its own way, whose memory need not hold its elements."""
    is_subclass = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    if tensor.is_nested or (is_subclass and not isinstance(tensor, torch._subclasses.FakeTensor)):
        raise UnsupportedError(
            f"tensors without plain memory, such as a {type(tensor).__name__}, are not "
            "supported: convert weights and inputs to ordinary tensors first"
        )


def as_array(tensor: torch.Tensor) -> Array:
    """The elements, without a copy if they are on the CPU."""
    dtype = element_type(tensor.dtype)
    if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
        raise CompileError("it has no data: export the model with its weights loaded")
    if tensor.layout != torch.strided:
        raise UnsupportedError(f"tensors of the layout {tensor.layout} are not supported")
    require_plain(tensor)
    tensor = tensor.detach().cpu().resolve_neg()
    if tensor._is_zerotensor():
        tensor = tensor.clone()
    # `numpy()` would forbid resizing the user's tensor from then on.
    if dtype in NARROW:
        tensor = tensor.view(torch.int16 if dtype.itemsize == 2 else torch.int8)
    return np.from_dlpack(tensor).view(dtype)


def from_array(array: Array) -> torch.Tensor:
    """A tensor over the same memory."""
    if array.dtype not in NARROW:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(torch_type(array.dtype))
