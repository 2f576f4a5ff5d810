"""Operators on sequences and optionals."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, F32, DType
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.onnx.value_types import ValueType
from lissom.frontend.tensors import ShapeError, Tensor, items, sequences
from lissom.frontend.tensors.items import Boxed, Item, Maybe, StaticList, TensorSequence
from lissom.frontend.tensors.sizes import size_scalar


@converts("SequenceEmpty")
def _empty(node: Node) -> Item:
    return StaticList(node.dtype("dtype", F32), ())


@converts("SequenceConstruct")
def _construct(node: Node) -> Item:
    return StaticList(node.input().dtype, tuple(node.inputs))


@converts("SequenceLength")
def _length(node: Node) -> Tensor:
    return size_scalar(node.tracer, node.sequence().length)


@converts("SequenceAt")
def _at(node: Node) -> Item:
    return sequences.at(node.tracer, node.sequence(), node.size(1))


@converts("SequenceInsert")
def _insert(node: Node) -> Item:
    position = None if node.optional(2) is None else node.size(2)
    return sequences.insert(node.tracer, node.sequence(), node.input(1), position)


@converts("SequenceErase")
def _erase(node: Node) -> Item:
    position = -1 if node.optional(1) is None else node.size(1)
    return sequences.erase(node.tracer, node.sequence(), position)


@converts("SplitToSequence")
def _split(node: Node) -> Item:
    x, axis, sizes = node.input(), node.integer("axis"), node.optional(1)
    if sizes is None:
        return sequences.split_by_size(x, axis, 1, keep_axis=node.flag("keepdims"))
    if sizes.rank > 1:
        raise ShapeError(f"'split' must be a scalar or a vector, not {sizes.type}")
    if sizes.rank == 1:
        return sequences.split_by_sizes(x, axis, sizes)
    return sequences.split_by_size(x, axis, node.size(1))


@converts("ConcatFromSequence")
def _concat(node: Node) -> Item:
    axis, is_new = node.integer("axis"), node.flag("new_axis")
    return sequences.join(node.tracer, node.sequence(), axis, new_axis=is_new)


@converts("SequenceMap")
def _map(node: Node) -> list[Item]:
    tracer, given = node.tracer, node.items
    mapped = [x for x in given if isinstance(x, TensorSequence)]

    def body(elements: Sequence[Tensor | Boxed]) -> list[Item]:
        remaining = iter(elements)
        inputs = [next(remaining) if isinstance(x, TensorSequence) else x for x in given]
        results = node.run_subgraph("body", inputs)
        if not all(isinstance(x, Tensor | Boxed) for x in results):
            raise CompileError("the body must give tensors")
        return results

    def result_dtypes() -> list[DType]:
        declared = [ValueType.of(info.type) for info in node.attributes["body"].g.output]
        if all(type_.tensor.elem_type for type_ in declared):
            return [type_.dtype for type_ in declared]
        with tracer.dry_run():
            return [items.element_of(x).dtype for x in body([*map(first, mapped)])]

    def first(sequence: TensorSequence) -> Tensor | Boxed:
        return sequences.at(tracer, sequence, 0)

    return sequences.map_sequences(tracer, mapped, body, result_dtypes())


@converts("Optional")
def _optional(node: Node) -> Item:
    if node.items:
        return node.items[0]
    if not node.has("type"):
        raise CompileError("it needs an input, or the attribute 'type'")
    type_ = ValueType.of(node.attributes["type"].tp)
    return items.absent(node.tracer, type_.dtype, sequence=type_.is_sequence)


@converts("OptionalHasElement")
def _has_element(node: Node) -> Tensor:
    present = sym.total([x.present if isinstance(x, Maybe) else 1 for x in node.items])
    return size_scalar(node.tracer, present).astype(BOOL)


@converts("OptionalGetElement")
def _get_element(node: Node) -> Item:
    return items.content(node.tracer, node.items[0])
