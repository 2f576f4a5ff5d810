"""Values, nodes, blocks, functions and modules. `verify` lists the invariants."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from lissom.compiler.graph.op import Op
from lissom.compiler.graph.types import TensorType, Type
from lissom.compiler.loop.scalar import DType
from lissom.compiler.sym import Shape
from lissom.forks import cached_property
from lissom.runtime.program import Layout


class Value:
    """Defined once: by `node`, or as a parameter of a block."""

    __slots__ = ("inputs", "labels", "name", "node", "op", "type")

    def __init__(self, type_: Type, node: Node | None = None, name: str = "") -> None:
        self.type: Final = type_
        self.node: Final = node
        self.name: Final = name
        self.op: Final[Op | None] = node.op if node else None
        self.inputs: Final[tuple[Value, ...]] = node.inputs if node else ()
        """What this value is computed from."""
        self.labels: Final[dict[str, tuple[Op, ...]]] = {}
        """For debuggers: the model's names for this value, each with the views to apply first."""

    def label(self, name: str, views: tuple[Op, ...] = ()) -> None:
        """Names this value. Passes move and merge views, so a view's source gets the label."""
        value = self
        while len(value.inputs) == 1 and value.op and value.op.undo(value.inputs[0].type):
            views, value = (value.op, *views), value.inputs[0]
        if value.node is not None:
            value.labels[name] = views

    def take_labels(self, other: Value) -> None:
        for name, views in other.labels.items():
            self.label(name, views)

    @property
    def tensor(self) -> TensorType:
        """The type of a value that is known to be a tensor."""
        assert isinstance(self.type, TensorType), self.type
        return self.type

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def rank(self) -> int:
        return self.tensor.rank

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else self.name}: {self.type}>"


class Node:
    """One application of an operator. `origins` names the model's own nodes that it came from."""

    __slots__ = ("blocks", "inputs", "op", "origins", "outputs")

    def __init__(
        self,
        op: Op,
        inputs: Sequence[Value],
        blocks: Sequence[Block] = (),
        origins: Sequence[str] = (),
    ) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.blocks = tuple(blocks)
        self.origins = tuple(origins)
        types = op.result_types(*[value.type for value in inputs])
        self.outputs = tuple([Value(result, self) for result in types])

    @property
    def output(self) -> Value:
        [only] = self.outputs
        return only

    def reads(self) -> list[Value]:
        """The inputs, and the outer values that the blocks use."""
        values = list(self.inputs)
        for block in self.blocks:
            values += block.captures
        return values


@dataclass(frozen=True, eq=False)
class Block:
    """Nodes that run in order. They may use the values and symbols of enclosing blocks."""

    params: tuple[Value, ...]
    nodes: tuple[Node, ...]
    results: tuple[Value, ...]

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        own = {*self.params, *(value for node in self.nodes for value in node.outputs)}
        used = [*(value for node in self.nodes for value in node.reads()), *self.results]
        return tuple(value for value in dict.fromkeys(used) if value not in own)

    @property
    def tail(self) -> Node | None:
        """The last node, if its results are the block's."""
        return self.nodes[-1] if self.nodes and self.nodes[-1].outputs == self.results else None

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested blocks included."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()

    def walk_blocks(self) -> list[Block]:
        """This block and all that are nested in it."""
        return [self, *(block for node in self.walk() for block in node.blocks)]


@dataclass(frozen=True, eq=False)
class Function:
    """A symbol that is a parameter's whole dimension is bound by the argument's size."""

    name: str
    body: Block
    result_names: tuple[str, ...] = ()
    public: bool = True
    layouts: tuple[int | None, ...] = ()
    """For each parameter and then each result that is no plain tensor, its layout in the module."""


@dataclass(frozen=True, eq=False)
class Module:
    functions: tuple[Function, ...]
    layouts: tuple[Layout, ...] = ()
    """How callers see the strings, tuples and data types that public functions take and give."""
    classes: tuple[type, ...] = ()
    """The user's own classes for those data types, if the program came from Python."""
    fixed_names: tuple[str, ...] = ()
    """The model's names for its weights, and for the inputs that have become constants."""
    glue: str = ""
    """JSON that tells Python how to handle strings and maps, and lists the extern functions."""

    def walk(self) -> Iterator[Node]:
        """Every node of every function."""
        return (node for function in self.functions for node in function.body.walk())

    def __getitem__(self, name: str) -> Function:
        return {function.name: function for function in self.functions}[name]
