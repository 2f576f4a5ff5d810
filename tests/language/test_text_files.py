import numpy as np
import pytest

import lissom
from lissom.compiler.pipeline import GRAPH_STAGES
from support.onnx_models import compilation
from support.programs import plain

PROGRAM = '''\
"""Größe: a program with a little of everything."""
from typing import Generic, TypeVar

from lissom import f32, ops
from lissom.prelude import Option, Some, foldl

T = TypeVar("T")
WIDTH = 2
SCALE = ops.arange(WIDTH) + 1.0
Vector = f32[WIDTH]

@lissom.data
class Pair(Generic[T]):
    first: T
    second: T

Pairs = list[Pair[T]]

def spread(pairs: Pairs[Vector], name: str, up: bool):
    f = (lambda a, b: a + b) if up else (lambda a, b: a - b)
    total = foldl(lambda sum, p: f(sum, _gap(p) * SCALE), ops.zeros(WIDTH), pairs)
    return Pair(total, total[::-1]), name

def count(pairs: Pairs[Vector]) -> Option[int]:
    return Some(len(pairs))

def _gap(pair):
    return pair.second - pair.first
'''


@lissom.data
class Pair:
    first: lissom.f32[2]
    second: lissom.f32[2]


def check(exe):
    vm, pairs = lissom.VirtualMachine(exe), [Pair(np.float32([1, 1]), np.float32([2, 4]))] * 2
    assert exe.globals == ["main", "spread", "count"]
    assert plain(vm.run(pairs, "a", False)) == (("Pair", [-2, -12], [-12, -2]), "a")
    assert plain(vm.invoke("count", pairs)) == ("Some", 2)


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("    ", "\t").rstrip().encode("utf-16"),
    ],
)
def test_a_program_however_it_was_saved(tmp_path, encode):
    (tmp_path / "program.lir").write_bytes(encode(PROGRAM))
    check(lissom.compile(tmp_path / "program.lir"))


@pytest.mark.parametrize("stage", GRAPH_STAGES)
def test_a_program_prints_and_parses_back(tmp_path, stage):
    (tmp_path / "program.lir").write_text(PROGRAM)
    (tmp_path / "printed.lir").write_text(compilation(tmp_path / "program.lir").ir(stage))
    exe = lissom.compile(tmp_path / "printed.lir")
    check(exe)
    assert exe.bytecode == lissom.compile(tmp_path / "program.lir").bytecode


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("import os", "'os' cannot be imported"),
        ("open(PATH, 'w')", "only imports, constants, types and functions"),
        ("X = open(PATH, 'w')\ndef main(): return X", "'open' is not defined"),
        ("def main(x: open(PATH, 'w')): pass", "cannot be used in an annotation"),
        ("def main(): return f(1)\ndef f(x, y=open(PATH, 'w')): pass", "'open' is not defined"),
        ("def main(): return lissom.ops.tanh.__class__", "no attribute '__class__'"),
        ("@open(PATH, 'w')\ndef main(): pass", "only decorator"),
        ("X = X\ndef main(): return X", "defined by itself"),
        ("def main(:", r"program\.lir:1: "),
        ("", "no public function"),
    ],
)
def test_nothing_in_a_file_is_executed(tmp_path, text, problem):
    (tmp_path / "program.lir").write_text(text.replace("PATH", repr(str(tmp_path / "made"))))
    with pytest.raises(lissom.CompileError, match=problem):
        lissom.compile(tmp_path / "program.lir")
    assert not (tmp_path / "made").exists()
