"""Branches and functions."""

from operators.cases.case import Case, grid, rows

CASES = [
    Case(
        "If-on-data",
        """(float[n] x) => (y) {
            total = ReduceSum<keepdims=0>(x)  positive = Greater(total, zero)
            r = If(positive) <
                then_branch = a() => (t) { t = Exp(x) },
                else_branch = b() => (e) { e = Mul(x, total) }>
            y = Neg(r) }""",
        grid(x=[[1, 2], [-3, 1, 1], []]),
        constants={"zero": 0.0},
    ),
    Case(
        "If-with-sizes-that-differ",
        """(bool c, float[n, 3] x) => (y, count) {
            r, count = If(c) <
                then_branch = a() => (t, k) { t = Concat<axis=0>(x, x)  k = Size(x) },
                else_branch = b() => (e, k) { e = Transpose(x)  k = Constant<value_int=-1>() }>
            y = Softmax(r) }""",
        grid(c=[True, False], n=[1, 3, 17]),
    ),
    Case(
        "If-nested-on-a-size",
        """(bool[1] c, float[n] x) => (y) {
            n = Size(x)  long = Greater(n, four)
            y = If(long) <
                then_branch = a() => (t) { t = If(c) <
                    then_branch = aa() => (u) { u = Slice(x, start, end) },
                    else_branch = ab() => (v) { v = Abs(x) }> },
                else_branch = b() => (e) { e = Identity(x) }> }""",
        grid(c=[[True], [False]], n=[0, 4, 9]),
        constants={"four": 4, "start": [1], "end": [4]},
    ),
    Case(
        "If-fails-only-in-the-branch-taken",
        """(bool c, float[2, 3] x, int64[1] i) => (y) {
            y = If(c) <
                then_branch = a() => (t) { t = Gather(x, i) },
                else_branch = b() => (e) { e = Reshape(x, shape) }> }""",
        rows("c i", (True, [1])),
        [
            ({"c": True, "i": [2]}, "index 2 is out of range"),
            ({"c": False, "i": [2]}, "Reshape node for 'e': 6 elements cannot take a shape that"),
        ],
        constants={"shape": [2, 4]},
        reference=lambda c, x, i: [x[i]],
    ),
    Case(
        "functions-with-attributes",
        """(float[n] x) => (y) { a = local.Twice<slope=0.5>(x)  y = local.Leak(a) }
        <domain: "local", opset_import: ["": 21]>
        Leak <alpha: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice <slope> (x) => (y) {
            once = local.Leak<alpha: float = @slope>(x)  y = Add(once, once) }""",
        grid(n=[1, 17]),
    ),
    Case(
        "functions-with-sequences-and-subgraphs",
        """(float[n] x, bool c) => (y) { s, unused = local.Pair(x)  y = local.Pick<axis=0>(s, c) }
        <domain: "local", opset_import: ["": 21]>
        Pair (x) => (s, e) { e = Exp(x)  s = SequenceConstruct(x, e) }
        <domain: "local", opset_import: ["": 21]>
        Pick <axis> (s, c) => (y) { y = If(c) <
            then_branch = a() => (t) { t = ConcatFromSequence<axis: int = @axis>(s) },
            else_branch = b() => (e) { i = Constant<value_int=1>()  e = SequenceAt(s, i) }> }""",
        grid(n=[3], c=[True, False]),
    ),
]
