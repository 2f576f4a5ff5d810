"""The operators of classical machine learning: features, n-grams, linear models and trees."""

from statistics import NormalDist

import numpy as np

from operators.cases.case import Case, between, grid, one_of, rows

BATCHES = grid(n=[1, 37])
HALVES = one_of(-1, -0.5, 0, 0.5, 1, 1.5, np.nan)
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")


def ml(name, operator, attributes, x="float[n, 4]", results="y", runs=BATCHES, **options):
    text = f"({x} x) => ({results}) {{ {results} = ai.onnx.ml.{operator}<{attributes}>(x) }}"
    return Case(f"ml-{operator}-{name}", text, runs, **options)


def listed(**lists):
    return ", ".join(f"{name}={items}".replace("'", '"') for name, items in lists.items())


def random_trees(prefix, targets, low=-1):
    """Six trees of uneven depth, the first of which is a lone leaf."""
    rng, nodes, votes = np.random.default_rng(targets), [], []

    def grow(tree, number, depth):
        if depth == 0:
            nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0, 0))
            votes.extend((tree, number, k, rng.uniform(low, 1) / 6) for k in range(targets))
            return
        feature, halves, tracks, mode = rng.integers([0, -1, 0, 0], [4, 3, 2, 6]).tolist()
        yes, no = 2 * number + 1, 2 * number + 2
        nodes.append((tree, number, f"BRANCH_{MODES[mode]}", feature, halves / 2, yes, no, tracks))
        grow(tree, yes, depth - 1)
        grow(tree, no, rng.integers(depth))

    for tree in range(6):
        grow(tree, 0, tree)
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in (*names.split(), "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return listed(**dict(zip(names, map(list, columns), strict=True)))


def tree_regressor(aggregate):
    attributes = f'n_targets=2, aggregate_function="{aggregate}", base_values=[0.5, -1.0]'
    trees = random_trees("target", 2)
    return ml(aggregate, "TreeEnsembleRegressor", f"{attributes}, {trees}", values=HALVES)


def tree_classifier(name, attributes, *trees):
    attributes = f"{attributes}, {random_trees('class', *trees)}"
    return ml(name, "TreeEnsembleClassifier", attributes, results="label, y", values=HALVES)


def largest_votes(a, b, _, d):
    first = ((0, 1) if b < 0.5 else (1, -2)) if a in (1.5, -1, 0, 0.5) else (0, 3)
    votes = [first, (0, 2) if d == 1 else (1, -5)]
    return [max((weight for k, weight in votes if k == target), default=0) for target in (0, 1)]


def ngrams(name, attributes, x="int32[b, n]", **options):
    pool = listed(
        pool_int64s=[2, 0, 7, 1, 1, 2, 0, 0, 2, 1, 2, 0, 0, 0, 1],
        ngram_counts=[0, 3, 9],
        ngram_indexes=[3, 0, 1, 2, 9, 5, 4, 7] if name == "TF" else list(range(8)),
    )
    text = f'({x} x) => (y) {{ y = TfIdfVectorizer<mode="{name}", {pool}, {attributes}>(x) }}'
    runs = rows("b n", (1, 0), (2, 1), (3, 4), (2, 41))
    return Case(f"TfIdfVectorizer-{name}", text, runs, values=between(-1, 2), **options)


WEIGHTS = listed(coefficients=np.linspace(-1, 1.3, 12).round(2).tolist())

CASES = [
    ngrams("TF", "min_gram_length=1, max_gram_length=3, max_skip_count=2"),
    ngrams(
        "IDF",
        "min_gram_length=2, max_gram_length=2, max_skip_count=0, "
        + listed(weights=[n / 4 for n in range(8)]),
        x="int64[n]",
    ),
    ml("ints", "Scaler", "offset=[1.0, 2.0, 3.0, 4.5], scale=[2.0, 1.0, 0.5, -1.0]", "int32[n, 4]"),
    *(
        ml(n, "Normalizer", f'norm="{n}"', values=between(0, 1), x="int64[n, 4]")
        for n in ("MAX", "L2")
    ),
    ml("L1", "Normalizer", 'norm="L1"'),
    ml("half", "Binarizer", "threshold=0.5", values=one_of(0, 0.5, 1)),
    ml(
        "NaN",
        "Imputer",
        "replaced_value_float=nan, imputed_value_floats=[1.0, 2.0, 3.0, 4.0]",
        values=HALVES,
    ),
    ml("ints", "Imputer", "replaced_value_int64=-1, imputed_value_int64s=[7]", "int64[n, 4]"),
    ml(
        "strict",
        "OneHotEncoder",
        "cats_int64s=[4, 1, 2, 3], zeros=0",
        "int64[n, 2]",
        values=between(1, 4),
        failures=[({"x": [[1, 5]]}, "1 elements are in no category")],
    ),
    ml(
        "floats",
        "LabelEncoder",
        "keys_floats=[1.0, nan, -0.5, 0.0], values_int64s=[5, 6, 7, 8], default_int64=-3",
        values=HALVES,
    ),
    Case(
        "ml-select-and-join",
        """(float[n, 4] x, float[n, 1] z, int64[3] at) => (y) {
            picked = ai.onnx.ml.ArrayFeatureExtractor(x, at)
            y = ai.onnx.ml.FeatureVectorizer<inputdimensions=[2, 3]>(picked, z) }""",
        BATCHES,
        values={"at": between(0, 3)},
    ),
    ml("three", "LinearRegressor", f"{WEIGHTS}, targets=3, intercepts=[1.0, 0.0, -1.0]"),
    ml(
        "probit",
        "LinearRegressor",
        'coefficients=[1.0], post_transform="PROBIT"',
        "float[n, 1]",
        values=one_of(1e-7, 0.001, 0.3, 0.5, 0.5001, 0.9, 0.99999),
        reference=lambda x: [np.vectorize(NormalDist().inv_cdf)(x.astype(float)).astype(x.dtype)],
    ),
    ml(
        "softmax",
        "LinearClassifier",
        f"""{WEIGHTS}, intercepts=[0.5, 0.0, 0.1], classlabels_ints=[7, 3, 9],
            post_transform="SOFTMAX" """,
        results="label, y",
    ),
    *map(tree_regressor, ["AVERAGE", "MIN"]),
    tree_classifier("three", 'classlabels_int64s=[5, 2, 8], post_transform="SOFTMAX_ZERO"', 3),
    tree_classifier("shares", "classlabels_int64s=[0, 1]", 1, 0),
    tree_classifier(
        "margins", 'classlabels_int64s=[0, 1], base_values=[0.1], post_transform="LOGISTIC"', 1
    ),
    ml(
        "sets",
        "TreeEnsemble",
        """n_targets=2, tree_roots=[0, 2], aggregate_function=3, nodes_featureids=[0, 1, 3],
            nodes_modes=uint8[3] {6, 1, 6}, nodes_splits=double[3] {0, 0.5, 0},
            membership_values=double[7] {1.5, -1, 0, 0.5, nan, 1, nan},
            nodes_truenodeids=[1, 0, 3], nodes_trueleafs=[0, 1, 1],
            nodes_falsenodeids=[2, 1, 4], nodes_falseleafs=[1, 1, 1],
            leaf_targetids=[0, 1, 0, 0, 1], leaf_weights=double[5] {1, -2, 3, 2, -5}""",
        "double[n, 4]",
        values=HALVES,
        reference=lambda x: [np.array([largest_votes(*row) for row in x], float)],
    ),
]
