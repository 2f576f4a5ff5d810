"""The table of operator cases, one module for each family."""

from operators.cases import (
    control,
    einsum,
    elementwise,
    linear,
    loops,
    movement,
    positional,
    recurrent,
    reductions,
    resampling,
    trigonometry,
    windows,
)

CASES = [
    case
    for family in (
        elementwise,
        movement,
        reductions,
        linear,
        windows,
        recurrent,
        control,
        loops,
        resampling,
        einsum,
        positional,
        trigonometry,
    )
    for case in family.CASES
]
