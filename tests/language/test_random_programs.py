"""Random well-typed programs give one answer: compiled, interpreted, and as plain Python.

Their tensors hold small whole numbers, so that no rounding can change which branch is taken.
Python's own floats must agree to the last bit.
"""

import dataclasses
import functools
import itertools
import math
import os
import random
import re
import textwrap
import types
from collections.abc import Callable

import numpy as np
import pytest

import lissom
from lissom import ops, prelude
from lissom.compiler.graph.interpreter import interpret
from lissom.frontend.script.entry import import_functions
from support.graphs import executable
from support.onnx_models import assert_same

PROGRAMS = int(os.environ.get("LISSOM_TEST_GRAPHS", "16"))

HEADER = """
@lissom.data
class Leaf:
    value: int

@lissom.data
class Point:
    place: lissom.f32[3]

@lissom.data
class Node:
    left: "Leaf | Point | Node"
    right: "Leaf | Point | Node"

ROWS = np.array([[1, 0, -1], [2, -1, 0], [0, 1, 1]], np.float32)
"""

ANNOTATIONS = {
    "int": "int",
    "bool": "bool",
    "float": "float",
    "vector": "lissom.f32[3]",
    "tokens": 'lissom.i64["{}"]',
    "pair": "tuple[int, lissom.f32[3]]",
    "tree": "Leaf | Point | Node",
    "list": "prelude.List[int]",
    "option": "prelude.Option[int]",
    "function": "Callable[[int], int]",
}

# In a form, <kind> is an expression of that kind, and <int x y> one that may use the ints x and y.
# The first form of each kind is its simplest. Values stay small, however often a loop runs.
FORMS = {
    "int": [
        "<digit>",
        "(<int> + <int>) % 23",
        "(<int> - <int>) % 19 - 9",
        "<int> * <int> % 17",
        "<int> // (abs(<int>) + 1)",
        "-<int>",
        "max(<int>, <int>)",
        "<int> if <bool> else <int>",
        "len(<tokens>)",
        "int(<tokens>.sum()) % 13",
        "int(<vector>[<int> % 3])",
        "int(<vector>.argmax())",
        "int(<float> * 100) % 23",
        "math.ceil(<float>) - round(<float>)",
        "<pair>[0]",
        "<function>(<int>)",
        "prelude.length(<list>)",
        "prelude.sum(Cons(<int>, <list>)) % 29",
        "prelude.hd(Cons(<int>, <list>))",
        "prelude.foldl(lambda s, e: <int s e>, <int>, <list>)",
        "prelude.foldr(lambda e, s: <int s e>, <int>, <list>)",
    ],
    "float": [
        "<digit> / 10",
        "<int> / 7",
        "(<float> + <float>) % 9.1",
        "(<float> * <float> - 0.3) % -7.3",
        "<float> / (abs(<float>) + 1)",
        "<float> // 0.7 % 5",
        "math.sqrt(abs(<float>))",
        "min(<float>, <float>)",
        "float(<vector>[0]) / 3",
        "<float> if <bool> else <float>",
    ],
    "bool": [
        "<int> > 2",
        "<float> < <float>",
        "<float> * 10 >= <int>",
        "<int> < <int>",
        "<int> % 2 == 0",
        "<int> <= <int> != <int>",
        "not <bool>",
        "<bool> and <bool>",
        "<bool> or <bool>",
        "bool(<vector>.sum() > <int>)",
        "bool((<tokens> == <int>).any())",
    ],
    "vector": [
        "ROWS[<int> % 3]",
        "ops.clip(<vector> + <vector>, -9, 9)",
        "ops.clip(<vector> * <int>, -9, 9)",
        "ops.clip(<vector> @ ROWS, -9, 9)",
        "ops.where(<vector> > 0, <vector>, -1)",
        "ops.clip(ops.floor(<vector> * <float>), -9, 9)",
        "<vector>[::-1]",
        "<vector> if <bool> else <vector>",
        "ROWS[1]",
        "<pair>[1]",
    ],
    "tokens": [
        "ops.arange(<digit> % 4)",
        "ops.concatenate([<tokens>, [<int>]])",
        "ops.concatenate([<tokens>[:3], <tokens>[-2:]])",
        "<tokens>[<int> % 3 :]",
        "(<tokens> + <int>) % 11",
        "ops.arange(<int> % 5)",
        "<tokens> if <bool> else <tokens>",
    ],
    "pair": ["<int>, ROWS[0]", "<int>, <vector>", "<pair> if <bool> else <pair>"],
    "tree": [
        "Leaf(<digit>)",
        "Leaf(<int>)",
        "Point(<vector>)",
        "Node(<tree>, Leaf(<int>))",
        "Node(Point(<vector>), <tree>)",
        "<tree> if <bool> else <tree>",
    ],
    "list": [
        "Cons(<int>, Nil())",
        "Cons(<int>, <list>)",
        "prelude.tl(Cons(<int>, <list>))",
        "prelude.rev(<list>)",
        "prelude.map(<function>, <list>)",
        "prelude.filter(lambda e: <bool e>, <list>)",
        "prelude.update(Cons(0, <list>), 0, <int>)",
        "<list> if <bool> else Nil()",
    ],
    "option": ["Some(<int>)", "Some(<int>) if <bool> else Nothing()"],
    "function": [
        "lambda e: (e + <digit>) % 7",
        "lambda e: <int e>",
        "prelude.compose(<function>, <function>)",
        "<function> if <bool> else <function>",
    ],
}

