"""Maps. ONNX has them only as a model's inputs and outputs, so they never enter a container."""

from __future__ import annotations

from dataclasses import dataclass

from lissom.compiler.loop.scalar import I64, STRING, DType
from lissom.frontend.tensors.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Maps(Tensor):
    """The values of one map, in the order of its `keys`, or those of several in turn."""

    keys: Tensor
    sizes: Tensor | None = None
    """For a sequence, the number of entries in each map."""

    @property
    def key_dtype(self) -> DType:
        return self.keys.dtype

    @property
    def is_sequence(self) -> bool:
        return self.sizes is not None


@dataclass(frozen=True, eq=False)
class ZippedRows(Tensor):
    """A matrix that stands for a sequence of maps: one for each row, with a key for each column."""

    keys: tuple[int, ...] | tuple[str, ...]
    is_sequence = True

    @property
    def key_dtype(self) -> DType:
        return STRING if isinstance(self.keys[0], str) else I64


AnyMaps = Maps | ZippedRows
