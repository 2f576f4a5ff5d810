"""The table of operator cases, one module for each family."""

from operators.cases import control, elementwise, linear, movement, recurrent, reductions, windows

CASES = [
    case
    for family in (elementwise, movement, reductions, linear, windows, recurrent, control)
    for case in family.CASES
]
