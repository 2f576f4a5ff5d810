"""How items cross the boundary of a public function: sequences as lists, and optionals as None."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.graph.control import Construct, ReadTag, Unpack
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.types import OBJECT, TensorType
from lissom.compiler.loop.scalar import I64, STRING, DType
from lissom.compiler.sym import Dim, Symbol
from lissom.frontend.tensors import items, trees
from lissom.frontend.tensors.glue import Entry
from lissom.frontend.tensors.items import (
    Boxed,
    Item,
    LazyList,
    Maybe,
    RuntimeList,
    StaticList,
    TensorInfo,
)
from lissom.frontend.tensors.maps import Maps, ZippedRows
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tracer import Tracer
from lissom.runtime.program import (
    DataLayout,
    Layout,
    TensorLayout,
    TupleLayout,
    UnionLayout,
    Variant,
)

_ABSENT = 65
"""The tag of an empty optional. Smaller tags are ranks."""


class FunctionInterface:
    """Gathers a function's parameters and results, in that order, with their layouts."""

    def __init__(self, tracer: Tracer) -> None:
        self.params: list[Value] = []
        self.results: list[Value] = []
        self.layouts: list[Layout] = []
        self._indices: list[int | None] = []
        self._tracer = tracer

    @property
    def indices(self) -> tuple[int | None, ...]:
        return tuple(self._indices) if self.layouts else ()

    def add_tensor_parameter(self, value: Value) -> Tensor:
        self.params.append(value)
        self._indices.append(None)
        if value.dtype == STRING:
            self._tracer.glue.inputs[value.name] = _strings(sequence=False, optional=False)
        return Tensor(self._tracer, value)

    def add_map_parameter(self, name: str, keys: DType, values: DType, *, sequence: bool) -> Maps:
        tracer, value = self._tracer, Value(OBJECT, name=name)
        entries, count = Symbol(tracer.fresh_name()), Symbol(tracer.fresh_name())
        types = (TensorType(keys, (entries,)), TensorType(values, (entries,)))
        op = Unpack(types, (entries,))
        if sequence:
            op = Unpack((*types, TensorType(I64, (count,))), (entries, count))
        key_part, value_part, *sizes = (
            Tensor(tracer, x) for x in tracer.builder.emit_node(op, [value])
        )
        maps = Maps(tracer, value_part.value, key_part, *sizes)
        self.params.append(value)
        self._indices.append(self._map_layout(maps))
        tracer.glue.inputs[name] = _maps(maps)
        return maps

    def add_parameter(
        self, name: str, element: TensorInfo, *, sequence: bool, optional: bool
    ) -> Item:
        tracer, value = self._tracer, Value(OBJECT, name=name)
        self.params.append(value)
        self._indices.append(self._layout(element, sequence, optional))
        if element.dtype == STRING:
            tracer.glue.inputs[name] = _strings(sequence=sequence, optional=optional)
        if not optional:
            return self._stored(value, element) if sequence else Boxed(value, element)
        tag = Symbol(tracer.fresh_name())
        tracer.builder.emit_node(ReadTag(tag), [value])
        present = 1 - sym.equal(tag, _ABSENT)
        if not sequence:
            return Maybe(present, Boxed(value, element))
        cells = trees.branch(
            tracer.builder,
            present,
            lambda inner: inner.emit(Unpack((OBJECT,)), value),
            lambda inner: inner.emit(Construct(trees.NIL)),
        )
        return Maybe(present, self._stored(cells, element))

    def add_result(self, item: Item) -> None:
        self._tracer.glue.outputs.append(_conversion(item))
        if isinstance(item, Maps):
            self.results.append(self._tracer.builder.emit(Construct(0), *_parts(item)))
            self._indices.append(self._map_layout(item))
            return
        if isinstance(item, Tensor):
            self.results.append(item.value)
            self._indices.append(None)
            return
        sequence, optional = items.is_sequence(item), isinstance(item, Maybe)
        self.results.append(self._object(item))
        self._indices.append(self._layout(item.element, sequence, optional))

    def _stored(self, cells: Value, element: TensorInfo) -> RuntimeList:
        length, tree = trees.from_list(self._tracer, cells)
        return RuntimeList(length, element, tree)

    def _object(self, item: Item) -> Value:
        tracer, builder = self._tracer, self._tracer.builder
        if isinstance(item, Tensor | Boxed):
            return items.box(item)
        if isinstance(item, Maybe):
            held = self._object(item.content)
            if items.is_sequence(item):
                held = builder.emit(Construct(0), held)
            empty = builder.emit(Construct(_ABSENT))
            return trees.branch(builder, item.present, lambda _: held, lambda _: empty)
        cells = builder.emit(Construct(trees.NIL))
        if isinstance(item, StaticList):
            for x in reversed(item.tensors):
                cells = builder.emit(Construct(trees.CONS), items.box(x), cells)
            return cells

        def prepend(step: Dim, rest: Value) -> Value:
            index = item.length - 1 - step
            if isinstance(item, LazyList):
                head = items.box(item.at(index))
            else:
                head = trees.read(tracer, item.tree, index)
            return tracer.builder.emit(Construct(trees.CONS), head, rest)

        return trees.fold(tracer, item.length, cells, prepend)

    def _layout(self, element: TensorInfo, sequence: bool, optional: bool) -> int:
        def tensor(partial: items.PartialShape) -> int:
            shape = tuple(size if isinstance(size, int) else None for size in partial)
            return self._add(TensorLayout(element.dtype, shape))

        members: list[tuple[int, tuple[int, ...]]]
        members = [(len(partial), (tensor(partial),)) for partial in element.shapes]
        if sequence:
            head = self._add(UnionLayout(tuple(members)))
            cons = Variant(trees.CONS, "Cons", (("head", head), ("tail", len(self.layouts))))
            cells = self._add(DataLayout((Variant(trees.NIL, "Nil", ()), cons), is_list=True))
            if not optional:
                return cells
            members = [(0, (cells,))]
        return self._add(UnionLayout((*members, *[(_ABSENT, ())] * optional)))

    def _map_layout(self, maps: Maps) -> int:
        vectors = [self._add(TensorLayout(x.dtype, (None,))) for x in _parts(maps)]
        return self._add(TupleLayout(tuple(vectors)))

    def _add(self, layout: Layout) -> int:
        self.layouts.append(layout)
        return len(self.layouts) - 1


def _parts(maps: Maps) -> list[Value]:
    return [x.value for x in (maps.keys, maps, maps.sizes) if x is not None]


def _conversion(item: Item) -> Entry | None:
    """What Python does to a result, if anything."""
    if isinstance(item, Maps):
        return _maps(item)
    if isinstance(item, ZippedRows):
        return "rows", {"keys": item.keys}
    if items.element_of(item).dtype == STRING:
        return _strings(sequence=items.is_sequence(item), optional=isinstance(item, Maybe))
    return None


def _strings(*, sequence: bool, optional: bool) -> Entry:
    return "strings", {"is_sequence": sequence, "is_optional": optional}


def _maps(maps: Maps) -> Entry:
    keys, values = ("string" if x.dtype == STRING else x.dtype.name for x in (maps.keys, maps))
    return "maps", {"keys": keys, "values": values, "is_sequence": maps.is_sequence}
