"""The private parts of PyTorch that differ among the supported releases, each under one name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes

size_hint = getattr(symbolic_shapes, "optimization_hint", None) or symbolic_shapes.hint_int
"""A size's value while it was traced, or else `fallback`. It adds no guard."""


def children(spec: Any) -> list[Any]:
    """Those of a pytree's `TreeSpec`."""
    return list(spec.children() if hasattr(spec, "children") else spec.children_specs)


def source_name(source: Any) -> str:
    """That of a Dynamo `Source`."""
    return str(source.name() if callable(source.name) else source.name)


@contextlib.contextmanager
def recurrent_layers_as_loops() -> Iterator[None]:
    """Otherwise PyTorch finds these layers' shapes by unrolling, which fixes the length."""
    if torch.__version__ < "2.11":
        yield
        return
    from torch.export import _patches

    with (
        _patches.register_lstm_while_loop_decomposition(),
        _patches.register_gru_while_loop_decomposition(),
    ):
        yield
