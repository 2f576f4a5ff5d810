"""Each mistake is reported at its own line, which is marked `# here`."""

import re
import runpy
import textwrap

import numpy as np
import pytest

import lissom

HEADER = """\
import lissom
from lissom import f32, i64, ops
from lissom.prelude import Cons, List, Nil, hd, map

@lissom.data
class Leaf:
    value: f32[4]

@lissom.data
class Node:
    left: "Leaf | Node"
    right: "Leaf | Node"

@lissom.function
def main(x: f32[4], n: int, tree: Leaf | Node, xs: List[f32[4]]):
"""
MISTAKES = {
    "return x + ops.zeros(3)  # here": "do not broadcast",
    "return y  # here": "'y' is not defined",
    "if n:\n    y = x\nreturn y  # here": "not assigned on every path",
    "if n:  # here\n    y = x\nelse:\n    y = x[0]\nreturn y": r"'y' is f32\[4\] on one path",
    "for _ in range(n):  # here\n    x = x[None]\nreturn x": r"'x' is f32\[4\] on one path",
    "if n:  # here\n    return x": "None on another",
    "if x:  # here\n    pass": "ambiguous",
    "x[0] = 1  # here": "in place",
    "a, b = x, x, x  # here": "3 values",
    "return (x, x)[n]  # here": "known at compile time",
    "return Leaf(x, x)  # here": r"takes the fields \(value\)",
    "return Leaf(x[:2])  # here": "has 2 on axis 0, but must have 4",
    "return Node(tree, x)  # here": r"field 'right' of Node must be Leaf \| Node",
    "return tree.size  # here": "no field 'size'",
    "return Cons(n, xs)  # here": "of one type",
    "return hd(x)  # here": "argument 'xs' of hd",
    "return map(lambda: 1, xs)  # here": "takes 0 arguments",
    "return map(\n    lambda v: v @ n,  # here\n    xs)": "scalar",
    "return main(x, n)  # here": "needs the argument 'tree'",
    "return main(x, x, tree, xs)  # here": "argument 'n' of main must be int",
    "return x(1)  # here": "cannot be called",
    "return ops.tanh(x, x, x)  # here": "tanh",
    "y: f32[5] = x  # here": "must have 5",
    "y: f32 = x  # here": "needs a shape",
    "with x:  # here\n    pass": "With",
    "return {1: x}  # here": "Dict",
    "f = lambda: n\nn = 2  # here\nreturn f()": "'n' is assigned while 'f'",
    "f = (lambda: n) if n else (lambda: -n)\nn = 2  # here\nreturn f()": "while 'f'",
    "fs = (1, [lambda: n])\nn = 2  # here\nreturn fs[1][0]()": "while 'fs'",
    "fs = [lambda: i * n for i in range(3)]  # here": "last value of 'i'",
    "fs = [lambda: v for v in xs]  # here\nreturn fs[0]()": "last value of 'v'",
    "fs = []\nfor i in range(n):  # here\n    fs = fs + [lambda: i]\nreturn fs[0]()": "while 'fs'",
    "for f in (lambda: n, lambda: -n):\n    n = f()  # here\nreturn n": "while the loop",
    "f = lambda: n\nmatch 1:\n    case n:  # here\n        return f()": "while 'f'",
    "for v in (i * n for i in range(3)):  # here\n    n = v": "its generator reads",
    "def twice(g):\n    return sum(g) + sum(g)\nreturn twice(v for v in x)  # here": "iterator",
    "both = (reversed(xs), 1)  # here": "iterator cannot be kept",
    "match x.sum() > 0:\n    case True:  # here\n        pass": r"convert it with bool\(\)",
    "match x.argmax() > 0:\n    case False:  # here\n        pass": "NumPy bool",
    "return (m := n)  # here": "NamedExpr",
    "def f():\n    nonlocal n  # here\n    n = 1\nf()": "Nonlocal",
    "return n is n  # here": "only compares with None",
    "return max(range(n))  # here": "write a loop",
    "y: tuple[int, int, int] = range(n)  # here": "must be",
    "return lissom.prelude.Some(n) is None  # here": "never None",
    "pairs = zip(xs, xs)  # here": "iterator cannot be kept",
    "match tree:  # here\n    case Leaf(_):\n        pass": r"no case matches Node\(_, _\)",
    (
        "match tree:  # here\n    case Leaf() | Node(Leaf(), _) | Node(_, Node()):\n        pass"
    ): r"no case matches Node\(Node\(_, _\), Leaf\(_\)\)",
    "match n:  # here\n    case 0:\n        pass": "case _",
    "match tree:\n    case Leaf(a, b):  # here\n        pass": r"has the fields \(value\)",
    "def f(k):\n    return f((k,))  # here\nreturn f(n)": "ever new types",
}


def compile_python(path):
    return lissom.compile(runpy.run_path(str(path))["main"])


@pytest.mark.parametrize("body", MISTAKES)
@pytest.mark.parametrize(("suffix", "build"), [(".py", compile_python), (".lir", lissom.compile)])
def test_a_mistake_is_reported_at_its_line(tmp_path, body, suffix, build):
    path, text = tmp_path / f"program{suffix}", HEADER + textwrap.indent(body, "    ") + "\n"
    path.write_text(text)
    with pytest.raises(lissom.CompileError, match=MISTAKES[body]) as caught:
        build(path)
    [(number, line)] = [(n, x) for n, x in enumerate(text.splitlines(), 1) if "# here" in x]
    assert str(caught.value).startswith(f"{path}:{number}: ")
    assert re.search(rf"\n    {re.escape(line.strip())}\n +\^+$", str(caught.value))


def test_an_input_needs_a_type():
    @lissom.function
    def main(x):
        return x

    with pytest.raises(lissom.CompileError, match="the input 'x' needs a full type"):
        lissom.compile(main)


def test_plain_python_functions_are_refused():
    def helper(x):
        return x

    @lissom.function
    def main(x: lissom.f32[1]):
        return helper(x)

    with pytest.raises(lissom.CompileError, match=r"helper cannot be compiled.*@lissom\.function"):
        lissom.compile(main)
    with pytest.raises(lissom.CompileError, match="not function"):
        lissom.compile(helper)


def test_a_masked_array_is_refused():
    weights = np.ma.array([1, 2], mask=[False, True])

    @lissom.function
    def main():
        return weights.sum()

    with pytest.raises(lissom.CompileError, match="MaskedArray has operators of its own"):
        lissom.compile(main)


def test_a_function_without_source():
    scope = {"lissom": lissom}
    exec("@lissom.function\ndef main(x: int): return x", scope)
    with pytest.raises(lissom.CompileError, match="source of main cannot be found"):
        lissom.compile(scope["main"])


def test_a_data_class_holds_only_fields():
    @lissom.data
    class Base:
        x: int

    with pytest.raises(lissom.CompileError, match="no data class as a base"):
        lissom.data(type("Derived", (Base,), {}))
    with pytest.raises(lissom.CompileError, match="no __post_init__"):
        lissom.data(type("Checked", (), {"__post_init__": print}))


def test_an_unsupported_mode_keeps_its_class_and_gets_its_line():
    @lissom.function
    def main(x: lissom.f32[4]):
        return lissom.ops.pad(x, 1, mode="edge")

    with pytest.raises(lissom.UnsupportedError, match=r"test_mistakes.py:\d+.*only the mode"):
        lissom.compile(main)
