"""The operators on strings, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import lissom
from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.ir import Function, Module, Value
from lissom.compiler.graph.types import TensorType
from lissom.compiler.ops.words import FindWords, word_table
from support.graphs import executable
from support.onnx_models import interpreter, onnx_runtime, parse
from text.oracle import ML, STRING, STRINGS, assert_equal, check, one_node, strings

MICROSOFT = "com.microsoft"
WORDS = strings("a", "", "süß", "b", "unknown", "a", "日本", "other", "unknown")


@pytest.mark.parametrize(
    "value",
    [
        strings("a", b"b", None, 1.5, float("nan"), "a\0b", np.str_("c")),
        np.array(["ab", "", "é"]),
        np.array([["a", "b"], ["c", "a"]], object).T,
        np.array([b"ab", b"\xc3\xa9"], "S3"),
        np.array("alone", object),
        np.zeros((0, 2), object),
        [["a"], ["b"]],
        [1, 2],
        strings(*map(str, range(300))),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_each_way_to_give_strings(value):
    check(one_node("Identity", (STRING, None)), value)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.arange(2), "has dtype int64, but must hold strings"),
        ([["a"], ["b", "c"]], "has rows of different lengths"),
        ({"a"}, "must be an array or a list of strings, not set"),
        (np.ma.array(["a", "b"], mask=[0, 1]), "has masked elements"),
        (np.array([["a"]]), "has rank 2"),
    ],
)
def test_a_wrong_input_is_refused(value, message):
    with pytest.raises(lissom.InputError, match=f"input 'x' {message}"):
        lissom.InferenceSession(one_node("Identity", STRINGS)).run(None, {"x": value})


def test_data_movement():
    model = parse(
        """(string[n] x) => (joined, picked, same, chosen, spread, parts, grid, count) {
        last = Constant<value_strings=["b", "new"]>()  one = Constant<value_string="a">()
        joined = Concat<axis=0>(x, last, table)
        picked = Gather(joined, at)
        back = Slice(x, minus, far, zero, minus)
        same = Equal(x, back)
        is_a = Equal(x, one)  chosen = Where(is_a, back, x)
        spread = ScatterElements(joined, at, picked)
        parts = SplitToSequence(joined)
        row = Unsqueeze(x, zero)  tiled = Tile(row, twice)  grid = Transpose(tiled)
        count = Shape(grid) }""",
        table=strings("süß", ""),
        at=[0, -1, -3],
        twice=[2, 1],
        minus=[-1],
        far=[-99],
        zero=[0],
    )
    check(model, WORDS, strings("x", "y", "y", "z"), strings("a"))


@pytest.mark.parametrize("attributes", [{}, {"sorted": 0}, {"axis": 0}])
def test_unique(attributes):
    model = one_node("Unique", (STRING, ["n", "m"]), outputs=["y", "i", "j", "k"], **attributes)
    check(model, WORDS.reshape(3, 3), WORDS[::-1, None], strings("z", "\U0001f600", "\uffff")[None])


def test_movements_that_onnx_runtime_lacks_for_strings():
    model = parse(
        """(string[2, 2] x) => (padded, filled, upper, places, taken) {
        padded = Pad(x, pads)  filled = Pad(x, pads, fill)  upper = Trilu(x)  places = NonZero(x)
        taken = ai.onnx.ml.ArrayFeatureExtractor(x, last) }""",
        pads=[0, 1, 0, 0],
        fill=np.array("-", object),
        last=[1],
    )
    results = lissom.InferenceSession(model).run(None, {"x": [["a", ""], ["b", "c"]]})
    assert [x.tolist() for x in results] == [
        [["", "a", ""], ["", "b", "c"]],
        [["-", "a", ""], ["-", "b", "c"]],
        [["a", ""], ["", "c"]],
        [[0, 1, 1], [0, 0, 1]],
        [[""], ["c"]],
    ]


@pytest.mark.parametrize(
    "node", ['ScatterElements<reduction="add">(x, at, x)', 'Resize<mode="linear">(x, , , at)']
)
def test_arithmetic_on_strings_is_refused(node):
    with pytest.raises(lissom.UnsupportedError, match="strings"):
        lissom.compile(parse(f"(string[1] x) => (y) {{ y = {node} }}", at=[0]))


def test_strings_in_branches_loops_and_sequences():
    model = parse("""(seq(string[?]) x, int64 steps, bool flag) => (y, each, grown) {
        first = Constant<value_int=0>()  start = SequenceAt(x, first)
        last, each = Loop(steps, flag, start) <body = step(int64 i, bool go, string[?] s)
            => (bool on, string[?] next, string[?] row) {
            on = Identity(go)  number = Cast<to=8>(i)
            next = StringConcat(s, number)  row = Identity(s) }>
        y = If(flag) <then_branch = t() => (string[?] u) { u = Identity(last) },
            else_branch = e() => (string[?] v) { v = Constant<value_strings=["no"]>() }>
        grown = SequenceInsert(x, y) }""")
    feed = (("x", [WORDS, strings("z")]), ("steps", np.array(3)), ("flag", np.array(True)))
    session = check(model, feed)
    assert session.run(["y"], dict(feed, flag=np.array(False)))[0].tolist() == ["no"]


def test_a_string_may_decide_the_structure():
    model = parse("""(string[1] x, float[2, 3] data) => (y) {
        axes = ai.onnx.ml.LabelEncoder<keys_strings=["down", "across"], values_int64s=[0, 1]>(x)
        y = ReduceSum<keepdims=0>(data, axes) }""")
    data = ("data", np.arange(6, dtype=np.float32).reshape(2, 3))
    check(model, *((("x", strings(word)), data) for word in ("down", "across", "down")))


def test_concat_broadcasts():
    model = parse("(string[n, 1] x, string[m] z) => (y) { y = StringConcat(x, z) }")
    check(model, (("x", WORDS[:, None]), ("z", WORDS[:4])), (("x", WORDS[:0, None]), ("z", WORDS)))


@pytest.mark.parametrize("delimiter", [{}, {"delimiter": ","}, {"delimiter": "é,"}])
@pytest.mark.parametrize("limit", [{}, {"maxsplit": 0}, {"maxsplit": 1}])
def test_split(delimiter, limit):
    model = one_node("StringSplit", STRINGS, outputs="yz", **delimiter, **limit)
    texts = strings("", " ", "  a  b\tc d  ", ",a,,é,b,", "é,é, é")
    check(model, texts, texts[:2], texts[2:3], texts[:0])


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@pytest.mark.parametrize("action", ["LOWER", "UPPER"])
def test_the_case_of_every_character(locale, action):
    # Later characters depend on the Unicode versions of Python and the C library.
    changing = [x for x in map(chr, range(0x2C00)) if x.lower() != x.upper() and x not in "ƛɤᲉᲊ"]
    texts = strings(*changing, "ΟΔΟΣ ΟΔΟΣ", "Plain Text", "")
    check(one_node("StringNormalizer", STRINGS, case_change_action=action, locale=locale), texts)


@pytest.mark.parametrize("is_case_sensitive", [0, 1])
@pytest.mark.parametrize("action", ["NONE", "UPPER"])
def test_stop_words(is_case_sensitive, action):
    attributes = {"case_change_action": action, "is_case_sensitive": is_case_sensitive}
    model = one_node(
        "StringNormalizer", (STRING, None), stopwords=["Süß", "a"], locale="C.UTF-8", **attributes
    )
    session = check(model, WORDS, strings("A", "SÜß", "Süß", "b")[None], strings("a", "a"))
    with pytest.raises(lissom.Error, match="must be one row, not 2"):
        session.run(None, {"x": strings("a", "b")[:, None]})


def test_a_locale_with_other_cases_is_refused():
    model = one_node("StringNormalizer", STRINGS, case_change_action="LOWER", locale="tr_TR.UTF-8")
    with pytest.raises(lissom.UnsupportedError, match="the locale 'tr_TR"):
        lissom.compile(model)


@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": "."},
        {"separators": [""], "mark": 1},
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w+\b", "mark": 1},
        {"tokenexp": r"\b\w\w+\b"},
        {"tokenexp": r"[^ ]+", "mincharnum": 3},
        {"tokenexp": r"\b[a-c]{2,}\b"},
        {"tokenexp": r"[a-c]*", "mincharnum": 2},
        {"tokenexp": r"\b[a-c ]+\b"},
        {"tokenexp": r"a|ab|abc"},
        {"separators": [" ", "[.,]", "é"], "mincharnum": 2},
        {"separators": [", ", " +", "^a"], "mincharnum": 2},
        {"separators": [r"\b"]},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_looked_up", [False, True])
def test_tokenizer(attributes, is_looked_up):
    attributes = {"mark": 0, "mincharnum": 1, "pad_value": "#", **attributes}
    texts = strings("abc ab, déjà vu.", "", "a\nb_2  x\0y", " ", "日本 abcd\U0001f600", "I")
    model = one_node("Tokenizer", (STRING, None), MICROSOFT, **attributes)
    if is_looked_up:
        keys = [*"abé#\0\x02", "ab", "abc", "abcd", "déjà", "vu", "b_2", "日本", "x\0y", ""]
        table = {"keys_strings": keys, "values_int64s": range(len(keys))}
        model.graph.node.append(helper.make_node("LabelEncoder", ["y"], ["z"], domain=ML, **table))
        model.graph.output[0].name = "z"
    check(
        model, texts, texts.reshape(3, 2), texts[:1], texts[1:2], strings("", ""), texts.repeat(30)
    )


@pytest.mark.parametrize("also_gives_tokens", [False, True])
@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_n_grams_of_tokens(mode, also_gives_tokens):
    model = parse(f"""(string[n] x) => (y{", tokens" * also_gives_tokens}) {{
        lower = StringNormalizer<case_change_action="LOWER", locale="C.UTF-8">(x)
        tokens = com.microsoft.Tokenizer<
            mark=0, mincharnum=1, pad_value="#", tokenexp="[^ ]+">(lower)
        y = TfIdfVectorizer<mode="{mode}", min_gram_length=1, max_gram_length=3, max_skip_count=1,
            pool_strings=["a", "é", "#", "a", "b", "c", "a", "a", "b", "c"], ngram_counts=[0, 3, 7],
            ngram_indexes=[0, 1, 2, 3, 4, 5], weights=[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]>(tokens) }}""")
    texts = strings("A b c a É", "", "a new b old c", "c c a a b")
    check(model, texts, texts[:1], texts[1:2])


COUNTING = """counts = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2,
    max_skip_count=0, pool_strings=["a", "b", "süß", "a", "a"], ngram_counts=[0, 3],
    ngram_indexes=[3, 0, 5, 0]>(x)"""
WEIGHTS = np.linspace(-1, 2, 18, dtype=np.float32).reshape(6, 3)


@pytest.mark.parametrize("norm", ["L1", "L2", "MAX"])
@pytest.mark.parametrize("odd", [-2.0, np.inf])
def test_products_of_counts(norm, odd):
    """Column 1 is always 0, which only an infinite factor shows."""
    model = parse(
        f"""(string[n, m] x) => (y, z, scaled) {{ {COUNTING}
        scaled = Mul(counts, scales)  unit = ai.onnx.ml.Normalizer<norm="{norm}">(scaled)
        y = MatMul(unit, weights)  z = MatMul(counts, odd_weights) }}""",
        scales=[-1.0, odd if norm != "MAX" else 1.0, 3.0, 0.5, 5.0, -6.0],
        weights=WEIGHTS,
        odd_weights=np.where(np.arange(6)[:, None] == 1, np.float32(odd), WEIGHTS),
    )
    rows = np.vstack([WORDS, ["a"] * 9, ["b", "a", "a"] * 3, ["none"] * 9])
    check(model, rows, rows[:1, :1])


@pytest.mark.parametrize("is_linear_model", [False, True])
def test_a_product_of_counts_needs_no_dense_matrix(is_linear_model):
    counting = COUNTING.replace("5, 0]", "99999, 0]")
    model = parse(
        f"(string[n, m] x) => (y) {{ {counting}  y = MatMul(counts, weights) }}",
        weights=np.ones((100_000, 2), np.float32),
    )
    if is_linear_model:
        linear = {"coefficients": [1.0] * 200_000, "targets": 2, "domain": ML}
        model.graph.node[1].CopyFrom(helper.make_node("LinearRegressor", ["counts"], "y", **linear))
        model.opset_import.append(helper.make_opsetid(ML, 4))
    vm = lissom.VirtualMachine(lissom.compile(model), memory_limit=10**7)
    assert vm.run(np.tile(WORDS, (1000, 1))).numpy().tolist() == [[4, 4]] * 1000


def test_the_kernel_that_finds_words_agrees_with_its_reference():
    words = [b"", *(b"%d" % (7 * n) for n in range(300))]
    codes = np.frombuffer(b"0123456789\xfe\xff\xff\xff", np.uint8)
    text, lengths = np.random.default_rng(0).choice(codes, 3000), np.array([0, 1, 999, 2000])
    arrays = [text, np.cumsum(lengths) - lengths, lengths, *word_table(words)]
    params = [Value(TensorType(x.dtype, x.shape), name=f"x{n}") for n, x in enumerate(arrays)]
    builder, op = Builder(), FindWords(700, pad=-7, shortest=2)
    body = builder.finish(params, [builder.emit(op, *params)])
    exe = executable(Module((Function("main", body, ("y",)),)))
    expected = op.evaluate(*arrays)
    assert {-7, -1, 3} < {*expected.flat}
    assert_equal(lissom.VirtualMachine(exe).run(*arrays).numpy(), expected)


def test_unknown_tokens_stay_distinct_where_they_are_compared():
    model = parse("""(string[1] x) => (y) {
        tokens = com.microsoft.Tokenizer<mark=0, mincharnum=1, pad_value="", separators=[" "]>(x)
        column = Transpose(tokens)  y = Equal(tokens, column) }""")
    check(model, strings("one two one three"))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8", "u8", "?"])
def test_cast_to_strings(dtype):
    numbers = [0, -0.0, 1, 0.1, -3, 1e10, 1e-7, 123456789.123, 1 / 3, np.nan, np.inf, -np.inf]
    with np.errstate(all="ignore"):
        x = np.array(numbers).astype(dtype)
    type_ = (helper.np_dtype_to_tensor_dtype(x.dtype), ["n"])
    check(one_node("Cast", type_, to=STRING), x, np.tile(x, 30))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i4", "i8", "u8", "?"])
def test_cast_from_strings(dtype):
    model = one_node("Cast", STRINGS, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    texts = strings("1", " 2.7x", "-3", "+4", "1e3", "0x1A", "300", "0", "0.5", "1_0", "007", "2e")
    specials = [strings("inf", "-INF", "NaN", "infinity", ".5", "1e39")] * (dtype[0] == "f")
    session = check(model, texts, np.tile(texts, 30), strings("9007199254740993"), *specials)
    for text, problem in [("", "is not a"), ("true", "is not a"), ("9" * 5000, "is out of range")]:
        with pytest.raises(lissom.ExecutionError, match=problem):
            session.run(None, {"x": strings(text)})


@pytest.mark.parametrize("attributes", [{}, {"positive": 0, "seed": -3}])
@pytest.mark.parametrize("dtype", ["O", "i4", "u8", "f4", "f8"])
def test_murmur_hash(attributes, dtype):
    texts = [*WORDS, *("0123456789"[:n] for n in range(11))]
    x = np.array(texts if dtype == "O" else [0, 1, 77, 2**31 - 1]).astype(dtype).reshape(2, -1)
    type_ = (helper.np_dtype_to_tensor_dtype(x.dtype), ["n", "m"])
    model = one_node("MurmurHash3", type_, MICROSOFT, **attributes)
    check(model, x, x[:0])
    if dtype != "O":
        assert_equal(interpreter(model)({"x": x}), onnx_runtime(model)({"x": x}))


FLOATS = np.float32([1, np.nan, -0.0, 0, 7, 1.5])
INTEGERS = np.array([0, 1, 2, 5, -1, 2**63 - 1, -(2**63)])
KEYS = ["a", "süß", "", "a"]
FLOAT_KEYS = {"keys_floats": [1, np.nan, 0, 1, np.nan], "values_strings": [*"abcde"]}


@pytest.mark.parametrize(
    ("op_type", "x", "attributes"),
    [
        ("LabelEncoder", WORDS, {"keys_strings": KEYS, "values_int64s": [1, 2, 3, 4]}),
        ("LabelEncoder", WORDS, {"keys_strings": KEYS, "values_floats": [1.0] * 4, "ml": 2}),
        ("LabelEncoder", WORDS, {"keys_strings": KEYS, "values_strings": [*"bcde"]}),
        ("LabelEncoder", FLOATS, FLOAT_KEYS),
        ("LabelEncoder", FLOATS, {**FLOAT_KEYS, "ml": 2, "default_string": "?"}),
        ("LabelEncoder", INTEGERS, {"keys_int64s": [-(2**63), 5], "values_strings": ["a", "b"]}),
        ("LabelEncoder", WORDS, {"classes_strings": KEYS, "ml": 1}),
        ("LabelEncoder", INTEGERS, {"classes_strings": KEYS, "ml": 1}),
        (
            "LabelEncoder",
            INTEGERS,
            {
                "keys_tensor": numpy_helper.from_array(np.array([5, 0])),
                "values_tensor": numpy_helper.from_array(strings("five", "é")),
                "default_tensor": numpy_helper.from_array(strings("none")),
            },
        ),
        ("CategoryMapper", WORDS, {"cats_strings": KEYS, "cats_int64s": [1, 2, 1, 4]}),
        ("CategoryMapper", INTEGERS, {"cats_strings": KEYS, "cats_int64s": [1, 2, 1, 5]}),
        ("OneHotEncoder", WORDS, {"cats_strings": KEYS}),
        ("OneHotEncoder", FLOATS, {"cats_int64s": [1, 0, 1]}),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_categories(op_type, x, attributes):
    type_ = (helper.np_dtype_to_tensor_dtype(x.dtype), ["n"])
    check(one_node(op_type, type_, ML, **attributes), x, x[:1], x[:0])


def test_an_unknown_category_can_be_an_error():
    model = one_node("OneHotEncoder", STRINGS, ML, cats_strings=KEYS, zeros=0)
    with pytest.raises(lissom.ExecutionError, match="2 elements are in no category"):
        check(model, WORDS[:3]).run(None, {"x": WORDS[:5]})


@pytest.mark.parametrize("stride", [1, 1 << 32, 987_654_321_987])
def test_many_keys(stride):
    keys = np.random.default_rng(0).permutation(60_000)[:20_000] * stride
    model = one_node(
        "LabelEncoder",
        (TensorProto.INT64, ["n"]),
        ML,
        keys_int64s=keys,
        values_int64s=range(20_000),
    )
    check(model, np.arange(-5, 60_005) * stride)
