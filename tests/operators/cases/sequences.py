"""Sequences and optionals within a graph."""

import numpy as np

from operators.cases.case import Case, grid, rows

CASES = [
    Case(
        "sequence-of-known-length",
        """(float[n, 2] a, float[m, 2] b) => (y, last, count) {
            s = SequenceConstruct(a, b)  c = Neg(a)  t = SequenceInsert(s, c, minus)
            u = SequenceErase(t, zero)  y = ConcatFromSequence<axis=-2>(u)
            last = SequenceAt(u, minus)  count = SequenceLength(t) }""",
        rows("n m", (1, 3), (0, 2), (17, 0)),
        constants={"zero": 0, "minus": -1},
    ),
    Case(
        "sequence-positions-from-data",
        """(float[n] a, float[m] b, int64 i, int32 j, int64 k) => (y, one) {
            c = Neg(a)  d = Neg(b)  s = SequenceConstruct(a, b, c)
            t = SequenceInsert(s, d, i)  u = SequenceErase(t, j)
            y = ConcatFromSequence<axis=0>(u)  one = SequenceAt(s, k) }""",
        grid(n=[2], m=[3], i=[-3, 1, 3], j=[-4, 2, 3], k=[-1, 1]),
        [
            ({"n": 1, "m": 1, "i": 4, "j": 0, "k": 0}, "position 4 is out of range .* length 3"),
            ({"n": 1, "m": 1, "i": 0, "j": 4, "k": 0}, "position 4 is out of range .* length 4"),
            ({"n": 1, "m": 1, "i": 0, "j": 0, "k": -(2**63)}, "out of range"),
        ],
    ),
    Case(
        "SplitToSequence-by-size",
        """(float[2, n] x, int64 size) => (y, last, count) {
            s = SplitToSequence<axis=1>(x, size)  count = SequenceLength(s)
            last = SequenceAt(s, minus)  y = ConcatFromSequence<axis=-1>(s) }""",
        rows("n size", (6, 2), (7, 3), (3, 9), (70, 1)),
        [({"n": 3, "size": 0}, "positive size, not 0")],
        constants={"minus": -1},
    ),
    Case(
        "SplitToSequence-by-sizes",
        """(float[6, 2] x, int64[k] sizes) => (first, y) {
            s = SplitToSequence(x, sizes)  first = SequenceAt(s, zero)
            rest = SequenceErase(s, zero)  t = SequenceInsert(rest, first)
            y = ConcatFromSequence<axis=0>(t) }""",
        grid(sizes=[[6], [1, 2, 3], [2, 0, 1, 2, 1]]),
        [({"sizes": [1, 2]}, "add up to 3"), ({"sizes": [7, -1]}, "7|-1")],
        constants={"zero": 0},
    ),
    Case(
        "ConcatFromSequence-on-a-new-axis",
        """(int64[n, m] x) => (y) {
            s = SplitToSequence<keepdims=0>(x)  y = ConcatFromSequence<axis=-1, new_axis=1>(s) }""",
        rows("n m", (1, 1), (3, 0), (65, 3)),
        [({"n": 0, "m": 1}, "an empty sequence cannot be joined")],
    ),
    Case(
        "Loop-that-builds-a-sequence",
        """(int64[n] x, int64[n] repeats) => (y) {
            xs = SplitToSequence(x)  counts = SplitToSequence(repeats)  n = SequenceLength(xs)
            none = SequenceEmpty<dtype=7>()
            all = Loop(n, , none) <body = b(int64 i, bool c, seq(int64[]) s) => (d, t) {
                d = Identity(c)  v = SequenceAt(xs, i)  k = SequenceAt(counts, i)
                wide = Expand(v, k)  t = SequenceInsert(s, wide) }>
            y = ConcatFromSequence<axis=0>(all) }""",
        [{"n": 1, "repeats": [3]}, {"n": 5, "repeats": [2, 0, 1, 4, 1]}],
    ),
    Case(
        "Loop-that-reads-and-shortens-its-sequence",
        """(float[n] x, int64 trips) => (y, count) {
            start = SequenceConstruct(x, x)
            all = Loop(trips, , start) <body = b(int64 i, bool c, seq(float[]) s) => (d, u) {
                d = Identity(c)  p = SequenceAt(s, zero)  q = SequenceAt(s, one)
                r = Add(p, q)  t = SequenceInsert(s, r)  u = SequenceErase(t, zero) }>
            y = ConcatFromSequence<axis=0, new_axis=1>(all)  count = SequenceLength(all) }""",
        grid(n=[3], trips=[0, 1, 6]),
        constants={"zero": 0, "one": 1},
    ),
    Case(
        "If-with-sequences-of-other-lengths-and-ranks",
        """(bool c, float[n] v, float[2, n] x) => (y, count) {
            s = If(c) <then_branch = a() => (t) { t = SequenceConstruct(v, x, v) },
                       else_branch = b() => (e) { e = SequenceConstruct(x) }>
            last = SequenceAt(s, minus)  y = Add(last, x)  count = SequenceLength(s) }""",
        grid(c=[True, False], n=[3]),
        constants={"minus": -1},
    ),
    Case(
        "SequenceMap",
        """(float[n, 3] x, float[3] bias) => (y, z) {
            s = SplitToSequence(x, two)  t = SplitToSequence(x, two)
            p, q = SequenceMap(s, bias, t) <body = b(u, w, v) => (sum, size) {
                m = Mul(u, v)  sum = Add(m, w)  size = Shape(u) }>
            y = ConcatFromSequence<axis=0>(p)  z = ConcatFromSequence<axis=0>(q) }""",
        grid(n=[1, 5]),
        constants={"two": 2},
        reference=lambda x, bias: [
            x * x + bias,
            np.concatenate([x[i : i + 2].shape for i in range(0, len(x), 2)]),
        ],
    ),
    Case(
        "optional-through-If-and-Loop",
        """(float[n] x, int64 trips) => (has, y) {
            none = Optional<type: type_proto = float[n]>()
            last = Loop(trips, , none) <body = b(int64 i, bool c, optional(float[]) o) => (d, p) {
                d = Identity(c)  known = OptionalHasElement(o)
                v = If(known) <
                    then_branch = t() => (u) { old = OptionalGetElement(o)  u = Add(old, x) },
                    else_branch = e() => (w) { w = Neg(x) }>
                p = Optional(v) }>
            has = OptionalHasElement(last)  y = OptionalGetElement(last) }""",
        grid(n=[3], trips=[1, 4]),
        [({"n": 3, "trips": 0}, "the optional is empty")],
        reference=lambda x, trips: [np.array(True), x * np.float32(trips - 2)],
    ),
]
