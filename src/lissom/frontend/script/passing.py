"""Passes values into and out of blocks and functions, as IR values.

Unboxed, a value takes one IR value for each leaf of its type, and none for what is known. Boxed,
it takes exactly one: see `types`.
"""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping, Sequence

import numpy as np

from lissom import prelude
from lissom.compiler import sym
from lissom.compiler.graph import ir
from lissom.compiler.graph.control import Construct, Unpack
from lissom.compiler.graph.op import map_dims
from lissom.compiler.graph.structure import Constant, MakeInt
from lissom.compiler.graph.types import TensorType, Type
from lissom.compiler.loop.scalar import F32, F64, I64
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import CompileError
from lissom.frontend.script import lattice, types
from lissom.frontend.script.arrays import integers
from lissom.frontend.script.program import PathEnds, Program
from lissom.frontend.script.types import Kind, ListLiteral
from lissom.frontend.script.values import (
    Boxed,
    Closure,
    Float,
    Int,
    Value,
    as_int,
    as_tensor,
    boolean,
    default_dtype,
    describe,
    integer,
    is_narrowed,
    is_numeric,
    is_record,
    is_scalar,
    kind_of,
)
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.shaping import view
from lissom.frontend.tensors.tracer import escape

Sizes = MutableMapping[Symbol, Dim]
"""What the symbols of a type stand for. Passing a value fills in those that are missing."""


def instantiate(
    program: Program, patterns: Sequence[Type], sizes: Sizes
) -> tuple[tuple[Type, ...], tuple[Symbol, ...]]:
    """`patterns` with new symbols for `ANY` and for those not in `sizes`, and the new symbols."""
    fresh: list[Symbol] = []
    sizes = dict(sizes)

    def replace(dim: Dim) -> Dim:
        if isinstance(dim, Symbol) and dim not in sizes:
            fresh.append(Symbol(program.tracer.fresh_name(), dim.low, dim.high))
            if types.is_any(dim):
                return fresh[-1]
            sizes[dim] = fresh[-1]
        return sym.substitute(dim, sizes)

    return map_dims(tuple(patterns), replace), tuple(fresh)


def flatten(program: Program, value: Value, kind: Kind, sizes: Sizes, what: str) -> list[ir.Value]:
    """`value`, which messages call `what`, converted to `kind` and checked against it."""
    match kind:
        case types.Known() | types.Folded():
            if kind == types.NONE and value is not None:
                raise _mismatch(what, kind, value)
            return []
        case types.Tuple() | types.Function():
            items = value.captured if isinstance(value, Closure) else value
            if not _has_items(items, kind):
                raise _mismatch(what, kind, value)
            pairs = zip(items, kind.items, strict=True)
            return [leaf for pair in pairs for leaf in flatten(program, *pair, sizes, what)]
        case types.Integer():
            dim = _integer(program, value, kind, what)
            if isinstance(kind.dim, Symbol) and not types.is_any(kind.dim):
                sizes.setdefault(kind.dim, dim)
            carrier = value.carrier if isinstance(value, Int) else None
            return [carrier or program.tracer.builder.emit(MakeInt(dim))]
        case TensorType():
            return [_tensor(program, value, kind, sizes, what).value]
    return [box(program, value, kind, what)]


def rebuild(program: Program, kind: Kind, leaves: Iterator[ir.Value]) -> Value:
    """The inverse of `flatten`."""
    match kind:
        case types.Known():
            return kind.value
        case types.Folded():
            return Tensor(program.tracer, program.tracer.builder.emit(Constant(kind.data)))
        case types.Tuple():
            return kind.container([rebuild(program, item, leaves) for item in kind.items])
        case types.Function():
            captured = tuple([rebuild(program, item, leaves) for item in kind.items])
            return Closure(kind.definition, captured)
        case types.Integer():
            leaf = next(leaves)
            [dim] = leaf.type.dims
            if isinstance(dim, int):
                return bool(dim) if kind.is_bool else dim
            return Int(dim, kind.is_bool, leaf)
        case types.Never():
            raise PathEnds
    return unbox(program, kind, next(leaves))


def conform(program: Program, value: Value, annotation: Kind, sizes: Sizes, what: str) -> Value:
    """`value` as its annotation describes it. A generic annotation only fixes the outline."""
    if types.has_floats(annotation):
        # As in Python, `float` converts nothing: a scalar tensor keeps its dtype, in a list too.
        if annotation == types.FLOAT and is_scalar(value) and default_dtype(value).kind == "f":
            return value
        if isinstance(annotation, types.Tuple) and _has_items(value, annotation):
            pairs = zip(value, annotation.items, strict=True)
            return tuple([conform(program, *pair, sizes, what) for pair in pairs])
        if isinstance(value, Boxed):
            narrow = types.map_stored(
                annotation, lambda x: lattice.SCALAR if x == types.FLOAT else x
            )
            annotation = narrow if lattice.fits(program, value.type, narrow) else annotation
    if not types.is_generic(annotation):
        leaves = flatten(program, value, annotation, sizes, what)
        return rebuild(program, annotation, iter(leaves))
    if isinstance(annotation, types.Union):
        value = as_record(program, value)
        allowed = {variant.definition for variant in annotation.variants}
        if not is_record(value) or any(v.definition not in allowed for v in value.type.variants):
            raise _mismatch(what, annotation, value)
    return value


def _has_items(value: Value, kind: types.Tuple | types.Function) -> bool:
    """Iterators are tuples too, but not of their items."""
    container = kind.container if isinstance(kind, types.Tuple) else tuple
    return type(value) in (container, ListLiteral) and len(value) == len(kind.items)


