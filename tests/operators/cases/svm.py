"""Support vector machines, the conventions for a lone score, and distances."""

import numpy as np

from operators.cases.case import Case, between, rows
from operators.cases.classical import listed, ml

KERNELS = {"LINEAR": 0.0, "POLY": 0.3, "RBF": 0.4, "SIGMOID": 0.2}


def numbers(rng, count, scale=1):
    return (rng.standard_normal(count) * scale).round(3).tolist()


def machine(kernel, count, rng, gamma=None, scale=1):
    parameters = [gamma or KERNELS[kernel], 0.5, 3.0]
    vectors = listed(support_vectors=numbers(rng, 4 * count, scale), kernel_params=parameters)
    return f'kernel_type="{kernel}", {vectors}'


def classifier(kernel, counts, *, probabilities=False, transform="NONE"):
    rng, classes = np.random.default_rng(counts), len(counts)
    pairs = classes * (classes - 1) // 2
    lists = listed(
        classlabels_ints=rng.permutation(classes + 3)[:classes].tolist(),
        vectors_per_class=counts,
        coefficients=numbers(rng, (classes - 1) * sum(counts)),
        rho=numbers(rng, pairs, 0.3),
        **{name: numbers(rng, pairs) for name in ("prob_a", "prob_b") if probabilities},
    )
    attributes = f'{machine(kernel, sum(counts), rng)}, {lists}, post_transform="{transform}"'
    name = f"{kernel}-{classes}-{transform}" + "-probabilities" * probabilities
    return ml(name, "SVMClassifier", attributes, results="label, y")


def regressor(name, kernel, one_class=0, gamma=None, scale=1, **options):
    rng = np.random.default_rng(0)
    lists = listed(coefficients=numbers(rng, 19), rho=[0.2], n_supports=19, one_class=one_class)
    return ml(name, "SVMRegressor", f"{machine(kernel, 19, rng, gamma, scale)}, {lists}", **options)


def near_far_vectors(rng, shape, _dtype):
    generator = np.random.default_rng(0)
    numbers(generator, 19)
    vectors = np.reshape(numbers(generator, 4 * 19, 1000), (19, 4))
    return rng.choice(vectors, shape[0]) + rng.standard_normal(shape)


LINEAR = "kernel_params=[0.0, 0.0, 0.0], rho=[0.1]"
FOUR = "coefficients=[0.5, -1.0, 0.25, 2.0]"

CASES = [
    *(classifier(kernel, [5, 2, 14]) for kernel in KERNELS),
    *(classifier("RBF", [3, 4], transform=x) for x in ("NONE", "LOGISTIC", "SOFTMAX")),
    classifier("RBF", [3, 4], probabilities=True),
    classifier("POLY", [3, 0, 1, 4, 2], probabilities=True),
    classifier("LINEAR", [1, 2, 3, 4], transform="SOFTMAX"),
    classifier("RBF", [1, 2] * 9),
    regressor("radial", "RBF"),
    regressor("one-class", "SIGMOID", one_class=1),
    regressor("unscaled", "RBF", scale=1000, values=near_far_vectors),
    ml("no-vectors", "SVMRegressor", f"{LINEAR}, {FOUR}"),
    ml(
        "no-vectors",
        "SVMClassifier",
        f"{LINEAR}, classlabels_ints=[4, 2, 9], "
        + listed(coefficients=numbers(np.random.default_rng(0), 12)),
        "double[n, 4]",
        "label, y",
    ),
    *(
        ml(
            f"binary-{transform}",
            "LinearClassifier",
            f'{FOUR}, intercepts=[0.1], classlabels_ints=[5, 7], post_transform="{transform}"',
            results="label, y",
        )
        for transform in ("NONE", "LOGISTIC", "SOFTMAX")
    ),
    ml("lone", "LinearRegressor", f'{FOUR}, intercepts=[0.1], post_transform="SOFTMAX"'),
    *(
        Case(
            f"CDist-{metric}",
            f"""({dtype}[n, k] a, {dtype}[m, k] b) => (y) {{
                y = com.microsoft.CDist<metric="{metric}">(a, b) }}""",
            rows("n m k", (1, 1, 1), (7, 33, 5), (40, 3, 19)),
            values={"a": between(0, 1), "b": between(2, 3)},
        )
        for metric, dtype in (("sqeuclidean", "float"), ("euclidean", "double"))
    ),
]
