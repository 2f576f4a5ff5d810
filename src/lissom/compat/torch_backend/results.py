"""Gives each result of an executable the strides and storage that it has in eager mode."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from lissom.compiler.graph.types import Array
from lissom.frontend.tensors.shaping import transpose
from lissom.frontend.torch.dtypes import as_array, from_array
from lissom.frontend.torch.inputs import GraphInputs
from lissom.frontend.torch.operators.strides import is_dense, memory_order


class ResultLayout:
    """The memory layout of one result of a graph, taken from PyTorch's traced `example`.

    A result that `is_temporary` is only copied into an input, so it can stay in the VM's memory.
    """

    def __init__(self, example: Any, is_temporary: bool) -> None:
        self.example, self._is_temporary = example, is_temporary
        self._is_tensor = torch.is_tensor(example)
        self._order = memory_order(example) if self._is_tensor else []
        self._inverse = [*map(self._order.index, range(len(self._order)))]
        self._has_gaps = self._is_tensor and not is_temporary and not is_dense(example)

    def outputs(self, inputs: GraphInputs, value: Any) -> list[Any]:
        """What the executable must return for it: the elements, and the layout if it has gaps."""
        if not self._is_tensor:
            return [value]
        layout = [self.example.storage_offset(), *self.example.stride()] * self._has_gaps
        return [transpose(value, self._order), *map(inputs.size, layout)]

    def read(self, outputs: Iterator[Array]) -> Any:
        """Takes its own outputs from the front of `outputs`."""
        array = next(outputs)
        if not self._is_tensor:
            return array.item()
        array = array.transpose(self._inverse)
        if self._has_gaps:
            offset, *strides = (next(outputs).item() for _ in range(1 + array.ndim))
            return _spread(array, self.example.dtype, strides, offset)
        # PyTorch can only resize memory that it has allocated itself.
        return from_array(array) if self._is_temporary else from_array(array).clone()


def _spread(array: Array, dtype: torch.dtype, strides: list[int], offset: int) -> torch.Tensor:
    size = torch._prims_common.compute_required_storage_length(array.shape, strides, offset)
    result = torch.empty(size, dtype=dtype, device="cpu").as_strided(array.shape, strides, offset)
    np.copyto(as_array(result), array)  # Unlike `copy_`, it accepts strides that overlap.
    return result
