"""The types of tensors, as in `lissom.f32["n", 4]`."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from lissom.errors import CompileError


@dataclass(frozen=True)
class TensorAnnotation:
    """A tensor type, such as `lissom.f32["n", 4]`."""

    element: ElementType
    shape: tuple[int | str, ...]

    def __repr__(self) -> str:
        return f"{self.element}[{', '.join(map(repr, self.shape)) or '()'}]"


@dataclass(frozen=True)
class ElementType:
    """A dtype, which becomes a tensor type when it is given a shape in brackets.

    In `lissom.f32["n", 4]` the string names a size, which is the same throughout a function.
    `lissom.f32[()]` is a scalar. Without brackets it serves as a dtype, as in
    `x.astype(lissom.f32)`.
    """

    name: str
    dtype: np.dtype[Any]

    def __getitem__(self, shape: int | str | tuple[int | str, ...]) -> TensorAnnotation:
        dims = shape if isinstance(shape, tuple) else (shape,)
        for dim in dims:
            is_size = isinstance(dim, Integral) and not isinstance(dim, bool) and int(dim) >= 0
            if not (is_size or (isinstance(dim, str) and dim.isidentifier())):
                raise CompileError(f"a dimension is a size or a name, not {dim!r}")
        return TensorAnnotation(self, tuple(d if isinstance(d, str) else int(d) for d in dims))

    def __repr__(self) -> str:
        return f"lissom.{self.name}"


# They are typed as Any, so that type checkers accept whatever is in the brackets.
bool_: Any = ElementType("bool_", np.dtype(np.bool_))
"""Booleans. `lissom.bool_["n", 4]` is the type of a tensor of them."""
i8: Any = ElementType("i8", np.dtype(np.int8))
"""8-bit signed integers. `lissom.i8["n", 4]` is the type of a tensor of them."""
i16: Any = ElementType("i16", np.dtype(np.int16))
"""16-bit signed integers. `lissom.i16["n", 4]` is the type of a tensor of them."""
i32: Any = ElementType("i32", np.dtype(np.int32))
"""32-bit signed integers. `lissom.i32["n", 4]` is the type of a tensor of them."""
i64: Any = ElementType("i64", np.dtype(np.int64))
"""64-bit signed integers. `lissom.i64["n", 4]` is the type of a tensor of them."""
u8: Any = ElementType("u8", np.dtype(np.uint8))
"""8-bit unsigned integers. `lissom.u8["n", 4]` is the type of a tensor of them."""
u16: Any = ElementType("u16", np.dtype(np.uint16))
"""16-bit unsigned integers. `lissom.u16["n", 4]` is the type of a tensor of them."""
u32: Any = ElementType("u32", np.dtype(np.uint32))
"""32-bit unsigned integers. `lissom.u32["n", 4]` is the type of a tensor of them."""
u64: Any = ElementType("u64", np.dtype(np.uint64))
"""64-bit unsigned integers. `lissom.u64["n", 4]` is the type of a tensor of them."""
f32: Any = ElementType("f32", np.dtype(np.float32))
"""32-bit floats. `lissom.f32["n", 4]` is the type of a tensor of them."""
f64: Any = ElementType("f64", np.dtype(np.float64))
"""64-bit floats. `lissom.f64["n", 4]` is the type of a tensor of them."""
