"""Loop and Scan."""

import numpy as np

from operators.cases.case import INT64_MAX, Case, grid, rows

CASES = [
    Case(
        "Loop-counted",
        """(int64 count, bool start, float[n, 5] x) => (y, trace) {
            y, trace = Loop(count, start, x) <
                body = b(int64 i, bool go, float[n, 5] v) => (bool again, next, row) {
                    again = Identity(go)  k = Cast<to=1>(i)  p = MatMul(v, W)  t = Tanh(p)
                    next = Add(t, k)  row = Mul(v, x) }> }""",
        rows("count start n", (1, True, 1), (4, True, 9)),
        constants={"W": np.eye(5, dtype=np.float32)[::-1].copy()},
    ),
    Case(
        "Loop-of-no-steps",
        """(int64 count, bool start, float[2] x) => (y, trace) {
            y, trace = Loop(count, start, x) <
                body = b(int64 i, bool go, float[2] v) => (bool again, next, row) {
                    again = Identity(go)  next = Neg(v)  row = Identity(v) }> }""",
        rows("count start", (0, True), (-3, True), (INT64_MAX, False)),
        reference=lambda count, start, x: [x, np.zeros((0, 2), np.float32)],
    ),
    Case(
        "Loop-that-grows-and-ends-itself",
        """(float[n] x, int64 length) => (y, z, sums, heads) {
            y, z, sums, heads = Loop(most, yes, x, x) <
                body = b(int64 i, bool go, float[k] v, float[k] w) => (bool again, u, t, s, h) {
                    both = Add(v, w)  u = Concat<axis=0>(both, x)  t = Neg(u)
                    s = ReduceSum<keepdims=0>(u)  h = Slice(both, zero, one)
                    size = Size(u)  again = Less(size, length) }> }""",
        grid(n=[1, 3], length=[0, 20]),
        constants={"most": INT64_MAX, "yes": True, "zero": [0], "one": [1]},
    ),
    Case(
        "Loop-within-a-loop",
        """(int64 count, float[n] x) => (y) {
            y = Loop(count, yes, x) <body = outer(int64 i, bool go, float[n] v) => (bool again, w) {
                again = Less(i, two)
                w = Loop(i, go, v) <body = inner(int64 j, bool on, float[n] a) => (bool more, b) {
                    b = Add(a, x)  more = Less(j, count) }> }> }""",
        grid(count=[1, 2, 9], n=[0, 17]),
        constants={"yes": True, "two": 2},
    ),
    Case(
        "Loop-with-rows-that-differ",
        """(int64 count, float[4] x) => (y) {
            y = Loop(count, yes) <body = b(int64 i, bool go) => (bool again, row) {
                again = Identity(go)  start = Unsqueeze(i, zero)
                row = Slice(x, start, four) }> }""",
        rows("count", (1,)),
        [({"count": 2}, "one step's output has 4 on axis 0, but needs 3")],
        constants={"yes": True, "zero": [0], "four": [4]},
    ),
    Case(
        "Loop-with-a-body-that-cannot-run",
        """(int64 count, bool start, float[2, 3] x) => (y, trace) {
            y, trace = Loop(count, start, x) <
                body = b(int64 i, bool go, float[] v) => (bool again, next, float[2, k] row) {
                    again = Identity(go)  next = MatMul(v, v)  row = Neg(next) }> }""",
        rows("count start", (0, True), (-1, True), (3, False)),
        [({"count": 1, "start": True}, "3 columns cannot be multiplied by one with 2 rows")],
        reference=lambda count, start, x: [x, np.zeros((0, 2, 0), np.float32)],
    ),
    Case(
        "Scan-in-both-directions",
        """(float[3] start, float[t, 3] a, float[3, t] b) => (last, forward, backward) {
            last, forward, backward = Scan(start, a, b) <
                num_scan_inputs = 2, scan_input_axes = [0, -1], scan_input_directions = [0, 1],
                scan_output_axes = [0, 1], scan_output_directions = [0, 1],
                body = b(float[3] s, float[3] p, float[3] q) => (n, f, g) {
                    m = Mul(s, p)  n = Add(m, q)  f = Identity(n)  g = Sub(p, q) }> }""",
        grid(t=[1, 2, 9]),
    ),
    Case(
        "Loop-that-hands-on-its-axes",
        """(float[n, 3] x, int64 trips) => (y, same) {
            same, y = Loop(trips, , axes, x) <
                body = b(int64 i, bool c, int64[1] k, float[] v) => (d, j, w) {
                    d = Identity(c)  j = Identity(k)  s = ReduceSum(v, k)  w = Add(v, s) }> }""",
        grid(n=[2], trips=[0, 3]),
        constants={"axes": [1]},
    ),
    Case(
        "Scan-of-opset-8",
        """(int64[b] lengths, float[b, 2] start, float[b, t, 2] x) => (last, all) {
            last, all = Scan(lengths, start, x, x) <num_scan_inputs=2, directions=[0, 1],
                body = step(float[2] s, float[2] u, float[2] v) => (float[2] n, float[2] row) {
                    p = Add(s, u)  n = Mul(p, v)  row = Neg(p) }> }""",
        [{"b": 3, "t": 4, "lengths": [4, 1, 3]}, {"b": 1, "t": 1, "lengths": [1]}],
        [({"b": 1, "t": 2, "lengths": [3]}, "has the length 3, but only 2 steps")],
        opset=8,
    ),
]
