"""The table of operator cases, one module for each family."""

from operators.cases import (
    control,
    elementwise,
    linear,
    loops,
    movement,
    recurrent,
    reductions,
    windows,
)

CASES = [
    case
    for family in (elementwise, movement, reductions, linear, windows, recurrent, control, loops)
    for case in family.CASES
]
