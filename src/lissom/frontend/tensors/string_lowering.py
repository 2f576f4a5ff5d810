"""Finishes a traced module: its strings become int32, which passes know, and it gets its glue."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.control import CallExtern
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import PureOp
from lissom.compiler.graph.rewrite import map_bodies, replace
from lissom.compiler.graph.structure import Constant, Data
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.scalar import I32, STRING, Fn
from lissom.compiler.ops import Cast, Elementwise
from lissom.compiler.ops.words import word_table
from lissom.compiler.sym import Expr
from lissom.frontend.tensors.glue import number_of
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tokens import known_tokens
from lissom.frontend.tensors.tracer import Tracer
from lissom.runtime.text.strings import token_bytes

T = TypeVar("T")


def lower_strings(module: Module, tracer: Tracer) -> Module:
    """`tracer` is the one that made the module."""
    glue = tracer.glue
    blocks = [block for function in module.functions for block in function.body.walk_blocks()]
    values = [x for block in blocks for x in block.params]
    values += [x for block in blocks for node in block.nodes for x in node.outputs]
    module = dataclasses.replace(module, layouts=_erased(module.layouts))
    if not any(map(_is_string, values)):
        return dataclasses.replace(module, glue=glue.text([]))
    needed = _needing_own_ids(module, blocks)
    # Only the functions that are still called go into the file.
    entries, glue.functions = glue.functions, []
    table = functools.cache(lambda: word_table([*map(token_bytes, glue.ids)]))
    new: dict[Value, Value] = {}

    def lowered(node: Node) -> Sequence[Value]:
        op, inputs = _erased(node.op), [new[x] for x in node.inputs]
        if isinstance(op, CallExtern):
            name, arguments = entry = entries[op.function]
            if name == "tokenize" and node.output not in needed:
                texts = Tensor(tracer, inputs[0])
                return [known_tokens(texts, node.output.shape, table(), arguments).value]
            op = dataclasses.replace(op, function=number_of(entry, glue.functions))
        return tracer.builder.emit_node(op, inputs, [*map(copy, node.blocks)])

    def copy(block: Block) -> Block:
        new.update((x, Value(_erased(x.type), name=x.name)) for x in block.params)
        with tracer.inside(builder := Builder()):
            for node in block.nodes:
                builder.origins = node.origins
                replace(new, node, lowered(node))
        return builder.finish([new[x] for x in block.params], [new[x] for x in block.results])

    module = map_bodies(module, copy)
    return dataclasses.replace(module, glue=glue.text(glue.functions))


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