# Each arm is a pattern, in which {kind} binds a new variable. The last arms make it exhaustive.
MATCHES = {
    "tree": (
        ["Leaf(3)", "Leaf({int})", "Node(Leaf({int}), {tree})", "Node(Node(), Point({vector}))"],
        ["Point({vector})", "Leaf({int})", "Node({tree}, {tree})"],
    ),
    "list": (
        ["Cons({int}, Nil())", "Cons(0 | 1, _)", "Cons({int}, Cons({int}, {list}))"],
        ["Nil()", "Cons({int}, {list})"],
    ),
    "option": (["Some(2)", "Some({int})"], ["Some({int})", "_"]),
    "int": (["0", "1 | 2", "-1"], ["{int}"]),
}


@dataclasses.dataclass(frozen=True)
class Scope:
    result: tuple[str, ...]
    """The kinds that the function returns."""
    fixed: dict[str, str]
    """The kinds of the parameters. They never change, so closures may capture them."""
    variables: dict[str, str] = dataclasses.field(default_factory=dict)
    in_loop: bool = False

    def adding(self, variables, **changes):
        return dataclasses.replace(self, variables=self.variables | variables, **changes)


class Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.numbers = itertools.count()
        self.calls = {kind: [] for kind in FORMS}

    def name(self, kind):
        return f"{kind}{next(self.numbers)}"

    def expression(self, kind, scope, depth=2):
        known = [name for name, its in (scope.fixed | scope.variables).items() if its == kind]
        if known and (depth == 0 or self.rng.random() < 0.3):
            return self.rng.choice(known)
        forms = FORMS[kind] + self.calls[kind] * 3
        form = self.rng.choice(forms[1:]) if depth else forms[0]

        def fill(match):
            part, *params = match[1].split()
            if part == "digit":
                return str(self.rng.randrange(10))
            inner = scope
            if params:
                inner = Scope(scope.result, scope.fixed | dict.fromkeys(params, "int"))
            return self.expression(part, inner, max(depth - 1, 0))

        return "(" + re.sub(r"<([a-z][a-z ]*)>", fill, form) + ")"

    def block(self, scope, depth, count=None):
        """Statements, and the scope after them."""
        lines = []
        for _ in range(count or self.rng.randint(1, 3)):
            if depth and self.rng.random() < 0.55:
                compound = self.rng.choice([self.branch, self.loop, self.loop, self.match])
                lines += compound(scope, depth - 1)
            else:
                new, variables = self.assignment(scope)
                lines, scope = lines + new, scope.adding(variables)
        return lines, scope

    def suite(self, head, scope, depth, *, may_leave=True):
        lines, scope = self.block(scope, depth)
        if may_leave and self.rng.random() < 0.35:
            jumps = ["break", "continue"] * 2 if scope.in_loop else []
            lines.append(self.rng.choice([self.result(scope), *jumps]))
        return [head, *("    " + line for line in lines)]

    def result(self, scope):
        return "return " + ", ".join(self.expression(kind, scope, 1) for kind in scope.result)

    def assignment(self, scope):
        if scope.variables and self.rng.random() < 0.75:
            name, kind = self.rng.choice(list(scope.variables.items()))
        else:
            kind = self.rng.choice(list(FORMS))
            name = self.name(kind)
        if kind == "pair" and self.rng.random() < 0.5:
            parts = {self.name(part): part for part in ("int", "vector")}
            return [f"{', '.join(parts)} = {self.expression(kind, scope)}"], parts
        return [f"{name} = {self.expression(kind, scope)}"], {name: kind}

    def branch(self, scope, depth):
        heads = ["if {}:", *self.rng.choice([[], ["else:"], ["elif {}:"], ["elif {}:", "else:"]])]
        return [
            line
            for head in heads
            for line in self.suite(head.format(self.expression("bool", scope)), scope, depth)
        ]

    def loop(self, scope, depth):
        item, other = self.name("int"), self.name("int")
        number, items = self.expression("int", scope, 1), self.expression("list", scope, 1)
        tokens = self.expression("tokens", scope, 1)
        if self.rng.random() < 0.3:
            # The counter is not in the scope, so nothing else can assign to it.
            condition = self.expression("bool", scope, 1)
            head = f"while {item} < 3 and ({item} == 0 or {condition}):\n    {item} += 1"
            head, *body = self.suite(head, scope.adding({}, in_loop=True), depth, may_leave=False)
            return [f"{item} = 0", *head.splitlines(), *body]
        head, variables = self.rng.choice(
            [
                (f"{item} in range({number} % 4)", {item: "int"}),
                (f"{item} in range({number} % 5, 0, -2)", {item: "int"}),
                (f"{item} in range(2)", {item: "int"}),
                (f"{item} in ({number}, 4)", {item: "int"}),
                (f"{item} in prelude.filter(lambda e: e % 3 == 0, {items})", {item: "int"}),
                (f"{item}, _ in enumerate({tokens}[:3])", {item: "int"}),
                (f"{item}, {other} in zip({items}, ROWS)", {item: "int", other: "vector"}),
            ]
        )
        inner = scope.adding(variables, in_loop=True)
        return self.suite(f"for {head}:", inner, depth, may_leave=self.rng.random() < 0.2)

    def match(self, scope, depth):
        kind = self.rng.choice(list(MATCHES))
        special, general = MATCHES[kind]
        chosen = self.rng.sample(special, self.rng.randint(0, 2))
        lines = []
        for position, pattern in enumerate(chosen + general):
            pattern, bound = self.pattern(pattern, scope)
            inner = scope.adding(bound)
            # An arm without a guard could leave a later one unreachable.
            if position < len(chosen) and (bound or self.rng.random() < 0.5):
                pattern += f" if {self.expression('bool', inner, 1)}"
            lines += self.suite(f"case {pattern}:", inner, depth and depth - 1)
        return [f"match {self.expression(kind, scope, 1)}:", *("    " + line for line in lines)]

    def pattern(self, form, scope):
        """It may capture into variables that exist, which then change even if the guard fails."""
        bound = {}

        def bind(match):
            old = [x for x, kind in scope.variables.items() if kind == match[1] and x not in bound]
            name = self.rng.choice([*old, self.name(match[1])])
            bound[name] = match[1]
            return name

        return re.sub(r"\{(\w+)\}", bind, form), bound

    def function(self, name, params, result, body):
        def annotation(kind):
            return ANNOTATIONS[kind].format(self.name("size"))

        signature = ", ".join(f"{param}: {annotation(kind)}" for param, kind in params.items())
        returned = ", ".join(map(annotation, result))
        returned = returned if len(result) == 1 else f"tuple[{returned}]"
        text = textwrap.indent("\n".join(body), "    ")
        return f"@lissom.function\ndef {name}({signature}) -> {returned}:\n{text}\n"

    def body(self, scope, depth):
        """Variables of the result's kinds are changed by random statements, and returned."""
        outputs = {self.name(kind): kind for kind in scope.result}
        start = [f"{name} = {self.expression(kind, scope, 1)}" for name, kind in outputs.items()]
        lines, _ = self.block(scope.adding(outputs), depth, self.rng.randint(1, 2) + depth)
        return [*start, *lines, f"return {', '.join(outputs)}"]

    def helper(self):
        name, kind = self.name("helper"), self.rng.choice(list(FORMS))
        params = {self.name(its): its for its in self.rng.choices(list(FORMS), k=2)}
        body = self.body(Scope((kind,), params), 1)
        self.calls[kind].append(f"{name}({', '.join(f'<{its}>' for its in params.values())})")
        return self.function(name, params, (kind,), body)

    def recursion(self):
        name, kind = self.name("walk"), self.rng.choice(["int", "vector", "tokens", "list", "pair"])
        params = {"tree": "tree", "state": kind}
        scope = Scope((kind,), params)
        halves = dict.fromkeys(["first", "second"], kind)
        body = [
            "match tree:",
            "    case Leaf(value):",
            f"        {self.result(scope.adding({'value': 'int'}))}",
            "    case Point(place):",
            f"        {self.result(scope.adding({'place': 'vector'}))}",
            "    case Node(left, right):",
            f"        first = {name}(left, state)",
            f"        second = {name}(right, first)",
            f"        {self.result(scope.adding(halves))}",
        ]
        self.calls[kind].append(f"{name}(<tree>, <{kind}>)")
        return self.function(name, params, (kind,), body)

    def program(self):
        helpers = [self.recursion(), self.helper(), self.helper()]
        params = {"n": "int", "m": "int", "x": "vector", "given": "tokens", "k": "float"}
        result = ("int", "int", "vector", "tokens", "float")
        main = self.function("main", params, result, self.body(Scope(result, params), 2))
        return "\n".join([HEADER, *helpers, main])


