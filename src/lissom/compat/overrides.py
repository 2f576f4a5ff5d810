"""What a session's options change in its model, as plain data that a cache key can cover."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class RawTensor(NamedTuple):
    """As bytes, since NumPy lacks some of ONNX's dtypes."""

    dtype: int
    shape: list[int]
    data: bytes


class Overrides(NamedTuple):
    weights: Mapping[str, RawTensor] = {}
    """One that the model lacks is ignored, since several models may share options."""
    external_weights: Mapping[str, RawTensor] = {}
    """The model must have each of these."""
    data_files: Mapping[str, bytes] = {}
    """The content of files of external data, by their locations."""
    data_folder: str | None = None
    """Where the other files are, if not beside the model."""
    shapes: Mapping[str, list[object]] = {}
    """By the name of an input. Its integers are fixed."""
    sizes_by_name: Mapping[str, int] = {}
    sizes_by_denotation: Mapping[str, int] = {}
    """The keys are in lower case."""
