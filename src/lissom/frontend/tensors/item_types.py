"""The common type of items that meet after a branch or in a loop, and their graph values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import MakeInt
from lissom.compiler.sym import Symbol
from lissom.errors import CompileError
from lissom.frontend.tensors import items
from lissom.frontend.tensors.items import Boxed, Item, Maybe, RuntimeList, StaticList, TensorInfo
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tracer import Tracer


@dataclass(frozen=True)
class ItemType:
    """How an item is represented while it enters or leaves a block. `|` joins two of these."""

    element: TensorInfo
    is_sequence: bool
    is_optional: bool
    members: tuple[ItemType, ...] | None
    """The type of each tensor, for a sequence that has the same length on every path."""

    @classmethod
    def of(cls, item: Item, local: Collection[Symbol] = ()) -> ItemType:
        """Sizes that use `local` symbols are forgotten, as those go out of scope at the join."""
        members = (
            tuple(cls.of(x, local) for x in item.tensors) if isinstance(item, StaticList) else None
        )
        element = items.element_of(item).without(local)
        return cls(element, items.is_sequence(item), isinstance(item, Maybe), members)

    def __or__(self, other: ItemType) -> ItemType:
        if self.is_sequence != other.is_sequence:
            raise CompileError("a value cannot be both a tensor and a sequence")
        a, b, members = self.members, other.members, None
        if a is not None and b is not None and len(a) == len(b):
            members = tuple(map(ItemType.__or__, a, b))
        is_optional = self.is_optional or other.is_optional
        return ItemType(self.element | other.element, self.is_sequence, is_optional, members)

    def flatten(self, tracer: Tracer, item: Item) -> list[Value]:
        values = []
        if self.is_optional:
            present, item = (item.present, item.content) if isinstance(item, Maybe) else (1, item)
            values.append(tracer.builder.emit(MakeInt(present)))
        assert not isinstance(item, Maybe)
        if isinstance(item, Tensor) and not self._is_boxed:
            return [item.value]
        if isinstance(item, Tensor | Boxed):
            return [*values, items.box(item)]
        if self.members is not None:
            assert isinstance(item, StaticList)
            return flatten(tracer, self.members, item.tensors)
        sequence = items.stored(tracer, item)
        return [*values, tracer.builder.emit(MakeInt(sequence.length)), sequence.tree]

    def rebuild(self, tracer: Tracer, values: Iterator[Value]) -> Item:
        if self.members is not None:
            tensors = [member._tensor(tracer, next(values)) for member in self.members]
            return StaticList(self.element.dtype, tuple(tensors))
        if not self.is_optional:
            return self._stored(values) if self.is_sequence else self._tensor(tracer, next(values))
        present = sym.at_least(next(values).type.dims[0], 1)
        content = self._stored(values) if self.is_sequence else Boxed(next(values), self.element)
        return Maybe(present, content)

    @property
    def _is_boxed(self) -> bool:
        return self.is_optional or len(self.element.shapes) != 1

    def _tensor(self, tracer: Tracer, value: Value) -> Tensor | Boxed:
        return Boxed(value, self.element) if self._is_boxed else Tensor(tracer, value)

    def _stored(self, values: Iterator[Value]) -> RuntimeList:
        return RuntimeList(next(values).type.dims[0], self.element, next(values))


def flatten(tracer: Tracer, types: Sequence[ItemType], given: Sequence[Item]) -> list[Value]:
    return [
        value for type_, x in zip(types, given, strict=True) for value in type_.flatten(tracer, x)
    ]


def rebuild(tracer: Tracer, types: Sequence[ItemType], values: Sequence[Value]) -> list[Item]:
    remaining = iter(values)
    return [type_.rebuild(tracer, remaining) for type_ in types]
