import dataclasses

import pytest

from lissom.compiler.graph.control import Call, Fused
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.verify import InvalidGraphError, verify
from lissom.compiler.ops import Iota, Reshape
from lissom.compiler.sym import Symbol
from support.graphs import function, tensor_type

MAIN = function(lambda x: -(x + x), tensor_type("n"))
[X] = MAIN.body.params


def with_nodes(*nodes, params=(X,)):
    return Module((dataclasses.replace(MAIN, body=Block(params, nodes, params)),))


@pytest.mark.parametrize(
    ("invariant", "module"),
    [
        (1, with_nodes(*reversed(MAIN.body.nodes))),
        (2, with_nodes(Node(Iota(Symbol("unbound")), []))),
        (3, with_nodes(params=(Value(tensor_type(Symbol("n") + 1)),))),
        (5, with_nodes(Node(Call((X.type,), function="missing"), [X]))),
        (5, with_nodes(Node(Call((tensor_type(3),), function="main"), [X]))),
        (6, with_nodes(Node(Fused((X.type,)), [], [Block((), (), (X,))]))),
    ],
)
def test_a_broken_invariant_is_named(invariant, module):
    with pytest.raises(InvalidGraphError, match=f"invariant {invariant}"):
        verify(module)


def test_the_offending_line_is_marked():
    module = with_nodes(Node(Reshape((Symbol("unbound"),)), [X]))
    with pytest.raises(InvalidGraphError, match=r"reshape\(x0, shape=\[unbound\]\)  # <-- here"):
        verify(module)