@dataclasses.dataclass
class Nil:
    def __iter__(self):
        return iter(())


@dataclasses.dataclass
class Cons:
    head: int
    tail: object

    def __iter__(self):
        yield self.head
        yield from self.tail


def linked(items):
    return functools.reduce(lambda tail, head: Cons(head, tail), reversed(list(items)), Nil())


PYTHON_PRELUDE = types.SimpleNamespace(
    **{name: getattr(prelude, name) for name in ("List", "Option", "Some", "Nothing")},
    Cons=Cons,
    Nil=Nil,
    hd=lambda xs: xs.head,
    tl=lambda xs: xs.tail,
    length=lambda xs: len(list(xs)),
    sum=sum,
    rev=lambda xs: linked(list(xs)[::-1]),
    update=lambda xs, index, new: linked(new if i == index else x for i, x in enumerate(xs)),
    map=lambda f, xs: linked(map(f, xs)),
    filter=lambda f, xs: linked(filter(f, xs)),
    foldl=lambda f, start, xs: functools.reduce(f, xs, start),
    foldr=lambda f, start, xs: functools.reduce(lambda s, x: f(x, s), list(xs)[::-1], start),
    compose=lambda f, g: lambda x: f(g(x)),
)


def define(path, library):
    names = {"lissom": lissom, "np": np, "ops": ops, "Callable": Callable, "prelude": library}
    names["math"] = math
    names |= {name: getattr(library, name) for name in ("Cons", "Nil", "Some", "Nothing")}
    exec(compile(path.read_text(), path, "exec"), names)
    return names["main"]


