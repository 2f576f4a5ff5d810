"""The converters, one module for each family of operators. Importing a module registers them."""

from lissom.frontend.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    constants,
    control,
    indexing,
    linear,
    norms,
    positional,
    recurrent,
    reductions,
    resize,
    shaping,
    windows,
)
from lissom.frontend.onnx.registry import CONVERTERS

__all__ = ["CONVERTERS"]
