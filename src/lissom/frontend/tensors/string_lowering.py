"""Finishes a traced module: its strings become int32, which passes know, and it gets its glue."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar

import numpy as np

from lissom.compiler.graph.control import CallExtern
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import PureOp
from lissom.compiler.graph.rewrite import map_bodies, replace
from lissom.compiler.graph.structure import Constant, Data
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.scalar import I32, STRING, Fn
from lissom.compiler.ops import Cast, Elementwise
from lissom.compiler.sym import Expr
from lissom.frontend.tensors.glue import Entry, GlueBuilder, number_of

T = TypeVar("T")


def lower_strings(module: Module, glue: GlueBuilder) -> Module:
    blocks = [block for function in module.functions for block in function.body.walk_blocks()]
    values = [x for block in blocks for x in block.params]
    values += [x for block in blocks for node in block.nodes for x in node.outputs]
    module = dataclasses.replace(module, layouts=_erased(module.layouts))
    if not any(map(_is_string, values)):
        return dataclasses.replace(module, glue=glue.text([]))
    needed = _needing_own_ids(module, blocks)
    functions: list[Entry] = []
    new: dict[Value, Value] = {}

    def copy(block: Block) -> Block:
        new.update((x, Value(_erased(x.type), name=x.name)) for x in block.params)
        nodes = []
        for node in block.nodes:
            if isinstance(op := _erased(node.op), CallExtern):
                name, arguments = glue.functions[op.function]
                if name == "tokenize" and node.output not in needed:
                    arguments = {**arguments, "known_only": True}
                op = dataclasses.replace(op, function=number_of((name, arguments), functions))
            inputs = [new[x] for x in node.inputs]
            nodes.append(Node(op, inputs, [*map(copy, node.blocks)], node.origins))
            replace(new, node, nodes[-1].outputs)
        params, results = (tuple(new[x] for x in xs) for xs in (block.params, block.results))
        return Block(params, tuple(nodes), results)

    module = map_bodies(module, copy)
    return dataclasses.replace(module, glue=glue.text(functions))


def _is_string(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.dtype == STRING


def _needing_own_ids(module: Module, blocks: list[Block]) -> set[Value]:
    """The values whose strings may be read, or be compared with any but the model's own."""
    needed = {x for block in blocks for x in block.results}
    for node in reversed([*module.walk()]):
        op = node.op
        is_lookup = isinstance(op, Cast) or (
            op == Elementwise(Fn.EQUAL) and any(isinstance(x.op, Constant) for x in node.inputs)
        )
        only_moves = isinstance(op, PureOp) and _is_string(node.output)
        if node.output in needed if only_moves else not is_lookup:
            needed.update(node.inputs)
    return needed


def _erased(item: T) -> T:
    """An operator, a type, a layout or a tuple of them."""
    result: Any = item
    if isinstance(item, np.dtype):
        result = I32 if item == STRING else item
    elif isinstance(item, Data):
        result = Data.of(item.read().astype(I32)) if item.type.dtype == STRING else item
    elif type(item) is tuple:
        result = tuple(map(_erased, result))
    elif dataclasses.is_dataclass(item) and not isinstance(item, Expr):
        fields = {x.name: _erased(getattr(item, x.name)) for x in dataclasses.fields(item)}
        result = dataclasses.replace(result, **fields)
    return result  # type: ignore[no-any-return]
