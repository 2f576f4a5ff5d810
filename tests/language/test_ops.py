"""Each case is a Python expression. NumPy's value of it is the oracle for its traced graph."""

import ast
import builtins
import contextlib
import inspect
import itertools
import math
import warnings

import numpy as np
import pytest

import lissom
from lissom import ops
from lissom.compiler.graph.interpreter import interpret
from lissom.compiler.graph.verify import verify
from lissom.compiler.loop.scalar import F64
from lissom.frontend.script import arrays
from lissom.frontend.script.types import ListLiteral
from lissom.frontend.script.values import Float, Int, as_int, as_tensor, is_numeric
from lissom.language.annotations import f32, f64, i32, i64, u8
from support.graphs import compiled, tensor_type, trace
from support.onnx_models import assert_same

RNG = np.random.default_rng(0)
INPUTS = {
    "x": RNG.standard_normal((3, 4)).astype(np.float32),
    "v": RNG.standard_normal(4).astype(np.float32),
    "t": RNG.standard_normal((2, 3, 4, 5)).astype(np.float32),
    "d": RNG.standard_normal((3, 4)),
    "odd": np.array([1, np.nan, -np.inf, 1, 0, np.inf, np.nan, -2.5, -np.inf, 2.5], np.float32),
    "k": np.array([[7, -7, 0, 9], [-1, 2**31 - 1, -(2**31), 5], [3, 3, -8, 1]], np.int32),
    "j": np.array([2, -3, 1, -1], np.int64),
    "u": np.array([0, 3, 200, 255], np.uint8),
    "b": np.array([True, False, False, True]),
    "s": np.array(2, np.int64),
    "r": np.array(-2.5, np.float32),
    "n": 2,
    "m": -7,
}
"""Python ints are passed at run time too."""
NAMES = {
    **vars(builtins),
    **{name: getattr(ops, name) for name in ops.__all__},
    "py": builtins,
    "np": np,
    "math": math,
    "ops": ops,
    "f32": f32,
    "f64": f64,
    "i32": i32,
    "i64": i64,
    "u8": u8,
    "W": RNG.standard_normal((4, 2)).astype(np.float32),
    "WIDE": np.array([0.1, 0.2, 0.3, 0.7]),
}


def cases(text):
    return [case.strip() for case in text.replace("\n", ";").split(";") if case.strip()]