def arrays_for(module, inputs):
    params = module["main"].body.params
    return [np.asarray(x, param.dtype) for x, param in zip(inputs, params, strict=True)]


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program_has_one_meaning(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(Generator(seed).program())
    module = import_functions([define(path, prelude)], {}, {})
    vm, python = lissom.VirtualMachine(executable(module)), define(path, PYTHON_PRELUDE)
    rng = np.random.default_rng(seed)
    for length in range(8):
        n, m = map(int, rng.integers(-9, 10, 2))
        inputs = [n, m, rng.integers(-3, 4, 3).astype(np.float32), rng.integers(0, 9, length)]
        inputs.append(rng.uniform(-3, 3))
        expected, note = python(*inputs), f"of {path} for {inputs}"
        assert_same([np.asarray(x) for x in vm.run(*inputs)], expected, 0, f"compiled {note}")
        results = interpret(module, arrays_for(module, inputs))
        assert_same([np.asarray(x) for x in results], expected, 0, f"interpreted {note}")


SHARING_PROGRAM = """
@lissom.data
class Box:
    first: lissom.f32[4]
    second: lissom.f32[4]

TABLE = np.arange(8, dtype=np.float32).reshape(2, 4)

@lissom.function
def bump(v, times):
    for _ in range(times):
        v += 1
    return v

@lissom.function
def main(x: lissom.f32[4], n: int):
    a, b, c, i, j = x * 2, x + 1, x - 3, n + 1, 2
    p, xs, ys, f, g = (x * 3, x * 4), [x * 5], [x * 6], lambda: x * 7, lambda: x * 8
{}
    return {}
"""

# <a> is a variable that holds an array, <xs> one with a list, and so on. <array> is an expression.
SHARING_FORMS = {
    "a": ["a", "b", "c"],
    "i": ["i", "j"],
    "xs": ["xs", "ys"],
    "f": ["f", "g"],
    "array": [
        *["<a>", "<a> + <i>", "<a> - <a>", "<a>.copy()"] * 2,
        *["<a>[::-1]", "<a>.reshape(2, 2).ravel()", "<a>[[0, 2, 1, 3]]", "p[0]", "p[1]", "<f>()"],
        *["<xs>[-1]", "Box(<a>, <array>).second", "bump(<array>, n)", "TABLE[1]"],
        *["(<array> if n > 1 else <array>)", "(<array>) + bump(<a>, 1)"],
    ],
    "statement": [
        *["<a> = <array>", "<a> += <array>", "<a> *= 2", "<a>, <a> = <array>, <array>"] * 2,
        *["<i> += 1", "p = <array>, <array>", "<a>, <a> = p", "<xs> = <xs>", "<xs> += [<array>]"],
        *["<xs> = <xs> + [<array>]", "<xs> = [v for v in <xs>]", "<f> = lambda: <a>"],
        *["<f> = lambda: x * <i>", "<f> = [lambda: x * v for v in range(2)][0]"],
    ],
    "head": [
        *["if n > 1:", "if <i> % 2:", "for <i> in range(n):", "for _ in range(2):"],
        *["for <a> in (<array>, <array>):", "for <a> in ops.stack([<a>, <a>]):"],
        "for <a> in [v for v in <xs>]:",
    ],
}
SHARING_RESULTS = ["a", "b", "c", "i", "p[0]", "p[1]", "sum(xs)", "sum(ys)", "f()", "g()"]


def sharing_program(seed):
    """Its arrays, lists and closures share memory and variables at random."""
    rng = random.Random(seed)

    def fill(kind):
        return re.sub(r"<(\w+)>", lambda match: fill(match[1]), rng.choice(SHARING_FORMS[kind]))

    def block(depth, count):
        for _ in range(count):
            if depth and rng.random() < 0.3:
                yield fill("head")
                yield from ("    " + line for line in block(depth - 1, rng.randint(1, 2)))
            else:
                yield fill("statement")

    body = textwrap.indent("\n".join(block(2, rng.randint(2, 5))), "    ")
    return SHARING_PROGRAM.format(body, ", ".join(rng.sample(SHARING_RESULTS, 4)))


def test_a_program_that_shares_memory_means_what_it_does_in_python_or_is_refused(tmp_path):
    compiled = 0
    for seed in range(3 * PROGRAMS):
        path = tmp_path / f"program{seed}.py"
        path.write_text(sharing_program(seed))
        main = define(path, prelude)
        try:
            module = import_functions([main], {}, {})
        except lissom.CompileError as error:
            refusals = "changes the value of|which captured it|would see the last value"
            assert re.search(refusals, str(error)), error  # noqa: PT017
            continue
        compiled += 1
        for n in (0, 1, 3):
            x = np.float32([1, 2, 3, 5])
            results = [np.asarray(y) for y in interpret(module, [x.copy(), np.array(n)])]
            assert_same(results, main(x, n), 0, f"of {path} for {n}")
            assert x.tolist() == [1, 2, 3, 5]
    assert compiled >= PROGRAMS
