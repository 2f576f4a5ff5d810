"""Layouts, and classes to match, for the tests of values other than tensors."""

from dataclasses import make_dataclass

import lissom
from lissom.runtime.assembler import assemble
from lissom.runtime.program import (
    BytecodeFunction,
    DataLayout,
    Parameter,
    StringLayout,
    TensorLayout,
    TupleLayout,
    UnionLayout,
    Variant,
)
from runtime.programs import F32, I64, R, op, program

Leaf = make_dataclass("Leaf", ["value"], frozen=True)
Node = make_dataclass("Node", ["left", "right"], frozen=True)
Cons = make_dataclass("Cons", ["head", "tail"], frozen=True)
Nil = make_dataclass("Nil", [], frozen=True)
Some = make_dataclass("Some", ["value"], frozen=True)

_NAMES = "four integer vector string none tree list lists filled option pair tuple union"
layout = _NAMES.split().index


def _variant(tag, name, **fields):
    return Variant(tag, name, tuple((field, layout(kind)) for field, kind in fields.items()))


LAYOUTS = (
    TensorLayout(F32, (4,)),
    TensorLayout(I64, ()),
    TensorLayout(F32, ("n",)),
    StringLayout(),
    TupleLayout(()),
    DataLayout((_variant(0, "Leaf", value="four"), _variant(1, "Node", left="tree", right="tree"))),
    DataLayout((_variant(0, "Nil"), _variant(1, "Cons", head="integer", tail="list")), True),
    DataLayout((_variant(1, "Cons", head="list", tail="lists"), _variant(0, "Nil")), True),
    DataLayout((_variant(1, "Cons", head="integer", tail="list"),), True),
    DataLayout((_variant(2, "Some", value="integer"), _variant(3, "Nothing"))),
    TupleLayout((layout("vector"), layout("none"))),
    TupleLayout((layout("string"), layout("vector"), layout("pair"))),
    UnionLayout(((0, (layout("integer"),)), (1, (layout("vector"),)), (7, ()))),
)


def executable(*functions, constants=()):
    return assemble(program(*functions, constants=constants, layouts=LAYOUTS, classes=(Leaf, Node)))


def echo_function(name, index):
    params, results = (Parameter("x", layout=index),), (Parameter("out", layout=index),)
    return BytecodeFunction(name, params, results, (op("return", [R[0]], []),))


def echo(name, **options):
    """A VM that gives its input back."""
    return lissom.VirtualMachine(executable(echo_function("main", layout(name))), **options)