OPERATORS = cases("""
    x + v; 2 - x; x * 0.5; x / v; x // v; x % v; x % -0.75; r // 0.1; x ** 2; abs(x) ** v; 2 ** x
    x + d; d * WIDE; d * n; x * m; x @ v; v @ x.T; x @ W; t @ t.mT; k[2:] @ j; b @ b; -x; +x
    k + 1; k * k; k + j; k + u; u + n; u - 1; k // j; k % j; k // 2; k % -3; u // 7; u % 7; k ** 3
    k & j; k | 5; u ^ 255; ~k; ~b; b + b; b * b; b + 1; b + n; b & True; b ^ b; b * x; b // True
    k << 3; k >> 1; k >> 31; k >> 40; u << u; u >> 7; k << j; k >> j; j << 63; j >> 62; s * 2 ** 62
    x < v; x >= 0; odd == odd; odd != odd; k <= j; u > -1; u < 300; u == m; b > False; k < 2.5
    k == 2147483647.0; s == 2; s < n; m >= s; s != 2 ** 70; r < n; n < 2.5; n * 0.5; m / n; m % 2.5
    ~(s == 2); (s > 0) + 1; k ** abs(j); k < x; x == k; n / 3 * d; n / 3 * x; x < n / 3; -(n / 3)
    n ** -1; 2 ** n; m ** 3; m ** n; m & 15; m & n; m | n; m ^ 12; ~m; -m; m << n; m >> n; m >> 70
    (n > 1) & (m > 1); (n > 1) | (m > 1); (n > 1) ^ (m < 1); (n > 1) + True; 7 // 2; 2 ** -1; 1 < 2
    ((m * 1103515245 + 12345) % 2 ** 31 * 1103515245 + 12345) % 2 ** 31 * 1103515245 % 2 ** 31
    (n * 10 ** 12 - 1999999999999) * (n * 10 ** 12 - 1999999999998)
""")
SUBSCRIPTS = cases("""
    x[1]; x[-1]; x[n]; x[-n, n]; x[s]; x[1:]; x[:-1]; x[::-1]; x[:, ::2]; x[n:, :n]; x[m:]; x[:m]
    x[None]; x[..., None]; x[()]; x[...]; r[None]; t[1, ..., 2]; t[:, None, 1:, -1]; x[:2 ** 70]
    x[j]; x[:, j]; x[[0, 2]]; x[[n, 0]]; x[[]]; x[j, j]; x[[[0], [2]], [1, 3]]; x[j[:0]]; W[j]; W[n]
    t[:, j, j]; t[:, j, :, j]; t[0, :, j]; t[:, 1, j]; t[:, j, None, j]; t[:, j, ..., j, :]
    t[None, ..., j]; t[:, :, 1, [[0, 1]]]; t[[0, 1], 1:, s]; v[u % 4]; v[k % 4]; x[:, (0, 1)]
    x.shape; x.ndim; x.size; t.T; t.mT; x.astype(k.dtype); W.shape
""")
FUNCTIONS = cases("""
    exp(x); log(abs(x)); sin(x); cos(x); np.tanh(x); sqrt(abs(d)); sigmoid(x); relu(x); relu(k)
    gelu(x); erf(x); sign(odd); square(k); floor(odd); ceil(odd); round(odd); trunc(odd); floor(k)
    isnan(odd); isinf(odd); isfinite(odd); isfinite(k); negative(x); invert(u); abs(k); abs(b)
    add(n, 1); subtract(x, 1); multiply(j, [1, 2, 3, 4]); divide(x, 2); floor_divide(k, 3)
    remainder(k, 3); power(x, 3); left_shift(u, 1); right_shift(u, 1); bitwise_and(u, 6)
    bitwise_or(u, 6); bitwise_xor(u, 6); equal(k, 3); not_equal(k, 3); less(x, 0); greater(x, 0)
    less_equal(k, 3); greater_equal(k, 3); logical_and(k, b); logical_or(b, 0); logical_not(odd)
    logical_xor(b, x); minimum(odd, 0); maximum(x, v); maximum(b, False); where(b, x, 0)
    where(k, 1, n); where(b, b, False); clip(x, -0.5, v); clip(k, None, 3); x.clip(max=0)
    exp(d); log(abs(d)); sin(d); cos(d); tanh(d); sigmoid(d); gelu(d); erf(d); softmax(d)
    dot(u, n); outer(u, 2); stack([u[2], n]); array([u[2], 300]); isinf(n * 1e300)
    log_softmax(d); matmul(x, v); dot(x, v); dot(x, r); dot(x, t); v.dot(v); outer(x, v)

    sum(x); sum(t, (0, -1)); x.sum(1, keepdims=True); sum(k, 0); sum(u); sum(b); sum(x, ())
    sum(k, dtype=i32); prod(x, 0); prod(j); sum(x[:0], 0); max(x); x.max(0); min(k, -1); max(odd)
    min(b); mean(x); t.mean((1, 2)); var(x, 0); x.std(1, ddof=1, keepdims=True); std(d); any(k, 1)
    all(k, 0); b.any(); b[:0].all(); argmax(x); x.argmax(1); argmin(t, 2, keepdims=True); argmax(b)
    argmax(x, keepdims=True); argmin(odd); softmax(x); softmax(x, 0); log_softmax(t); layer_norm(x)
    layer_norm(x, v, v, 0.1); argsort(odd); argsort(k, 0); argsort(k, None); argsort(b); sort(odd)
    sort(t, 1); top_k(odd, 10); top_k(k, 3); top_k(x, 2, 0); top_k(odd, n + 7); top_k(u, 0)
    top_k(t.ravel(), 20); top_k(b, 3)
    rfft(x, 6); rfft(d, 40); irfft(rfft(t, 5), 5); irfft(t[0, :, :3, :2], 4); fft(x[:, :2], 12)
    ifft(t[..., :2], 3); rfft(v); irfft(x[:, :2])

    reshape(x, (2, -1)); x.reshape(n, -1); x.reshape(-1); x.reshape(x.shape[1], x.shape[0])
    x.flatten(); ravel(t); transpose(t); t.transpose(1, 0, 3, 2); x.transpose(); flip(x)
    transpose(t, [0, 2, 1, 3]); swapaxes(t, 0, -1); moveaxis(t, 1, -1); expand_dims(x, (0, -1))
    squeeze(x[None], 0); W[None].squeeze(); broadcast_to(v, (n, 4)); tile(x, 2); tile(v, (n, 2))
    flip(t, 1); concatenate([x, x]); concatenate((x, d), -1); concatenate([j, [s]]); stack([v, v])
    concatenate([x, v], None); stack([s, n]); stack((x, x), axis=-1); split(x, 2, 1)
    split(v, [1, n + 1, 9]); pad(x, 1); pad(x, (1, n)); pad(k, ((0, 1), (2, 0)), constant_values=n)
    take(x, j); take(x, 1, 1); x.take([[0, 1]], axis=0); take_along_axis(x, argsort(x), 1)
    take_along_axis(x, j[None], 0); take_along_axis(v[None], k % 4, 1); tril(x); triu(t, n); tril(v)

    zeros(3); zeros((n, 2), i64); ones(x.shape); ones((), np.bool_); full(n, 1.5); full((2, 4), v)
    full(2, n); zeros_like(k); ones_like(x, i32); full_like(x, 2); arange(n); arange(m, n, 2)
    arange(5, 0, -2); arange(0, 1, 0.1); arange(3, dtype=f32); array([1, 2.5]); array([[n, 1]])
    array([r, r]); array([], i64); asarray(x); asarray(n, u8); astype(x, i32); k.astype("float64")
    WIDE.astype(f64); np.float32(n); x.copy(); x.round()

    py.abs(m); py.abs(x); py.min(n, m, 0); py.max((n, 3)); py.min(r, 0); py.min(s, 1); bool(m)
    py.max(1, 2.5); py.max(r, odd[1]); int(r); int(s); int(n > 1); int(2.7); float(m); float("inf")
    bool(r); divmod(m, n)
    divmod(k, 3); pow(m, 2); py.round(r[()]); s.item(); b[:1].item(); r.item()
    math.sqrt(n); math.sqrt(2); math.exp(r); math.floor(r); math.ceil(m / n); math.isnan(odd[1])
""")
CASES = OPERATORS + SUBSCRIPTS + FUNCTIONS


