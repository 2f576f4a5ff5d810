"""Gives each result of an executable the strides and storage that it has in eager mode."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch._functorch._aot_autograd import runtime_wrappers

from lissom.compiler.graph.types import Array
from lissom.frontend.torch.dtypes import as_array, from_array

_mark_dynamic = (
    getattr(runtime_wrappers, "mark_dynamo_propagated_dynamic_indices", None)
    or runtime_wrappers.maybe_mark_dynamic_helper  # its name in older releases
)


@dataclass(frozen=True)
class ResultLayout:
    """The memory layout of one result of a graph, as PyTorch traced it."""

    dtype: torch.dtype | None
    """None for a number."""
    axes: tuple[int, ...] = ()
    """The permutation that turns the executable's output into the result."""
    has_gaps: bool = False
    """If so, the next outputs are its offset and strides."""
    is_temporary: bool = False
    """It is only copied into an input, so it can stay in the VM's memory."""
    input: int | None = None
    """The position of that input."""

    def read(self, outputs: Iterator[Array], donated: Mapping[int, torch.Tensor]) -> Any:
        """Takes its own outputs from the front of `outputs`. They may lie in `donated` inputs."""
        array = next(outputs)
        if self.dtype is None:
            return array.item()
        array = array.transpose(self.axes)
        if self.has_gaps:
            offset, *strides = (next(outputs).item() for _ in range(1 + array.ndim))
            return _spread(array, self.dtype, strides, offset)
        result = from_array(array)
        own = None if self.input is None else donated.get(self.input)
        if own is not None and own.data_ptr() == result.data_ptr() and result.is_contiguous():
            return own  # Copying it to itself costs nothing.
        is_free = self.is_temporary and all(
            x.data_ptr() != result.data_ptr() for x in donated.values()
        )
        # PyTorch can only resize memory that it has allocated itself.
        return result if is_free else result.clone()


@dataclass(frozen=True)
class Signature:
    """All that calling a graph's executable needs from the trace. It is cached beside it."""

    layouts: list[ResultLayout]
    views: torch.fx.GraphModule | None
    """See `split_off_views`."""
    offsets: dict[int, int]
    """The storage offsets that the arguments at these positions must have."""
    dynamic_axes: dict[int, set[int]]
    """By position among the results."""
    is_random: bool
    donated: tuple[int, ...]
    """The positions of the arguments that get new values, and so may be updated in place."""

    def accepts(self, arguments: Sequence[Any]) -> bool:
        return all(arguments[n].storage_offset() == at for n, at in self.offsets.items())

    def results(self, arguments: Sequence[Any], outputs: Iterator[Array]) -> Sequence[Any]:
        donated = {position: arguments[position] for position in self.donated}
        results = [layout.read(outputs, donated) for layout in self.layouts]
        if self.views is not None:
            results = self.views.forward(*arguments, results)
        # A graph that takes these tensors is then compiled for all sizes at once.
        for position, axes in self.dynamic_axes.items():
            _mark_dynamic(results[position], axes)
        return results


def _spread(array: Array, dtype: torch.dtype, strides: list[int], offset: int) -> torch.Tensor:
    size = torch._prims_common.compute_required_storage_length(array.shape, strides, offset)
    result = torch.empty(size, dtype=dtype, device="cpu").as_strided(array.shape, strides, offset)
    np.copyto(as_array(result), array)  # Unlike `copy_`, it accepts strides that overlap.
    return result
