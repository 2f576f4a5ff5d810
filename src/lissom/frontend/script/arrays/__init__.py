"""NumPy's operators, indexing, methods and functions, over the values of a traced function."""

# Importing these fills the tables.
from lissom.frontend.script.arrays import (  # noqa: F401
    creation,
    elementwise,
    fourier,
    numbers,
    reductions,
    shaping,
)
from lissom.frontend.script.arrays.attributes import attribute
from lissom.frontend.script.arrays.operators import binary, unary
from lissom.frontend.script.arrays.subscripts import row, subscript
from lissom.frontend.script.arrays.tables import FUNCTIONS, METHODS

__all__ = ["FUNCTIONS", "METHODS", "attribute", "binary", "row", "subscript", "unary"]