def evaluate(tracer, node, names):
    """The little of the language that the cases need, so that they test `arrays` alone."""

    def value(child):
        return None if child is None else evaluate(tracer, child, names)

    match node:
        case ast.Constant(constant):
            return constant
        case ast.Name(name):
            return names[name]
        case ast.Tuple(items) | ast.List(items):
            return (tuple if isinstance(node, ast.Tuple) else ListLiteral)(map(value, items))
        case ast.Slice(start, stop, step):
            return slice(value(start), value(stop), value(step))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return arrays.binary(tracer, op, value(left), value(right))
        case ast.UnaryOp(op, operand):
            return arrays.unary(tracer, op, value(operand))
        case ast.Subscript(base, key):
            base, key = value(base), value(key)
            return base[key] if isinstance(base, tuple) else arrays.subscript(tracer, base, key)
        case ast.Attribute(base, name):
            if not is_numeric(base := value(base)):
                return getattr(base, name)
            if name in arrays.METHODS:
                return arrays.METHODS[name], base
            return arrays.attribute(tracer, base, name)
    callee = value(node.func)
    function, *bound = callee if isinstance(callee, tuple) else [arrays.FUNCTIONS[callee]]
    return function(
        tracer, *bound, *map(value, node.args), **{k.arg: value(k.value) for k in node.keywords}
    )


def graph(case, inputs=INPUTS, symbolic=False):
    """The module of an expression, and the arrays for the inputs that it names."""
    tree = ast.parse(case, mode="eval").body
    named = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    used = {name: np.asarray(x) for name, x in inputs.items() if name in named or name == "n"}

    def body(*params):
        tracer, names = params[0].tracer, dict(NAMES)
        for name, x in zip(used, params, strict=True):
            names[name] = Int(as_int(tracer, x)) if isinstance(inputs[name], int) else x
        result = evaluate(tracer, tree, names)
        parts = result if isinstance(result, tuple) else [result]
        return [as_tensor(tracer, x, F64 if isinstance(x, float | Float) else None) for x in parts]

    types = [
        tensor_type(*(f"size{d}" if symbolic else d for d in x.shape), dtype=x.dtype)
        for x in used.values()
    ]
    module = trace(body, *types)
    verify(module)
    return module, list(used.values())


def eager(case, inputs=INPUTS):
    with warnings.catch_warnings(action="ignore"):
        result = eval(case, {**NAMES, **inputs})
    return list(result) if isinstance(result, tuple | list) else [result]


def interpreted(case, inputs=INPUTS, symbolic=False):
    return interpret(*graph(case, inputs, symbolic))


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("case", CASES)
def test_graph_agrees_with_numpy(case, symbolic):
    assert_same(interpreted(case, symbolic=symbolic), eager(case))


