"""Tensors of strings. They have a dtype of their own while a model is traced, and then int32."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from lissom.compiler.graph.control import CallExtern
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.rewrite import map_bodies, replace
from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.scalar import I32, STRING, DType
from lissom.compiler.sym import Expr, Symbol
from lissom.frontend.tensors.tensor import Tensor, constant
from lissom.frontend.tensors.tracer import Tracer

T = TypeVar("T")


def string_constant(tracer: Tracer, strings: Iterable[str]) -> Tensor:
    """A vector."""
    return constant(tracer, tracer.glue.intern(strings))


def call_extern(
    name: str,
    inputs: Sequence[Tensor],
    results: Sequence[tuple[DType, Sequence[Expr | int | None]]],
    **arguments: object,
) -> list[Tensor]:
    """Calls a function of `lissom.runtime.text.functions`. A size of None is found by running."""
    tracer = inputs[0].tracer
    fresh: list[Symbol] = []

    def found() -> Symbol:
        fresh.append(Symbol(tracer.fresh_name()))
        return fresh[-1]

    types = tuple(
        TensorType(dtype, tuple(found() if size is None else size for size in shape))
        for dtype, shape in results
    )
    op = CallExtern(types, tuple(fresh), function=tracer.glue.function(name, **arguments))
    return [Tensor(tracer, x) for x in tracer.builder.emit_node(op, [x.value for x in inputs])]


def strings_as_integers(module: Module) -> Module:
    """`module` with int32 in the place of `STRING`, which no pass knows."""
    values = (
        value
        for function in module.functions
        for block in function.body.walk_blocks()
        for value in (*block.params, *(x for node in block.nodes for x in node.outputs))
    )
    module = dataclasses.replace(module, layouts=_erased(module.layouts))
    if not any(isinstance(x.type, TensorType) and x.dtype == STRING for x in values):
        return module
    new: dict[Value, Value] = {}

    def copy(block: Block) -> Block:
        new.update((x, Value(_erased(x.type), name=x.name)) for x in block.params)
        nodes = []
        for node in block.nodes:
            inputs, blocks = [new[x] for x in node.inputs], [*map(copy, node.blocks)]
            nodes.append(Node(_erased(node.op), inputs, blocks, node.origins))
            replace(new, node, nodes[-1].outputs)
        params, results = (tuple(new[x] for x in xs) for xs in (block.params, block.results))
        return Block(params, tuple(nodes), results)

    return map_bodies(module, copy)


def _erased(item: T) -> T:
    """An operator, a type, a layout or a tuple of them."""
    result: Any = item
    if isinstance(item, np.dtype):
        result = I32 if item == STRING else item
    elif isinstance(item, Data):
        result = Data.of(item.read().astype(I32)) if item.type.dtype == STRING else item
    elif type(item) is tuple:
        result = tuple(map(_erased, item))
    elif dataclasses.is_dataclass(item) and not isinstance(item, Expr):
        fields = {x.name: _erased(getattr(item, x.name)) for x in dataclasses.fields(item)}
        result = dataclasses.replace(result, **fields)
    return result  # type: ignore[no-any-return]
