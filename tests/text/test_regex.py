"""Regular expressions, against RE2 inside ONNX Runtime."""

import random

import pytest

import lissom
from lissom.frontend.onnx.regex_syntax import parse_regex
from lissom.runtime.text import regex, splitting
from lissom.runtime.text.regex import Pattern
from support.onnx_models import onnx_runtime
from text.oracle import STRINGS, check, one_node, strings

ATOMS = [
    *"aab é.",
    *(r"\w", r"\W", r"\d", r"\s", r"\S", r"\n", r"\x41", r"\pL", r"\P{Ll}", r"\Qa.\E", "a{,2}"),
    *("[ab]", "[^a]", "[]a-]", r"[\w-.]", "[[:upper:]1]", r"[^\Wb]", "[à-ü]", "k"),
    *("^", "$", r"\b", r"\A", r"\z", r"a\B"),
]
REPEATS = ["", "", "", "", "*", "+", "+", "?", "+?", "*?", "{2}", "{1,3}", "{2,}", "{0}"]
GROUPS = ["(", "(?:", "(?i:", "(?s:", "(?m:", "((?i)", "(?U:"]
ALPHABET = "aaabb  A1_.-\n\véÉK\u212a٣"


def random_pattern(rng, depth=0):
    def atom():
        if depth < 2 and rng.random() < 0.25:
            return f"{rng.choice(GROUPS)}{random_pattern(rng, depth + 1)})"
        return rng.choice(ATOMS)

    def option():
        return "".join(atom() + rng.choice(REPEATS) for _ in range(rng.choice([0, 1, 1, 2, 2, 3])))

    return "|".join(option() for _ in range(rng.choice([1, 1, 2])))


def tokens_of_onnx_runtime(texts, **attributes):
    model = one_node("Tokenizer", STRINGS, "com.microsoft", mark=0, pad_value="", **attributes)
    return [[*filter(None, row)] for row in onnx_runtime(model)({"x": texts})[0]]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_random_patterns(seed):
    rng, searchers = random.Random(seed), set()
    for _ in range(100):
        source, shortest = f"(?:{random_pattern(rng)})", rng.choice([1, 1, 2])
        texts = strings(*("".join(rng.choices(ALPHABET, k=n % 11)) for n in range(88)))
        pattern = Pattern(parse_regex(source))
        searchers.add(pattern.searcher is None)
        [whole] = onnx_runtime(one_node("RegexFullMatch", STRINGS, pattern=source))({"x": texts})
        assert [*map(pattern.matches, texts)] == whole.tolist(), source
        for splitter, attribute in [
            (splitting.into_matches(pattern, shortest), {"tokenexp": source}),
            (splitting.at_separators([pattern], shortest), {"separators": [source]}),
        ]:
            expected = tokens_of_onnx_runtime(texts, mincharnum=shortest, **attribute)
            assert [*map(splitter, texts)] == expected, attribute
    assert searchers == {False, True}


@pytest.mark.parametrize(
    "pattern",
    [
        *("(a", "a)", "[a", "*a", "a**", "a{2}{3}", "a{3,2}", "a{1001}", "[b-a]", r"[a-\d]"),
        *("[[:x:]]", "(?=a)", "(?<!a)b", "(?u)a", "(?-)a", r"(a)\1", r"\Z", r"\é", "a\\"),
        *(r"\x{110000}", r"[\b]"),
    ],
)
def test_what_re2_refuses_is_refused(pattern):
    model = one_node("RegexFullMatch", STRINGS, pattern=pattern)
    with pytest.raises(Exception, match="Invalid regex"):
        onnx_runtime(model)
    with pytest.raises(lissom.CompileError, match="the pattern"):
        lissom.compile(model)


@pytest.mark.parametrize("pattern", [r"\p{Greek}", r"\C", "(" * 60 + ")" * 60, "(a{999}){999}"])
def test_unsupported_syntax_is_refused(pattern):
    with pytest.raises(lissom.UnsupportedError, match="the pattern"):
        lissom.compile(one_node("RegexFullMatch", STRINGS, pattern=pattern))


@pytest.mark.parametrize(
    "source", ["(a+)+b", "(a|a)*b", "(a*)*b", "a+b", r"\w+$", r"\b\w(?:\w ?)+$", "a|a+b"]
)
def test_patterns_that_would_backtrack_read_each_character_a_few_times(source):
    class Counting(str):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    pattern, text = Pattern(parse_regex(source)), Counting("a" * 3000 + "!")
    assert pattern.searcher is None
    assert not pattern.matches(text)
    assert splitting.into_matches(pattern, 1)(text) == ["a"] * 3000 * (source == "a|a+b")
    assert text.reads < 10 * len(text)


@pytest.mark.parametrize(
    "source", [r"\b\w\w+\b", r"\b[a-zA-Z]{3,}\b", r"\S+", r"\w+|[^\w\s]", r"[a-z]+(?:'[a-z]+)?"]
)
def test_usual_token_patterns_need_no_automaton(source):
    assert Pattern(parse_regex(source)).searcher is not None


def test_an_automaton_forgets_states(monkeypatch):
    monkeypatch.setattr(regex, "_MAX_TRANSITIONS", 50)
    rng, source = random.Random(0), "[ab]*a[ab]{12}"
    texts = strings(*("".join(rng.choices("ab", k=60)) for _ in range(40)))
    check(one_node("RegexFullMatch", STRINGS, pattern=source), texts)
    pattern = Pattern(parse_regex(source))
    assert any([*map(pattern.matches, texts)])
    assert len(pattern._automaton._states) < 100
