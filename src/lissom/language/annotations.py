"""The types of tensors, as in `lissom.f32["n", 4]`."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from lissom.errors import CompileError


@dataclass(frozen=True)
class TensorAnnotation:
    element: ElementType
    shape: tuple[int | str, ...]

    def __repr__(self) -> str:
        return f"{self.element}[{', '.join(map(repr, self.shape)) or '()'}]"


@dataclass(frozen=True)
class ElementType:
    """A dtype. With a shape in brackets it is a tensor type, in which a string names a size."""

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


# As Any, type checkers accept them in annotations, whatever is in the brackets.
bool_: Any = ElementType("bool_", np.dtype(np.bool_))
i8: Any = ElementType("i8", np.dtype(np.int8))
i16: Any = ElementType("i16", np.dtype(np.int16))
i32: Any = ElementType("i32", np.dtype(np.int32))
i64: Any = ElementType("i64", np.dtype(np.int64))
u8: Any = ElementType("u8", np.dtype(np.uint8))
u16: Any = ElementType("u16", np.dtype(np.uint16))
u32: Any = ElementType("u32", np.dtype(np.uint32))
u64: Any = ElementType("u64", np.dtype(np.uint64))
f32: Any = ElementType("f32", np.dtype(np.float32))
f64: Any = ElementType("f64", np.dtype(np.float64))