@pytest.mark.parametrize("start", range(0, 40, 5))
def test_compiled_code_agrees_with_numpy(start):
    sample = [f"({case})" for case in CASES[start::40] if len(eager(case)) == 1]
    case = ", ".join(case for case in sample if not isinstance(eval(case, NAMES | INPUTS), tuple))
    module, inputs = graph(case, symbolic=True)
    assert_same(compiled(module)(*inputs), eager(case))


@pytest.mark.parametrize("case", ["argsort(odd)", "top_k(odd, 4)", "top_k(k, n)", "t[:, j, :, j]"])
def test_compiled_selection_agrees_with_numpy(case):
    module, inputs = graph(case, symbolic=True)
    assert_same(compiled(module)(*inputs), eager(case))


def test_every_function_has_a_case_and_an_implementation():
    called = {name for case in CASES for name in compile(case, "", "eval").co_names}
    functions = set(ops.__all__) - {"on_device"}  # a form of the language, tested with placement
    assert functions <= called
    assert all(getattr(ops, name) in arrays.FUNCTIONS for name in functions)


@pytest.mark.parametrize(
    "case",
    cases("""
        k * x; j + v; k / j; u / 2; k * 0.5; b * 0.5; sqrt(j * j); mean(k); var(u); x * WIDE
        k * WIDE; where(b, 1.0, 0); np.zeros(2); np.array([0.5]); clip(k, 0, 2.5)
    """),
)
def test_floats_are_f32_where_numpy_would_widen(case):
    assert_same(interpreted(case), [eager(case)[0].astype(np.float32)])


def test_slices_clamp_as_in_python():
    bounds, steps = [-(2**63), -6, -4, -1, 0, 2, 4, 6, 2**63 - 1], [-(2**63), -3, -1, 1, 2]
    case = "v[n:m:step], v[n::step], v[:m:step], v[::step]"
    module, _ = graph(case, {"v": INPUTS["v"], "n": 0, "m": 0, "step": 0}, symbolic=True)
    run = compiled(module)
    for size, n, m, step in itertools.product([0, 1, 4], bounds, bounds, steps):
        inputs = {"v": INPUTS["v"][:size], "n": n, "m": m, "step": step}
        assert_same(run(*inputs.values()), eager(case, inputs), note=str(inputs))
    for n, m, step in itertools.product([None, *bounds], [None, *bounds], [-2, 1]):
        case = f"v[{n}:{m}:{step}]"
        assert_same(interpreted(case, symbolic=True), eager(case), note=case)


EDGES = [-(2**63), -(2**63) + 1, -(2**31), -7, -1, 0, 1, 2, 62, 63, 64, 2**62, 2**63 - 1]


@pytest.mark.parametrize("symbol", cases("+; *; //; %; **; <<; >>; &; ==; !=; <; <=; >; >="))
def test_ints_agree_with_python_or_fail(symbol):
    run = compiled(graph(f"n {symbol} m")[0])
    for n, m in itertools.product(EDGES, repeat=2):
        expected = None
        if not (symbol in ("**", "<<") and m > 64 and abs(n) > (symbol == "**")):
            with contextlib.suppress(ZeroDivisionError, ValueError):
                expected = eval(f"n {symbol} m")
        if not isinstance(expected, int) or not -(2**63) <= expected < 2**63:
            with pytest.raises(lissom.ExecutionError):
                run(n, m)
        elif (symbol, m) == ("%", EDGES[0]) or (
            symbol == "<<" and max(abs(n), abs(expected), m) > 2**62
        ):
            with contextlib.suppress(lissom.ExecutionError):  # A step on the way may overflow.
                assert run(n, m)[0] == expected, (n, m)
        else:
            assert run(n, m)[0] == expected, (n, m)


def test_a_tensor_made_of_an_int_wraps_around():
    case = "array(n) * m, array(n) < m, array(n) // m, array(n).astype(i32), sum([n, m])"
    run = compiled(graph(case)[0])
    for n, m in itertools.product(EDGES, set(EDGES) - {0}):
        assert_same(run(n, m), eager(case, {"n": n, "m": m}), note=f"{n}, {m}")


