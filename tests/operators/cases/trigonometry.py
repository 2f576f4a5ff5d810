"""Circular and hyperbolic functions. Ratios to the exact values show the error of small ones."""

import numpy as np

from operators.cases.case import Case, extreme, grid

FUNCTIONS = ["Tan", "Sinh", "Cosh", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"]
_SIZES = np.concatenate(
    [np.geomspace(1e-30, 3e38, 300), np.linspace(0.01, 3, 300), [1 - 2**-24, 1 + 2**-23, 89.4]]
)
POINTS = np.concatenate([_SIZES, -_SIZES]).astype(np.float32)


def exact(name, x):
    function = getattr(np, name.lower().replace("a", "arc", name.startswith("A")))
    with np.errstate(all="ignore"):
        return function(x.astype(np.float64)).astype(np.float32)


def case(name):
    wanted = exact(name, POINTS)
    return Case(
        name,
        f"""(float[n] x, float[m] points, float[m] wanted) => (y, ratio) {{
            y = {name}(x)  got = {name}(points)  ratio = Div(got, wanted) }}""",
        grid(n=[131], points=[POINTS], wanted=[wanted]),
        values=extreme,
        reference=lambda x, points, wanted: [exact(name, x), wanted / wanted],
        tolerance=4e-7,
    )


CASES = list(map(case, FUNCTIONS))
