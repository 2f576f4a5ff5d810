"""Operators that move elements, and the shape arithmetic around them."""

import numpy as np

from operators.cases.case import (
    EDGE_SIZES,
    INT64_MAX,
    INT64_MIN,
    Case,
    between,
    extreme,
    grid,
    rows,
)

MATRICES = rows("n m", (1, 1), (2, 3), (7, 17), (16, 8), (65, 33), (0, 4))


def fixed_slice(name, starts, ends, axes, steps):
    return Case(
        f"Slice-{name}",
        "(float[n, m] x) => (y) { y = Slice(x, starts, ends, axes, steps) }",
        [*MATRICES, {"n": 3, "m": 0}],
        constants={"starts": starts, "ends": ends, "axes": axes, "steps": steps},
    )


def copying_pad(mode):
    def reference(x, p):
        amounts = p.reshape(2, 2).T
        kept = map(slice, np.maximum(-amounts[:, 0], 0), x.shape + np.minimum(amounts[:, 1], 0))
        return [np.pad(x[tuple(kept)], np.maximum(amounts, 0), mode)]

    text = f"""(float[n, m] x, int64[4] p) => (y) {{ y = Pad<mode="{mode}">(x, p) }}"""
    amounts = ([0, 0, 0, 0], [1, 2, 0, 1], [9, 20, 7, 33], [-1, 4, 2, -1])
    return [
        Case(
            f"Pad-{mode}",
            text,
            rows("n m", (3, 4), (7, 17), (16, 8), (65, 33)),
            constants={"p": [2, 1, 0, 3]},
            values=extreme,
        ),
        Case(
            f"Pad-{mode}-by-data",
            text,
            [*grid(n=[2, 5], m=[2, 17], p=amounts), {"n": 0, "m": 3, "p": [0, 1, 0, 1]}],
            [({"n": 2, "m": 0, "p": [0, 1, 0, 0]}, "no elements to pad with")],
            reference=reference,
        ),
    ]


def size_arithmetic(name, nodes, sizes, reference=None, **constants):
    text = f"(bool[n] x) => (y, z) {{ s = Shape(x)  {nodes} }}"
    return Case(f"sizes-{name}", text, grid(n=sizes), constants=constants, reference=reference)


WRAPPING = [
    size_arithmetic(
        "wrap-around",
        "a = Mul(s, k)  b = Mul(a, k)  c = Mul(b, k)  y = Less(c, zero)  z = Div(c, k)",
        [0, 2, 3, 5],
        k=[2**31 - 1],
        zero=[0],
    ),
    size_arithmetic(
        "wrap-around-in-powers",
        """a = Mul(s, s)  b = Mul(a, a)  y = Less(b, zero)
        all = Concat<axis=0>(s, s, s, s)  p = ReduceProd(all)  z = Max(p, zero)""",
        [3, 60000],
        # ONNX Runtime's ReduceProd saturates.
        lambda x: [np.array(x.shape) ** 4 < 0, np.maximum(np.array(x.shape) ** 4, 0)],
        zero=[0],
    ),
    size_arithmetic(
        "wrap-around-in-int32",
        """a = Cast<to=6>(s)  hash = Mul(a, k)  scaled = Mul(a, width)  square = Mul(a, a)
        late = Add(a, last)  y = Concat<axis=0>(hash, scaled, square, late)
        wide = Mul(s, big)  z = Cast<to=6>(wide)""",
        [0, 5, 70000],
        k=np.int32([1103515245]),
        width=np.int32([50257]),
        last=np.int32([2**31 - 1]),
        big=[2**30],
    ),
    size_arithmetic(
        "from-a-hash",
        """a = Cast<to=6>(s)  hash = Mul(a, k)  bucket = Mod(hash, count)
        y = Cast<to=7>(bucket)  z = ConstantOfShape(y)""",
        [0, 1, 2, 5, 99],
        k=np.int32([1103515245]),
        count=np.int32([13]),
    ),
    size_arithmetic(
        "Mod-of-either-sign",
        """a = Sub(k, s)  y = Mod(a, k)  b = Sub(s, half)  c = Add(b, b)  odd = Add(c, one)
        z = Mod(k, odd)""",
        range(12),
        k=[7, -7],
        half=[4],
        one=[1],
    ),
]

