"""NumPy-style functions that build graph IR. They know no file format, so frontends share them.

Whatever a function needs of its inputs' sizes is proved, or checked at run time, or, where it can
never hold, a `ShapeError`.
"""

from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tracer import Tracer

__all__ = ["ShapeError", "Tensor", "Tracer"]
