"""Random tree ensembles of every kind that has its own table or loops, against ONNX Runtime."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from onnx import helper, numpy_helper

import lissom
from lissom.compiler.ops import Forest
from support.onnx_models import assert_same, compilation, engine_of, interpreter, onnx_runtime

ORDERS = ("LEQ", "LT", "GTE", "GT")
NUMBERS = (-np.inf, -2.5, -1e-42, -0.0, 0, 1e-42, 0.1, 1, 2, 3, 30, 31, 32, 77, np.inf, np.nan)


@dataclass(frozen=True)
class Kind:
    trees: int = 11
    depth: int = 5
    features: int = 5
    modes: tuple[str, ...] = (*ORDERS, "EQ", "NEQ")
    targets: int = 1
    votes: int = 1
    """The most for a leaf. With 0, each tree has one target, as in a boosted classifier."""
    aggregate: str = "SUM"
    tracks: tuple[int, ...] = (0, 1)
    dtype: str = "float32"
    members: tuple[float, ...] = NUMBERS[:-1]
    chain: int = 1
    """The longest chain of equalities that lead to one child."""


KINDS = {
    "every mode": Kind(),
    "doubles": Kind(dtype="float64", chain=3),
    "integers": Kind(dtype="int64"),
    "NaN is high": Kind(modes=("LEQ",), tracks=(0,), features=37),
    "NaN is low": Kind(modes=("LT",), tracks=(1,), trees=16),
    "sets": Kind(modes=("EQ", "LEQ"), chain=6),
    "categories": Kind(modes=("EQ", "GT"), members=(0, 1, 2, 3, 30), chain=3),
    "deep": Kind(depth=41, trees=9, modes=ORDERS),
    "wide": Kind(features=3000, trees=3, chain=2),
    "lone leaves": Kind(depth=0, trees=2),
    "one vote of many": Kind(targets=70, aggregate="AVERAGE"),
    "a target a tree": Kind(targets=3, votes=0, trees=19),
    "least of a tree": Kind(targets=5, votes=0, aggregate="MIN", trees=4),
    "dense votes": Kind(targets=19, votes=19),
    "sparse votes": Kind(targets=70, votes=3),
    "least": Kind(targets=3, aggregate="MIN", trees=3),
    "greatest": Kind(targets=3, votes=3, aggregate="MAX", trees=1),
    "greatest sparse": Kind(targets=40, votes=2, aggregate="MAX", dtype="float64"),
}


def regressor(kind, rng):
    nodes, votes = [], []

    def grow(tree, depth, first):
        """Lists a decision before its children, and its false child first."""
        number = len(nodes) - first
        if depth <= 0:
            nodes.append([tree, number, "LEAF", 0, 0.0, 0, 0, 0])
            targets = [tree % kind.targets]
            if kind.votes:
                targets = rng.permutation(kind.targets)[: rng.integers(kind.votes) + 1]
            votes.extend((tree, number, int(k), rng.integers(-8, 8) / 4) for k in targets)
            return number
        mode, feature = rng.choice(kind.modes), int(rng.integers(kind.features))
        tracks, chain = int(rng.choice(kind.tracks)), []
        for link in range(rng.integers(kind.chain) + 1 if mode == "EQ" else 1):
            threshold = float(rng.choice(kind.members if mode == "EQ" else NUMBERS))
            following = number + link + 1
            chain.append([tree, number + link, f"BRANCH_{mode}", feature, threshold])
            chain[-1] += [None, following, tracks]
        nodes.extend(chain)
        depths = rng.permutation([depth - 1, rng.integers(min(depth, 4))])
        grow(tree, depths[0], first)
        passed = grow(tree, depths[1], first)
        for node in chain:
            node[5] = passed
        return number

    for tree in range(kind.trees):
        grow(tree, kind.depth - tree % 4, len(nodes))
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in (*names.split(), "missing_value_tracks_true")]
    names += [f"target_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    lists = dict(zip(names, [*zip(*nodes, strict=True), *zip(*votes, strict=True)], strict=True))
    if kind.dtype == "float64":
        lists["nodes_values_as_tensor"] = numpy_helper.from_array(np.array(lists.pop(names[4])))
    return model_of(kind, n_targets=kind.targets, aggregate_function=kind.aggregate, **lists)


def model_of(kind, **attributes):
    node = helper.make_node("TreeEnsembleRegressor", "x", "y", domain="ai.onnx.ml", **attributes)
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(kind.dtype))
    x = helper.make_tensor_value_info("x", dtype, ["n", kind.features])
    graph = helper.make_graph([node], "g", [x], [helper.make_empty_tensor_value_info("y")])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets)


def samples(kind, rng, rows):
    if kind.dtype == "int64":
        return rng.integers(-3, 33, (rows, kind.features))
    x = rng.choice(NUMBERS, (rows, kind.features)).astype(kind.dtype)
    nudged = np.nextafter(x, rng.choice([-np.inf, np.inf], x.shape).astype(x.dtype))
    return np.where(rng.random(x.shape) < 0.3, nudged, x)


def check(kind, target, seed=0):
    rng = np.random.default_rng(seed)
    model = regressor(kind, rng)
    engines = engine_of(lissom.compile(model, target)), interpreter(model)
    # ONNX Runtime has this regressor for floats alone.
    is_integer = kind.dtype == "int64"
    oracle = onnx_runtime(regressor(Kind(), np.random.default_rng(seed)) if is_integer else model)
    for rows in (0, 6, 15, 62, 63, 64, 333, 2500):
        x = samples(kind, rng, rows // (8 if kind.features > 100 else 1) + 1)
        expected = oracle({"x": x.astype(np.float32) if is_integer else x})
        for engine in engines:
            assert_same(engine({"x": x}), expected, 1e-6, f"with {len(x)} rows")


@pytest.mark.parametrize("name", KINDS)
def test_matches_onnx_runtime(name, target):
    check(KINDS[name], target)


@pytest.mark.parametrize(
    ("name", "target", "is_swept"),
    [
        ("categories", "x86-64-v3", True),
        ("a target a tree", "x86-64-v3", True),
        ("doubles", "x86-64-v4", True),
        ("doubles", "x86-64-v3", False),
        ("categories", "aarch64", False),
        ("one vote of many", "x86-64-v4", False),
        ("wide", "x86-64-v4", False),
    ],
)
def test_small_trees_are_swept_by_wide_vectors(name, target, is_swept):
    module = compilation(regressor(KINDS[name], np.random.default_rng(0)), target).graph("pack")
    [forest] = (node for node in module["main"].body.nodes if isinstance(node.op, Forest))
    assert len(forest.inputs) == (6 if is_swept else 4)


def test_a_table_that_misses_the_cache():
    kind, rng = Kind(features=9), np.random.default_rng(0)
    numbers = np.arange(2**16 + 2**15 - 1)
    is_leaf, leaves = numbers >= len(numbers) // 2, numbers[len(numbers) // 2 :].tolist()
    model = model_of(
        kind,
        nodes_treeids=[0] * len(numbers),
        nodes_nodeids=numbers.tolist(),
        nodes_featureids=rng.integers(9, size=len(numbers)).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_values=rng.random(len(numbers), np.float32).tolist(),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * numbers + 1).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * numbers + 2).tolist(),
        target_treeids=[0] * len(leaves),
        target_nodeids=leaves,
        target_ids=[0] * len(leaves),
        target_weights=[*map(float, leaves)],
        n_targets=1,
    )
    feed = {"x": rng.random((30_011, 9), np.float32)}
    assert_same(engine_of(lissom.compile(model))(feed), onnx_runtime(model)(feed), 0)


def stump(kind, mode, **attributes):
    lists = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": [f"BRANCH_{mode}", "LEAF", "LEAF"],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 0.0],
    }
    return model_of(kind, **lists | attributes)


@pytest.mark.parametrize("threshold", [0.1, 0.7, 1e-60, -1e-60, 1e300, -1e300])
def test_a_double_threshold_is_not_rounded(threshold):
    with np.errstate(over="ignore"):
        near = np.float32(threshold)
    x = np.array([[near], *([np.nextafter(near, np.float32(end))] for end in (-np.inf, np.inf))])
    tests = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
    for mode, test in zip(Kind.modes, tests, strict=True):
        thresholds = numpy_helper.from_array(np.array([threshold, 0, 0]))
        model = stump(Kind(features=1), mode, nodes_values_as_tensor=thresholds)
        [y] = interpreter(model)({"x": x})
        np.testing.assert_array_equal(y, test(x.astype(float), threshold), mode)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"nodes_truenodeids": [7, 0, 0]}, "every child must exist"),
        ({"nodes_nodeids": [0, 1, 1]}, "a number of its own"),
        (
            {"nodes_modes": ["BRANCH_LT"] * 3, "nodes_truenodeids": [1, 2, 1]}
            | {"nodes_falsenodeids": [2, 2, 1]},
            "cycle",
        ),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "cannot have the mode 'BRANCH'"),
        ({"nodes_featureids": [5, 0, 0]}, "has no feature 5"),
        ({"nodes_featureids": [-1, 0, 0]}, "has no feature -1"),
        ({"target_ids": [0, 1]}, "votes for target 1"),
        ({"target_weights": [1.0]}, "differ in length"),
    ],
)
def test_a_broken_tree_is_refused(attributes, message):
    with pytest.raises(lissom.CompileError, match=message):
        lissom.compile(stump(Kind(), "LT", nodes_values=[0.5, 0.0, 0.0], **attributes))


@pytest.mark.parametrize(
    "kind",
    [
        Kind(trees=50, modes=ORDERS),
        # So many trees are shared among the threads where the rows are fewer than those.
        Kind(trees=2500, modes=ORDERS, targets=3, votes=0),
        pytest.param(Kind(trees=2500, modes=ORDERS, targets=3, votes=3), marks=pytest.mark.slow),
    ],
)
def test_a_row_gets_the_same_bits_in_any_batch_and_with_any_threads(kind):
    rng = np.random.default_rng(0)
    model = regressor(kind, rng)
    [weights] = (x for x in model.graph.node[0].attribute if x.name == "target_weights")
    count = len(weights.floats)
    weights.floats[:] = rng.standard_normal(count) * 10 ** rng.uniform(-12, 12, count)
    exe, x = lissom.compile(model), samples(kind, rng, 301)
    whole = lissom.VirtualMachine(exe, threads=2).run(x).numpy()
    np.testing.assert_array_equal(whole, interpreter(model)({"x": x})[0])
    for threads, rows in itertools.product((1, 12), (1, 3, 8, 9, 40)):
        vm = lissom.VirtualMachine(exe, threads=threads)
        np.testing.assert_array_equal(vm.run(x[-rows:]).numpy(), whole[-rows:])


def test_size_and_memory_do_not_grow_with_targets_or_with_rows_times_trees():
    sizes, rng = [], np.random.default_rng(0)
    for targets in (10, 1000):
        kind = Kind(trees=400, targets=targets, votes=2, modes=ORDERS)
        exe = lissom.compile(regressor(kind, rng))
        sizes.append(len(exe.save()[0]))
    assert sizes[1] < 1.5 * sizes[0]
    vm = lissom.VirtualMachine(exe)
    result = vm.run(samples(kind, rng, 2000)).numpy()
    assert vm.memory_stats()["peak_bytes"] < 1.1 * result.nbytes