RESHAPING = [
    Case(
        "Reshape-copies-and-infers",
        "(float[n, m, 6] x) => (y) { r = Reshape(x, shape)  y = Neg(r) }",
        rows("n m", (1, 2), (3, 4), (2, 0), (5, 18)),
        [({"n": 1, "m": 3}, "18 elements do not divide into parts of 4")],
        constants={"shape": [0, -1, 4]},
    ),
    Case(
        "Reshape-to-a-fixed-shape",
        "(float[n, m] x) => (y) { y = Reshape(x, shape) }",
        rows("n m", (2, 6), (12, 1)),
        [({"n": 2, "m": 5}, "10 elements cannot take a shape that has 12")],
        constants={"shape": [3, 4]},
    ),
    Case(
        "Reshape-by-data",
        "(float[n, 6] x, int64[3] s) => (y) { r = Reshape(x, s)  y = Abs(r) }",
        rows("n s", (4, [2, 3, 4]), (4, [0, -1, 2]), (4, [-1, 0, 1]), (0, [0, 3, 2])),
        [
            ({"n": 4, "s": [5, 1, 1]}, "24 elements cannot take a shape that has 5"),
            ({"n": 4, "s": [-1, -1, 2]}, "at most one size"),
            ({"n": 4, "s": [-2, -3, 4]}, "cannot have the size -2"),
            ({"n": 4, "s": [4, 6, 0]}, "no axis 2"),
            ({"n": 4, "s": [INT64_MAX, 1, 1]}, "too long|overflow"),
        ],
    ),
    Case(
        "Reshape-allowzero",
        "(float[n, 3] x, int64[2] s) => (y) { y = Reshape<allowzero=1>(x, s) }",
        rows("n s", (0, [5, 0]), (2, [-1, 2])),
        [({"n": 0, "s": [0, -1]}, "ambiguous")],
    ),
    Case(
        "heads-split-by-shape-arithmetic",
        """(float[b, s, 24] x) => (y) {
            shape = Shape(x)  lead = Slice(shape, zero, two)
            width = Gather(shape, two)  size = Div(width, three)
            target = Concat<axis=0>(lead, three, size)
            heads = Reshape(x, target)  y = Transpose<perm=[0, 2, 1, 3]>(heads) }""",
        grid(b=[1, 2], s=[1, 5, 17]),
        constants={"zero": [0], "two": [2], "three": [3]},
    ),
    Case(
        "sizes-as-results",
        """(float[n, m, 3] x) => (tail, count, scale) {
            tail = Shape<start=-2>(x)  count = Size(x)
            real = Cast<to=1>(count)  scale = Sqrt(real) }""",
        MATRICES,
    ),
    Case(
        "Flatten-Squeeze-Unsqueeze",
        """(float[n, k, m] x) => (y) {
            s = Squeeze(x, middle)  u = Unsqueeze(s, ends)  y = Flatten<axis=-2>(u) }""",
        grid(n=[0, 3], k=[1], m=[1, 5]),
        [({"n": 2, "k": 2, "m": 2}, "axis 1 of size 2 cannot be squeezed")],
        constants={"middle": [-2], "ends": [-1, 0]},
    ),
    Case(
        "axes-as-attributes",
        """(float[1, n, 1, 6] x) => (y) {
            s = Squeeze(x)  u = Unsqueeze<axes=[1]>(s)
            c = Slice<starts=[1], ends=[-1], axes=[2]>(u)
            y = Pad<pads=[0, 1, 0, 1, 0, 2], value=1.5>(c) }""",
        grid(n=[2, 9]),
        opset=9,
    ),
    Case("Transpose", "(float[n, m] x) => (y) { y = Transpose(x) }", MATRICES),
    Case(
        "Transpose-of-bytes",
        "(uint8[a, b, c, 3] x) => (y) { y = Transpose<perm=[2, 3, 0, 1]>(x) }",
        rows("a b c", (1, 1, 1), (2, 17, 5), (3, 64, 2)),
    ),
    Case(
        "Expand-by-data",
        "(float[n, 1] x, int64[3] s) => (y) { y = Expand(x, s) }",
        rows("n s", (3, [2, 3, 17]), (3, [1, 1, 1]), (1, [2, 4, 0]), (1, [1, 9, 8])),
        [
            ({"n": 3, "s": [1, 2, 4]}, "do not broadcast"),
            ({"n": 3, "s": [-1, 3, 4]}, "cannot have the size -1"),
        ],
    ),
    Case(
        "Expand-to-a-shape",
        "(int32[1, m] x, float[n, m] like) => (y) { s = Shape(like)  y = Expand(x, s) }",
        MATRICES,
    ),
    Case("Tile", "(float[n, m] x) => (y) { y = Tile(x, r) }", MATRICES, constants={"r": [2, 3]}),
    Case(
        "Tile-by-data",
        "(float[n, 3] x, int64[2] r) => (y) { y = Tile(x, r) }",
        rows("n r", (2, [1, 1]), (2, [3, 6]), (5, [0, 2])),
        [({"n": 2, "r": [1, -1]}, "cannot have the size -1")],
    ),
    Case(
        "DepthToSpace",
        """(float[n, 12, h, w] x) => (y, z) {
            y = DepthToSpace<blocksize=2>(x)  z = DepthToSpace<blocksize=2, mode="CRD">(x) }""",
        rows("n h w", (1, 1, 1), (2, 3, 9)),
    ),
    Case(
        "SpaceToDepth",
        "(float[n, 2, h, w] x) => (y) { y = SpaceToDepth<blocksize=3>(x) }",
        rows("n h w", (1, 3, 3), (2, 6, 27)),
        [({"n": 1, "h": 4, "w": 3}, "4 is not a multiple of 3")],
    ),
]

