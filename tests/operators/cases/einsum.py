"""Einstein summation."""

import numpy as np

from operators.cases.case import Case, rows

SIZES = rows("n m", (1, 1), (3, 17), (0, 2), (2, 0))


def einsum(name, equation, *shapes, runs=SIZES, dtype="float", **options):
    names = "abc"[: len(shapes)]
    inputs = ", ".join(f"{dtype}[{shape}] {x}" for shape, x in zip(shapes, names, strict=True))
    return Case(
        f"Einsum-{name}",
        f'({inputs}) => (y) {{ y = Einsum<equation="{equation}">({", ".join(names)}) }}',
        runs,
        reference=lambda **feed: [np.einsum(equation, *feed.values())],
        **options,
    )


CASES = [
    einsum("scores", "bqhd, bkhd -> bhqk", "2, n, 3, 5", "2, m, 3, 5"),
    einsum("broadcast-ellipsis", "...ij,...jk", "n, 1, 2, m", "3, m, 4"),
    einsum("chain-of-integers", "ij,jk,kl->l", "n, m", "m, 3", "3, 2", dtype="int32"),
    einsum("implicit-outer-product", "b,A", "n", "m"),
    einsum("stretched-label", "ij,ij->i", "3, n", "3, m", runs=rows("n m", (1, 4), (5, 5))),
    einsum(
        "diagonal",
        "iji->ji",
        "n, 2, m",
        runs=rows("n m", (0, 0), (1, 1), (9, 9)),
        failures=[({"n": 2, "m": 3}, "labelled 'i' have the sizes 2 and 3")],
    ),
]