@pytest.mark.parametrize("limit", [-(2**63), -5, 0, 5, 2**63 - 1, 2**63])
def test_comparing_with_a_constant_never_overflows(limit):
    case = ", ".join(f"s {symbol} {limit}" for symbol in ("<", "<=", ">", ">=", "==", "!="))
    module, _ = graph(case)
    run = compiled(module)
    for s in [*EDGES, -5, 5]:
        assert run(s, 0) == eager(case, {"s": s}), s


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("x + x.T", "do not broadcast"),
        ("x @ x", "4 columns cannot be multiplied by one with 3 rows"),
        ("n @ m", "@ is not defined for int and int"),
        ("x & 1", "bitwise operations need integers"),
        ("b - b", "cannot be subtracted"),
        ("~(n > 1)", "use 'not'"),
        ("u + 256", "256 does not fit"),
        ("j + j.astype(np.uint64)", "no integer type holds both i64 and u64"),
        ("n + 2 ** 63", "does not fit in 64 bits"),
        ("9 ** 9 ** 9", "too large"),
        ("1 // 0", "division by zero"),
        ("k ** -1", "negative power"),
        ("(s > 0) + (s > 1)", "logical or"),
        ("x[3]", "index 3 is out of range"),
        ("x[0, 0, 0]", "has 2 axes, but 3 are indexed"),
        ("v[b]", "for a mask"),
        ("v[0.5]", "indices must be integers"),
        ("v[::0]", "step of a slice cannot be 0"),
        ("x.strides", "no attribute 'strides'"),
        ("sum(x, n)", "known at compile time"),
        ("sum(x, 2)", "has no axis 2"),
        ("x[:n].squeeze()", "give squeeze an axis"),
        ("x.astype(np.float16)", "expected a dtype"),
        ("py.max(v)", r"use \.max\(\)"),
        ("pad(v, 1, 'edge')", "only the mode 'constant'"),
        ("stack([v, x])", "must have the shape"),
    ],
)
def test_mistakes_are_reported(case, message):
    with pytest.raises(lissom.CompileError, match=message):
        graph(case)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("x[m]", "index -7 is out of range"),
        ("v[k]", "index 7 is out of range"),
        ("m // (n - 2)", "division by zero"),
        ("m / (n - 2)", "division by zero"),
        ("k % k", "division by zero"),
        ("u + m", "-7 does not fit in u8"),
        ("n ** m", "negative power"),
        ("k ** j", "negative power"),
        ("zeros(m)", "cannot have the size -7"),
        ("max(v[:m])", "an empty axis"),
        ("top_k(v, 5)", "size 4 has no 5 largest"),
        ("rfft(v, m)", "cannot have the length -7"),
        ("pad(v, m)", "cannot pad by -7"),
        ("int(odd[1])", "NaN"),
        ("v.item()", "one element"),
    ],
)
def test_bad_data_is_a_run_time_error(case, message):
    module, inputs = graph(case, symbolic=True)
    with pytest.raises(lissom.ExecutionError, match=message):
        interpret(module, inputs)


def test_any_arguments_give_a_value_or_a_compile_error():
    rng = np.random.default_rng(0)
    calls = [*arrays.FUNCTIONS.values(), *arrays.METHODS.values(), arrays.subscript]
    calls += [
        lambda tracer, a, b, *, op=op: arrays.binary(tracer, op(), a, b)
        for op in [*ast.operator.__subclasses__(), *ast.cmpop.__subclasses__()]
    ]
    calls += [
        lambda tracer, a, *, op=op: arrays.unary(tracer, op(), a) for op in (ast.USub, ast.Invert)
    ]
    outcomes = set()

    def body(x, k, b, s):
        pool = [x, k, b, s, Int(as_int(x.tracer, s)), None, "z", ..., f32, (), math, slice(x)]
        pool += [
            0,
            1,
            -1,
            True,
            2.5,
            math.nan,
            2**63,
            -(2**200),
            2**40,
            (0, 1),
            (x, x),
            ((1,), "a"),
        ]
        pool += [np.array(["a"]), np.zeros((0, 2)), np.array([1, 0], np.uint64), np.array(1.5)]
        for call in calls * 40:
            count = rng.integers(1, len(inspect.signature(call).parameters) + 1)
            args = [pool[i] for i in rng.integers(len(pool), size=count)]
            try:
                inspect.signature(call).bind(x.tracer, *args)
            except TypeError:
                continue
            try:
                call(x.tracer, *args)
                outcomes.add("value")
            except lissom.CompileError:
                outcomes.add("error")
        return x

    types = [
        tensor_type(3, dtype=np.int32),
        tensor_type(3, dtype=bool),
        tensor_type(dtype=np.int64),
    ]
    trace(body, tensor_type("rows", 3), *types)
    assert outcomes == {"value", "error"}