JOINING = [
    Case(
        "Concat-of-rows",
        "(float[n, 5] a, float[m, k] b, float[2, 5] C) => (y) { y = Concat<axis=0>(a, b, C, a) }",
        grid(n=[0, 1, 9], m=[0, 4], k=[5]),
        [({"n": 1, "m": 1, "k": 4}, "5 and 4 on axis 1 cannot be joined")],
    ),
    Case(
        "Concat-of-computed-columns",
        """(float[3, n] a, float[3, m] b) => (y) {
            e = Exp(a)  c = Concat<axis=-1>(e, b)  y = Neg(c) }""",
        MATRICES,
    ),
    Case(
        "Split-evenly",
        "(float[3, n] x) => (y) { a, b = Split<axis=1>(x)  y = Mul(a, b) }",
        grid(n=[0, 2, 34]),
        [({"n": 5}, "5 cannot be split into 2 equal parts")],
        opset=13,
    ),
    Case(
        "Split-with-a-short-last-part",
        "(float[n, 2] x) => (a, b, c) { a, b, c = Split<num_outputs=3>(x) }",
        grid(n=[3, 5, 7, 20]),
    ),
    Case(
        "Split-by-data",
        "(float[2, n] x, int64[2] s) => (a, b) { a, b = Split<axis=-1>(x, s) }",
        rows("n s", (5, [2, 3]), (17, [17, 0])),
        [({"n": 5, "s": [2, 2]}, "add up to 4"), ({"n": 5, "s": [6, -1]}, "the size -1")],
    ),
    Case(
        "Pad-and-crop",
        "(float[n, m] x) => (y) { y = Pad(x, pads, fill) }",
        rows("n m", (1, 1), (2, 3), (7, 17), (0, 4)),
        constants={"pads": [2, -1, 1, 3], "fill": -np.inf},
    ),
    Case(
        "Pad-by-data",
        "(int64[2, n] x, int64[2] p, int64 fill) => (y) { y = Pad(x, p, fill, axes) }",
        rows(
            "n p fill", (4, [0, 0], 1), (4, [3, 17], INT64_MAX), (9, [-2, 1], -7), (3, [1, -2], 0)
        ),
        [({"n": 2, "p": [-2, -1]}, "cannot have the size -1")],
        constants={"axes": [-1]},
    ),
    *(case for mode in ("edge", "reflect", "wrap") for case in copying_pad(mode)),
]

