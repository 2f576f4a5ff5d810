"""Where the LLVM writer puts an instruction that is written within two nested loops."""

from contextlib import ExitStack

import pytest

from lissom.compiler.backends.llvm.writer import Register, Writer, constant
from lissom.compiler.loop.scalar import BOOL, I32, I64

SIZE, FLAG = Register("%size", I64), Register("%flag", BOOL)


def load(writer, _row):
    return writer.load("load i64, ptr %x", "x")


def depth_of(write, *, inner_stop=None, outer_stores=(), inner_stores=(), after=None):
    """How many of the loops still enclose the value that `write` names."""
    writer, names = Writer({}), []

    def inner(row):
        with ExitStack() as stack:
            if after == "check":
                writer.return_if(FLAG, constant(1, I32))
            elif after == "branch":
                stack.enter_context(writer.skippable())(FLAG)
            names.append(write(writer, row))

    def outer(row):
        writer.loop(constant(0), inner_stop or constant(8), inner_stores, lambda _: inner(row))

    writer.loop(constant(0), SIZE, {*outer_stores, *inner_stores}, outer)
    before, _ = writer.text("").split(f"{names[0]} = ")
    return before.count("\nloop")


@pytest.mark.parametrize(
    ("situation", "depth"),
    [
        ({}, 0),
        ({"inner_stores": ["y"]}, 0),
        ({"outer_stores": ["x"]}, 1),
        ({"inner_stop": SIZE}, 1),
        ({"inner_stores": ["x"]}, 2),
        ({"after": "check"}, 2),
        ({"after": "branch"}, 2),
    ],
)
def test_a_load_passes_no_store_to_its_buffer_and_no_condition(situation, depth):
    assert depth_of(load, **situation) == depth


@pytest.mark.parametrize(
    ("write", "depth"),
    [
        (lambda w, row: w.binary("add", w.binary("mul", SIZE, SIZE), SIZE), 0),
        (lambda w, row: w.binary("add", w.binary("mul", row, SIZE), SIZE), 1),
        (lambda w, row: w.binary("sdiv", SIZE, constant(3)), 0),
        (lambda w, row: w.binary("sdiv", SIZE, constant(-1)), 2),
        (lambda w, row: w.binary("udiv", constant(3), SIZE), 2),
    ],
)
def test_arithmetic_leaves_a_branch_unless_it_may_trap(write, depth):
    assert depth_of(lambda w, row: write(w, row).name, after="branch") == depth
