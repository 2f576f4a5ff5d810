"""Finds calls in which a graph writes to memory that another of its inputs reads.

A compiled graph reads all inputs before it writes any. AOTAutograd only allows for inputs that
shared a storage when it traced the graph, and does not check that they still do, or still don't.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch


def has_overlapping_write(arguments: Sequence[Any], written: Collection[int]) -> bool:
    """Whether the tensor at one of the `written` positions may share bytes with another."""
    spans = sorted(
        (*span, n in written)
        for n, x in enumerate(arguments)
        if torch.is_tensor(x) and (span := _span(x))
    )
    end_of_any = end_of_written = 0
    for start, end, is_written in spans:
        if start < (end_of_any if is_written else end_of_written):
            return True
        end_of_any = max(end_of_any, end)
        end_of_written = max(end_of_written, end) if is_written else end_of_written
    return False


def _span(x: torch.Tensor) -> tuple[int, int] | None:
    """The address of its first byte and that after its last, if it has plain memory."""
    if x.layout != torch.strided or not x.numel() or not (start := x.data_ptr()):
        return None
    if x.is_contiguous():
        return start, start + x.nbytes
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return start, start + (last + 1) * x.itemsize