SELECTING = [
    fixed_slice("inner", [1, 2], [-1, 100], [0, 1], [1, 1]),
    fixed_slice("tail-by-steps", [-5, 1], [INT64_MAX, INT64_MAX], [-1, 0], [2, 3]),
    fixed_slice("reversed", [-1, 9], [INT64_MIN, 1], [1, 0], [-1, -2]),
    Case(
        "Slice-by-data",
        "(float[2, n] x, int64[1] a, int64[1] b, int64[1] s) => (y) { y = Slice(x, a, b, one, s) }",
        grid(
            n=[0, 1, 19],
            a=[[INT64_MIN], [-4], [0], [5], [INT64_MAX]],
            b=[[INT64_MIN], [-2], [0], [17], [2**62]],
            s=[[1], [3], [-1], [-4], [2**40]],
        ),
        [({"n": 3, "a": [0], "b": [3], "s": [0]}, "step of a slice cannot be 0")],
        constants={"one": [1]},
    ),
    Case(
        "differences-of-neighbours",
        """(float[n] x) => (y) {
            later = Slice(x, one, end)  earlier = Slice(x, zero, last)
            y = Sub(later, earlier) }""",
        grid(n=EDGE_SIZES),
        constants={"zero": [0], "one": [1], "last": [-1], "end": [INT64_MAX]},
    ),
    Case(
        "position-embeddings",
        """(float[b, length, 8] x, float[1, 16, 8] TABLE) => (y) {
            n = Shape<start=1, end=2>(x)  used = Slice(TABLE, zero, n, one)  y = Add(x, used) }""",
        grid(b=[1, 3], length=[0, 1, 2, 16]),
        [
            (
                {"b": 1, "length": 17},
                "length is 17, but the model allows at most 16|16 and 17|17 and",
            )
        ],
        constants={"zero": [0], "one": [1]},
    ),
    Case(
        "Gather-of-embeddings",
        "(int64[b, s] ids, float[50, 19] TABLE) => (y) { y = Gather(TABLE, ids) }",
        grid(b=[1, 3], s=[0, 1, 17]),
        [
            ({"ids": [[3, 50]]}, "index 50 is out of range for an axis of size 50"),
            ({"ids": [[-51]]}, "index -51 is out of range"),
            ({"ids": [[INT64_MIN, 0]]}, "out of range"),
        ],
        values={"ids": between(-50, 49)},
    ),
    Case(
        "Gather-of-columns",
        "(float[n, m] x, int32[k] i) => (y) { y = Gather<axis=-1>(x, i) }",
        rows("n m k", (1, 3, 1), (4, 3, 17), (2, 70, 64), (2, 0, 0)),
        [({"n": 2, "m": 0, "i": [0]}, "out of range")],
        values={"i": between(-3, 2)},
    ),
    Case(
        "Gather-of-known-rows",
        """(float[2, n, 9] x) => (y) {
            a = Gather<axis=1>(x, first)  b = Gather<axis=1>(x, last)  y = Sub(a, b) }""",
        grid(n=[1, 2, 9]),
        [({"n": 0}, "index 0 is out of range for an axis of size 0")],
        constants={"first": 0, "last": -1},
    ),
    Case(
        "GatherElements",
        "(float[n, 6] x, int64[m, k] i) => (y) { y = GatherElements<axis=1>(x, i) }",
        rows("n m k", (1, 1, 1), (3, 3, 17), (5, 2, 8)),
        [
            ({"n": 1, "i": [[6]]}, "index 6 is out of range"),
            ({"n": 1, "m": 2, "k": 1}, "2 on axis 0, but the data only 1"),
        ],
        values={"i": between(-6, 5)},
    ),
    Case(
        "GatherND",
        "(float[b, 4, 5, 3] x, int64[b, k, 2] i) => (y) { y = GatherND<batch_dims=1>(x, i) }",
        grid(b=[1, 3], k=[1, 9]),
        [({"b": 1, "i": [[[0, 5]]]}, "index 5 is out of range for an axis of size 5")],
        values={"i": between(-4, 3)},
    ),
    Case(
        "Trilu",
        "(float[2, n, m] x, int64 k) => (u, l) { u = Trilu(x)  l = Trilu<upper=0>(x, k) }",
        rows("n m k", (1, 1, 0), (5, 17, 2), (9, 4, -3), (0, 3, 1), (3, 3, 100)),
    ),
]

GENERATING = [
    Case(
        "Range-of-integers",
        "(int64 a, int64 b, int64 s) => (y) { y = Range(a, b, s) }",
        rows("a b s", (0, 17, 1), (3, 40, 4), (9, -9, -5), (5, 5, 1), (5, 0, 2), (0, 5, -1)),
        [({"a": 0, "b": 3, "s": 0}, "step of a range cannot be 0")],
    ),
    Case(
        "Range-of-floats",
        "(float a, float b, float s) => (y) { y = Range(a, b, s) }",
        rows("a b s", (0, 5, 0.25), (1, -2.1, -0.5), (3, 1, 1)),
        [({"a": 0, "b": 3, "s": 0}, "cannot be 0"), ({"a": 0, "b": np.inf, "s": 1}, "too long")],
    ),
    Case(
        "causal-mask-from-Range",
        """(float[n, n] x) => (y) {
            shape = Shape(x)  n = Gather(shape, zero)  columns = Range(zero, n, one)
            rows = Unsqueeze(columns, axes)  seen = LessOrEqual(columns, rows)
            y = Where(seen, x, masked) }""",
        grid(n=[0, 1, 5, 17]),
        constants={"zero": 0, "one": 1, "axes": [1], "masked": -np.inf},
    ),
    Case(
        "ConstantOfShape-by-data",
        "(int64[2] s) => (y) { y = ConstantOfShape<value=int32[1] {7}>(s) }",
        grid(s=[[1, 1], [3, 17], [0, 4]]),
        [({"s": [2, -3]}, "cannot have the size -3")],
    ),
    Case(
        "Constant",
        """(float[2] x) => (y, i) {
            f = Constant<value_floats=[1.5, -2.0]>()  y = Mul(x, f)
            i = Constant<value_int=3>() }""",
    ),
]

CASES = [*RESHAPING, *JOINING, *SELECTING, *GENERATING, *WRAPPING]
