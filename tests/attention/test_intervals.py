"""The bounds of random formulas hold for every input within the given ranges."""

import itertools
import random

import numpy as np
import pytest

from lissom.compiler.loop import intervals
from lissom.compiler.loop.scalar import BOOL, F32, I8, I64, U8, Call, Fn, Literal, Scalar, walk
from lissom.compiler.ops import Cast, Elementwise

POOLS = {
    F32: [-np.inf, -3e38, -7.5, -1, -0.0, 0, 0.25, 1, 300, 3e38, np.inf],
    I64: [-(2**63), -(2**31), -5, -1, 0, 1, 3, 2**31, 2**40],
    I8: [-128, -100, -1, 0, 1, 100, 127],
    U8: [0, 1, 2, 200, 255],
    BOOL: [False, True],
}
NUMERIC = [Fn.ADD, Fn.SUB, Fn.MUL, Fn.MIN, Fn.MAX, Fn.EQUAL, Fn.LESS, Fn.LESS_EQUAL, Fn.NEG, Fn.ABS]
LOGICAL = [Fn.AND, Fn.OR, Fn.XOR, Fn.NOT, Fn.EQUAL]
UNARY = {Fn.NEG, Fn.ABS, Fn.NOT, Fn.TANH, Fn.SQRT}


def evaluate(formula, values):
    values = dict(values)
    for node in walk(formula):
        if isinstance(node, Literal):
            values[node] = np.array([node.value], node.dtype)
        elif isinstance(node, Call):
            op = Cast(node.dtype) if node.fn is Fn.CAST else Elementwise(node.fn)
            values[node] = op.evaluate(*(values[x] for x in node.args))
    return values[formula]


def draw_formula(rng, inputs):
    nodes = list(inputs)
    for _ in range(rng.randint(1, 4)):
        a = nodes[-1]
        b = rng.choice([x for x in nodes if x.dtype == a.dtype])
        floats = [Fn.DIV, Fn.TANH, Fn.SQRT] * (a.dtype == F32)
        fn = rng.choice([*(LOGICAL if a.dtype == BOOL else NUMERIC), *floats, Fn.CAST, Fn.SELECT])
        if fn is Fn.CAST:
            nodes.append(Call(rng.choice([*POOLS]), fn, (a,)))
        elif fn is Fn.SELECT:
            condition = rng.choice([x for x in nodes if x.dtype == BOOL])
            nodes.append(Call(a.dtype, fn, (condition, a, b)))
        else:
            dtype = BOOL if fn in (Fn.EQUAL, Fn.LESS, Fn.LESS_EQUAL) else a.dtype
            nodes.append(Call(dtype, fn, (a,) if fn in UNARY else tuple(rng.sample([a, b], 2))))
    return nodes[-1]


@pytest.mark.parametrize("dtype", POOLS, ids=str)
def test_bounds_hold(dtype):
    rng, known = random.Random(0), 0
    for _ in range(400):
        inputs = [Scalar(BOOL), Scalar(dtype), Scalar(dtype)]
        formula, ends, ranges, members = draw_formula(rng, inputs), {}, {}, []
        for x in inputs:
            first = rng.randrange(len(pool := POOLS[x.dtype]))
            members.append(pool[first : first + rng.randint(1, 4)])
            low, high = Scalar(x.dtype), Scalar(x.dtype)
            ends |= {
                low: np.array(members[-1][:1], x.dtype),
                high: np.array(members[-1][-1:], x.dtype),
            }
            ranges[x] = intervals.between(low, high)
        columns = zip(*itertools.product(*members), strict=True)
        points = {x: np.array(column, x.dtype) for x, column in zip(inputs, columns, strict=True)}
        with np.errstate(all="ignore"):
            low, high, is_known = (evaluate(x, ends) for x in intervals.bound(formula, ranges))
            values = evaluate(formula, points)
        if is_known:
            known += 1
            assert ((low <= values) & (values <= high)).all(), (formula, members)
    assert known > 100
