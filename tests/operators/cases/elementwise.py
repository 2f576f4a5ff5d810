"""Arithmetic, comparison, logic, casts, activations and broadcasting."""

import numpy as np

from operators.cases.case import EDGE_SIZES, Case, between, extreme, grid, one_of, rows

LENGTHS = grid(n=EDGE_SIZES)


def unary(operator, reference=None, opset=22, **options):
    return Case(
        operator.replace(" ", ""),
        f"(float[n] x) => (y) {{ y = {operator}(x) }}",
        LENGTHS,
        opset=opset,
        reference=reference and (lambda x: [reference(x.astype(np.float64)).astype(np.float32)]),
        **{"values": extreme, **options},
    )


def binary(operator, dtype, reference=None, opset=21, **options):
    return Case(
        f"{operator.replace(' ', '')}-{dtype}",
        f"({dtype}[n] a, {dtype}[n] b) => (y) {{ y = {operator}(a, b) }}",
        options.pop("runs", LENGTHS),
        opset=opset,
        reference=reference and (lambda a, b: [reference(a, b)]),
        **{"values": extreme, **options},
    )


def constant_power(exponent):
    return Case(
        f"Pow-to-{exponent}",
        "(float[n] x) => (y) { y = Pow(x, e) }",
        LENGTHS,
        constants={"e": exponent},
        values=extreme,
        reference=lambda x: [np.power(x, np.full_like(x, exponent))],
    )


def softplus(x):
    return np.logaddexp(x, 0)


def truncated_quotient(a, b):
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    exact = [abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) for x, y in pairs]
    return np.array([x % 2**64 for x in exact], np.uint64).astype(a.dtype)


DIVISORS = {"a": extreme, "b": one_of(-7, -2, -1, 1, 3, 100)}
BY_ZERO = [({"a": [5, 6, 7], "b": [1, 1, 0]}, "division by zero")]