def as_record(program: Program, value: Value) -> Value:
    """A list literal as a `List`. Anything else stays as it is."""
    if not isinstance(value, ListLiteral):
        return value
    kind = lattice.stored(program, kind_of(value))
    return unbox(program, kind, box(program, value, kind, "a list"))


def box(program: Program, value: Value, kind: Kind, what: str) -> ir.Value:
    """`value` as one IR value of the stored type `kind`."""
    tracer = program.tracer
    match kind, value:
        case types.Integer(), Tensor() if value.type == types.boxed_type(kind):
            return value.value
        case types.Integer(), _:
            dim = _integer(program, value, kind, what)
            return as_tensor(tracer, (boolean if kind.is_bool else integer)(dim)).value
        case types.Real(), _ if is_scalar(value):
            return as_tensor(tracer, value, F64 if kind.rounded_input is None else F32).value
        case TensorType(), _:
            return _tensor(program, value, kind, {}, what).value
        case types.Known(None), None:
            return tracer.builder.emit(Construct(0))
        case types.Tuple(), _ if _has_items(value, kind):
            fields = [box(program, *pair, what) for pair in zip(value, kind.items, strict=True)]
            return tracer.builder.emit(Construct(0), *fields)
        case types.String(), str():
            return tracer.builder.constant(np.frombuffer(value.encode(), np.uint8))
        case types.Union(), ListLiteral():
            return _box_list(program, value, kind, what)
        case types.Signature(), Closure():
            return program.box_closure(program, value, kind)
        case types.Undecided(), Closure():
            return tracer.builder.emit(Construct(0))  # It is never called.
        case _, Boxed() if lattice.fits(program, value.type, kind):
            return value.value
    raise _mismatch(what, kind, value)


def _box_list(program: Program, items: ListLiteral, kind: types.Union, what: str) -> ir.Value:
    variants = {variant.definition.python: variant for variant in kind.variants}
    if prelude.Nil not in variants or (items and prelude.Cons not in variants):
        raise _mismatch(what, kind, items)
    builder, tag = program.tracer.builder, program.registry.tag
    cell = builder.emit(Construct(tag(variants[prelude.Nil].definition)))
    for item in reversed(items):
        cons = variants[prelude.Cons]
        head = box(program, item, cons.arguments[0], f"an element of {what}")
        cell = builder.emit(Construct(tag(cons.definition)), head, cell)
    return cell


def unbox(program: Program, kind: Kind, value: ir.Value) -> Value:
    match kind:
        case types.Integer():
            dim = as_int(program.tracer, Tensor(program.tracer, value))
            return (boolean if kind.is_bool else integer)(dim)
        case types.Real():
            return Float(Tensor(program.tracer, value), kind.rounded_input)
        case TensorType():
            return Tensor(program.tracer, value)
        case types.Known():
            return None
        case types.Tuple():
            return unpack(program, value, kind.items)
        case types.Union() | types.Signature() | types.Undecided() | types.String():
            return Boxed(kind, value)
    raise PathEnds


def unpack(program: Program, record: ir.Value, kinds: Sequence[Kind]) -> tuple[Value, ...]:
    op = Unpack(*instantiate(program, [*map(types.boxed_type, kinds)], {}))
    fields = program.tracer.builder.emit_node(op, [record])
    return tuple([unbox(program, *pair) for pair in zip(kinds, fields, strict=True)])


def _integer(program: Program, value: Value, kind: types.Integer, what: str) -> Dim:
    if not is_scalar(value) or default_dtype(value).kind not in ("b" if kind.is_bool else "biu"):
        raise _mismatch(what, kind, value)
    dim = as_int(program.tracer, value)
    if isinstance(dim, int) and not -(2**63) <= dim < 2**63:
        raise CompileError(f"{dim} does not fit in 64 bits")
    return dim


def _tensor(program: Program, value: Value, kind: TensorType, sizes: Sizes, what: str) -> Tensor:
    if not is_numeric(value) or len(getattr(value, "shape", ())) != kind.rank:
        raise _mismatch(what, kind, value)
    weak = is_narrowed(value) or not isinstance(value, Tensor | np.ndarray)
    dtype = default_dtype(value)
    if dtype != kind.dtype and not (weak and lattice.gives_way(dtype, kind.dtype)):
        raise _mismatch(what, kind, value)
    if isinstance(value, Int) and kind.dtype.kind in "iu" and kind.dtype != I64:
        limits = np.iinfo(kind.dtype)
        too_small = integers.less(value.dim, int(limits.min))
        fits = 1 - sym.either(too_small, integers.less(int(limits.max), value.dim))
        program.tracer.require(fits, f"{{0}} does not fit in {kind.dtype}", value.dim)
    tensor = as_tensor(program.tracer, value, kind.dtype)
    shape = []
    for axis, (size, wanted) in enumerate(zip(tensor.shape, kind.shape, strict=True)):
        if isinstance(wanted, Symbol):
            wanted = size if types.is_any(wanted) else sizes.setdefault(wanted, size)
        else:
            wanted = sym.substitute(wanted, sizes)
        message = f"{escape(what)} has {{0}} on axis {axis}, but must have {{1}}"
        program.tracer.require_equal(size, wanted, message)
        shape.append(wanted)
    return view(tensor, shape)


def _mismatch(what: str, kind: Kind, value: Value) -> CompileError:
    return CompileError(f"{what} must be {kind}, not {describe(value)}")
