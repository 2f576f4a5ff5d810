import copy
import gc
import operator
import pickle
import random
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from lissom.compiler import sym
from lissom.compiler.sym import Symbol, index_symbol
from lissom.compiler.sym.expr import MEMO_SIZE

B, S, H = Symbol("b"), Symbol("s"), Symbol("h")


def truncate(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


OPERATIONS = [
    *[(operator.add, operator.add)] * 3,
    (operator.sub, operator.sub),
    *[(operator.mul, operator.mul)] * 2,
    *[(sym.floordiv, operator.floordiv)] * 2,
    (sym.mod, operator.mod),
    (sym.truncdiv, truncate),
    (sym.minimum, min),
    (sym.maximum, max),
    (sym.at_least, lambda a, b: int(a >= b)),
    (sym.equal, lambda a, b: int(a == b)),
]
TILE = index_symbol("tile", sym.ceildiv(B * S, 6))
SYMBOLS = [
    B,
    S,
    Symbol("any", None, None),
    index_symbol("i", S),
    index_symbol("lane", 8),
    index_symbol("bit", 2),
    TILE,
    index_symbol("row", sym.minimum(6, B * S - 6 * TILE)),
]


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return (
            rng.choice(SYMBOLS) if rng.random() < 0.6 else rng.choice([-3, -1, 1, 2, 4, 6, 8, 16])
        )
    return rng.choice(OPERATIONS), random_tree(rng, depth - 1), random_tree(rng, depth - 1)


def fold(tree, which, leaf):
    if isinstance(tree, tuple):
        return tree[0][which](fold(tree[1], which, leaf), fold(tree[2], which, leaf))
    return tree if isinstance(tree, int) else leaf(tree)


def random_point(rng):
    point = {}
    for symbol in SYMBOLS:
        low = -20 if symbol.low is None else symbol.low
        high = 20 if symbol.high is None else min(sym.evaluate(symbol.high, point), 20)
        if high < low:
            return random_point(rng)
        point[symbol] = rng.choice([low, high, rng.randint(low, high)])
    return point


@pytest.mark.parametrize("seed", range(8))
def test_simplified_expressions_keep_their_value(seed):
    rng, checked = random.Random(seed), 0
    for _ in range(150):
        tree = random_tree(rng, 3)
        dim = fold(tree, 0, lambda symbol: symbol)
        nonnegative, (low, high) = sym.proves_nonnegative(dim), sym.bounds(dim)
        for _ in range(12):
            point = random_point(rng)
            try:
                expected = fold(tree, 1, point.get)
            except ZeroDivisionError:
                continue
            assert sym.evaluate(dim, point) == sym.substitute(dim, point) == expected, (dim, point)
            assert low <= expected <= high, (dim, point)
            assert expected >= 0 or not nonnegative, (dim, point)
            assert expected % (sym.common_divisor(dim) or 1) == 0, (dim, point)
            assert sym.evaluate(sym.cancel_extremes(dim), point) == expected, (dim, point)
            if max(point[B], point[S]) <= 9:
                least, greatest = sym.bounds_within(dim, 9)
                assert least <= expected <= greatest, (dim, point)
                assert abs(expected) <= sym.peak_within(dim, 9), (dim, point)
            checked += 1
    assert checked > 1000


def test_equal_expressions_are_one():
    assert (B + S) * (B - S) == B * B - S * S
    assert str(S * B + 1 + S) == str(1 + (B + 1) * S) == "b*s + s + 1"
    assert B - B == 0


def test_a_copy_of_an_expression_is_the_same_object():
    size = sym.minimum(sym.ceildiv(B * S, 6), H) + TILE
    assert pickle.loads(pickle.dumps(size)) is size
    assert copy.deepcopy(size) is size


def test_threads_that_make_equal_expressions_get_the_same_objects():
    def make(_thread):
        return [sym.floordiv(Symbol(f"raced{n}") + 1, 7) * B for n in range(500)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(make, range(4))
    finally:
        sys.setswitchinterval(interval)
    assert all(other == first for other in others)


def test_an_expression_is_not_remembered_for_ever():
    forgotten = weakref.ref(Symbol("forgotten") * 3 + 1)
    for number in range(2, MEMO_SIZE + 2):
        assert B * number + S != 0
    gc.collect()
    assert forgotten() is None


def test_an_index_taken_apart_and_put_together_is_itself():
    shape = (B, 12, S, sym.floordiv(H + 1, 2))
    flat = index_symbol("m", sym.product(shape))
    assert sym.flatten(sym.unflatten(flat, shape), shape) == flat


def test_an_index_put_together_and_taken_apart_is_itself():
    shape = (B, 12, S, 64)
    index = tuple(index_symbol(f"i{axis}", size) for axis, size in enumerate(shape))
    assert sym.unflatten(sym.flatten(index, shape), shape) == index


def test_exporters_idioms_vanish():
    assert sym.minimum(S, 2**63 - 1) == S
    assert sym.floordiv(B * S * 384, B * 32) == 12 * S
    assert sym.equal(S, -1) == 0
    assert sym.floordiv(sym.floordiv(H + 1, 2) + 1, 2) == sym.floordiv(H + 3, 4)
    assert sym.broadcast(sym.minimum(S, 512), S) == S
    assert sym.broadcast(sym.broadcast(B, S), B, 1) == sym.broadcast(S, B)


@pytest.mark.parametrize(
    ("b", "s", "size"), [(1, 5, 5), (5, 1, 5), (0, 1, 0), (1, 0, 0), (3, 3, 3)]
)
def test_broadcast_works_both_ways(b, s, size):
    assert sym.evaluate(sym.broadcast(B, S), {B: b, S: s}) == size


def test_minima_and_maxima_that_switch_together_cancel():
    assert sym.cancel_extremes(sym.maximum(0, S - 3) + sym.minimum(3, S)) == S
    assert sym.cancel_extremes(H * (sym.maximum(B, S) + sym.minimum(B, S))) == H * (B + S)
    apart = sym.maximum(0, S - 3) + sym.minimum(4, S)
    assert sym.cancel_extremes(apart) == apart


def test_extremes_need_monotony():
    i = index_symbol("i", 10)
    assert sym.extremes(S - 2 * i, {i}) == (S - 18, S)
    assert sym.extremes(sym.floordiv(i + S, 4), {i}) == (sym.floordiv(S, 4), sym.floordiv(S + 9, 4))
    assert sym.extremes(sym.mod(i, 4), {i}) is None


def test_possible_values_of_a_last_tile():
    assert sym.possible_values(sym.minimum(6, 49 - 6 * index_symbol("t", 9))) == [6, 1]
    assert sym.possible_values(sym.minimum(6, S)) is None


def test_a_symbol_has_no_truth_value():
    with pytest.raises(TypeError, match="not known"):
        bool(S)


@pytest.mark.parametrize("seed", range(40))
def test_what_is_simplified_under_a_condition_is_equal_where_it_holds(seed):
    rng = random.Random(seed)
    a, b, c = (rng.randint(1, 9) for _ in range(3))
    conditions = [
        sym.at_least(sym.floordiv(S - a, b), c),
        sym.equal(sym.mod(S + a, b), 0),
        sym.at_least((S - a) * (S - 2 * a), 1) * sym.at_least(S, c),
    ]
    for condition in conditions:
        known = sym.Assumptions().given(condition)
        dim = sym.truncdiv(sym.maximum(S - rng.randint(0, 20), 0) - rng.randint(0, 20), b)
        for size in range(100):
            if sym.evaluate(condition, {S: size}):
                assert sym.evaluate(known.simplify(dim), {S: size}) == sym.evaluate(dim, {S: size})
    assert sym.Assumptions().given(conditions[0]).simplify(sym.maximum(S - a, 0)) == S - a