CASES = [
    *map(unary, ["Abs", "Neg", "Ceil", "Floor", "Round", "Sqrt", "Reciprocal", "Exp", "Log"]),
    *map(unary, ["Erf", "Tanh", "Sigmoid", "IsNaN", "IsInf", "IsInf <detect_positive=0>"]),
    *map(unary, ["Relu", "LeakyRelu <alpha=0.2>", "Softsign", "ThresholdedRelu <alpha=0.5>"]),
    unary("Sign", np.sign),
    unary("Sin", values=between(-50, 50)),
    unary("Cos", values=between(-50, 50)),
    unary("Elu <alpha=0.7>"),
    unary("Selu", values=between(-9, 9)),
    unary("Celu <alpha=2.0>", values=between(-9, 9)),
    unary("HardSigmoid <alpha=0.3, beta=0.4>"),
    unary("HardSwish"),
    unary("Softplus", softplus),
    unary("Mish", lambda x: x * np.tanh(softplus(x))),
    unary("Swish <alpha=1.5>", lambda x: x / (1 + np.exp(-1.5 * x)), opset=24),
    unary("Gelu", values=between(-9, 9)),
    unary('Gelu <approximate="tanh">', values=between(-9, 9)),
    unary("Shrink <bias=0.25>"),
    unary("Clip <min=-0.5>", opset=9),
    binary("Add", "float"),
    binary("Div", "float"),
    binary("Div", "double"),
    binary("Min", "float", np.minimum),
    binary("Max", "float", np.maximum),
    binary("Max", "uint32", np.maximum),
    binary("Add", "int8", np.add),
    binary("Sub", "uint16", np.subtract),
    binary("Mul", "int32", np.multiply),
    binary("Mul", "int64", np.multiply),
    binary("Div", "int32", truncated_quotient, values=DIVISORS, failures=BY_ZERO),
    binary("Div", "int64", truncated_quotient, values=DIVISORS),
    binary("Div", "uint8", values={"a": extreme, "b": between(1, 255)}),
    binary("Mod", "int64", np.mod, values=DIVISORS, failures=BY_ZERO),
    binary("Mod <fmod=1>", "int16", np.fmod, values=DIVISORS),
    binary("Mod <fmod=1>", "float", np.fmod, tolerance=0),
    binary("Mod", "float", np.mod, opset=28),
    binary("Pow", "float", np.power),
    binary("Equal", "float"),
    binary("GreaterOrEqual", "float"),
    binary("Less", "uint64", np.less),
    binary("Greater", "int8", np.greater),
    *map(constant_power, [0.0, 2.0, 3.0, 0.5, -1.0, 1.5]),
    Case(
        "Pow-to-integers-keeps-their-parity",
        "(float[n] x, int64[n] e) => (y) { y = Pow(x, e) }",
        [{"x": [-1, -1, -2, -0.0, 3, 2], "e": [2**40 + 1, 2**40, -3, -1, 0, 5]}],
    ),
    Case(
        "Pow-of-integers",
        "(int32[n] x) => (y) { y = Pow(x, e) }",
        LENGTHS,
        constants={"e": 5},
    ),
    Case(
        "logic",
        """(bool[n] a, bool[n] b, bool[n] c) => (y) {
            both = And(a, b)  neither = Not(c)  some = Or(both, neither)  y = Xor(some, a) }""",
        LENGTHS,
    ),
    Case(
        "bitwise",
        """(int32[n] a, int32[n] b, int32[n] c) => (y) {
            both = BitwiseAnd(a, b)  flipped = BitwiseNot(c)
            some = BitwiseOr(both, flipped)  y = BitwiseXor(some, a) }""",
        LENGTHS,
        values=extreme,
    ),
    Case(
        "variadic",
        """(float[n, 5] a, float[5] b, float[n, 1] c) => (y) {
            s = Sum(a, b, c)  low = Min(a, b, c)  one = Max(a)  y = Mean(s, low, one) }""",
        grid(n=[1, 3, 17]),
    ),
    Case(
        "Clip-by-inputs",
        "(float[n] x, float low, float high) => (y) { y = Clip(x, low, high) }",
        rows("n low high", (17, -0.5, 0.5), (9, 1, -1), (0, 0, 1)),
        values=extreme,
    ),
    Case(
        "Clip-by-default-bounds-infinity",
        "(float[n] x) => (y) { y = Clip(x, low) }",
        LENGTHS,
        constants={"low": 0.0},
        values=extreme,
    ),
    Case(
        "PRelu",
        "(float[n, 3, w] x, float[3, 1] SLOPE) => (y) { y = PRelu(x, SLOPE) }",
        grid(n=[1, 2], w=[1, 17]),
    ),
    Case(
        "Cast-of-floats",
        "(float[n] x) => (i, b, d) { i = Cast<to=6>(x)  b = Cast<to=9>(x)  d = Cast<to=11>(x) }",
        [*LENGTHS, {"x": [0.0, -0.0, 0.9, -0.9, 2.5]}],
        values=between(-1e4, 1e4),
    ),
    Case(
        "Cast-of-integers-wraps",
        """(int64[n] x, uint8[1] like) => (y, f) {
            narrow = Cast<to=5>(x)  y = CastLike(narrow, like)  f = Cast<to=1>(x) }""",
        LENGTHS,
        values=extreme,
    ),
    Case(
        "Dropout-and-Identity",
        "(float[n] x) => (y, mask) { same = Identity(x)  y, mask = Dropout(same) }",
        grid(n=[0, 5]),
    ),
    Case(
        "Where-broadcasts-three-ways",
        "(bool[n, 1, 1] c, float[m, 1] a, float[k] b) => (y) { y = Where(c, a, b) }",
        rows("n m k", (1, 1, 1), (2, 3, 17), (3, 0, 4), (5, 9, 64)),
        values={"a": extreme},
    ),
    Case(
        "broadcast-decided-at-run-time",
        "(float[a, b] x, float[c, d] z) => (y) { y = Sub(x, z) }",
        rows("a b c d", (3, 17, 3, 17), (1, 17, 3, 1), (3, 1, 1, 9), (0, 4, 1, 4), (1, 1, 1, 0)),
        [
            ({"a": 2, "b": 4, "c": 3, "d": 4}, "Sub node for 'y': sizes . and . do not broadcast"),
            ({"a": 2, "b": 0, "c": 2, "d": 4}, "do not broadcast on axis 1"),
        ],
    ),
    Case(
        "broadcast-against-a-fixed-size",
        "(float[n, m] x, float[20] B) => (y) { y = Mul(x, B) }",
        grid(n=[0, 3], m=[1, 20]),
        [({"n": 2, "m": 19}, "sizes (19 and 20|20 and 19) do not broadcast")],
    ),
    Case(
        "scalars",
        "(float a, float b) => (y) { s = Add(a, b)  y = Tanh(s) }",
    ),
    Case(
        "intermediate-and-input-as-outputs",
        "(float[n] x) => (y, t, same) { t = Tanh(x)  y = Add(t, x)  same = Identity(x) }",
        grid(n=[0, 1, 33]),
    ),
    Case(
        "large-enough-for-threads",
        "(float[n, 257] x, float[257] B) => (y) { s = Add(x, B)  y = Sigmoid(s) }",
        grid(n=[1, 1001]),
    ),
]
