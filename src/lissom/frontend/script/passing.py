"""The calling convention: converts values to and from the IR values of blocks and functions.

Unboxed, a value takes one IR value for each leaf of its type, and none for what is known at compile
time. Boxed, as in a record, it takes exactly one: see `types.ir_types` and `types.boxed_type`.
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
from lissom.frontend.script.program import PathEnds, ProgramState
from lissom.frontend.script.types import ListLiteral, ScriptType
from lissom.frontend.script.values import (
    Closure,
    Float,
    HeapObject,
    Int,
    Value,
    as_int,
    as_tensor,
    boolean,
    default_dtype,
    describe,
    integer,
    is_demoted,
    is_numeric,
    is_record,
    is_scalar,
    type_of,
)
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.shaping import view
from lissom.frontend.tensors.tracer import escape

Sizes = MutableMapping[Symbol, Dim]
"""The size that each symbol of a type is bound to. Passing a value binds the missing ones."""


def instantiate(
    program: ProgramState, patterns: Sequence[Type], sizes: Sizes
) -> tuple[tuple[Type, ...], tuple[Symbol, ...]]:
    """Substitutes `sizes`, and fresh symbols for `ANY` and unbound ones. Also returns those."""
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


def flatten(
    program: ProgramState, value: Value, type_: ScriptType, sizes: Sizes, what: str
) -> list[ir.Value]:
    """Converts `value` to `type_`, checks it, and returns its IR values. Errors call it `what`."""
    match type_:
        case types.Known() | types.ConstantTensor():
            if type_ == types.NONE and value is not None:
                raise _mismatch(what, type_, value)
            return []
        case types.Tuple() | types.KnownFunction():
            items = value.captured if isinstance(value, Closure) else value
            if not _has_items(items, type_):
                raise _mismatch(what, type_, value)
            pairs = zip(items, type_.items, strict=True)
            return [leaf for pair in pairs for leaf in flatten(program, *pair, sizes, what)]
        case types.Integer():
            dim = _integer(program, value, type_, what)
            if isinstance(type_.dim, Symbol) and not types.is_any(type_.dim):
                sizes.setdefault(type_.dim, dim)
            ir_value = value.ir_value if isinstance(value, Int) else None
            return [ir_value or program.tracer.builder.emit(MakeInt(dim))]
        case TensorType():
            return [_tensor(program, value, type_, sizes, what).value]
    return [box(program, value, type_, what)]


def rebuild(program: ProgramState, type_: ScriptType, leaves: Iterator[ir.Value]) -> Value:
    """The inverse of `flatten`."""
    match type_:
        case types.Known():
            return type_.value
        case types.ConstantTensor():
            return Tensor(program.tracer, program.tracer.builder.emit(Constant(type_.data)))
        case types.Tuple():
            return type_.container([rebuild(program, item, leaves) for item in type_.items])
        case types.KnownFunction():
            captured = tuple([rebuild(program, item, leaves) for item in type_.items])
            return Closure(type_.definition, captured)
        case types.Integer():
            leaf = next(leaves)
            [dim] = leaf.type.dims
            if isinstance(dim, int):
                return bool(dim) if type_.is_bool else dim
            return Int(dim, type_.is_bool, leaf)
        case types.Never():
            raise PathEnds
    return unbox(program, type_, next(leaves))


def conform(
    program: ProgramState, value: Value, annotation: ScriptType, sizes: Sizes, what: str
) -> Value:
    """Converts `value` to its annotation. A generic annotation only checks the data type."""
    if types.has_floats(annotation):
        # As in Python, `float` converts nothing: a scalar tensor keeps its dtype, in a list too.
        if annotation == types.FLOAT and is_scalar(value) and default_dtype(value).kind == "f":
            return value
        if isinstance(annotation, types.Tuple) and _has_items(value, annotation):
            pairs = zip(value, annotation.items, strict=True)
            return tuple([conform(program, *pair, sizes, what) for pair in pairs])
        if isinstance(value, HeapObject):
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


def _has_items(value: Value, type_: types.Tuple | types.KnownFunction) -> bool:
    """Whether `value` is a sequence of that length. Iterators subclass `tuple`, but are none."""
    container = type_.container if isinstance(type_, types.Tuple) else tuple
    return type(value) in (container, ListLiteral) and len(value) == len(type_.items)


def as_record(program: ProgramState, value: Value) -> Value:
    """Converts a list literal to a linked list, and leaves anything else as it is."""
    if not isinstance(value, ListLiteral):
        return value
    type_ = lattice.stored(program, type_of(value))
    return unbox(program, type_, box(program, value, type_, "a list"))


def box(program: ProgramState, value: Value, type_: ScriptType, what: str) -> ir.Value:
    """Converts `value` to one IR value of the stored type `type_`."""
    tracer = program.tracer
    match type_, value:
        case types.Integer(), Tensor() if value.type == types.boxed_type(type_):
            return value.value
        case types.Integer(), _:
            dim = _integer(program, value, type_, what)
            return as_tensor(tracer, (boolean if type_.is_bool else integer)(dim)).value
        case types.Real(), _ if is_scalar(value):
            return as_tensor(tracer, value, F64 if type_.rounded_input is None else F32).value
        case TensorType(), _:
            return _tensor(program, value, type_, {}, what).value
        case types.Known(None), None:
            return tracer.builder.emit(Construct(0))
        case types.Tuple(), _ if _has_items(value, type_):
            fields = [box(program, *pair, what) for pair in zip(value, type_.items, strict=True)]
            return tracer.builder.emit(Construct(0), *fields)
        case types.String(), str():
            return tracer.builder.constant(np.frombuffer(value.encode(), np.uint8))
        case types.Union(), ListLiteral():
            return _box_list(program, value, type_, what)
        case types.FunctionType(), Closure():
            return program.box_closure(program, value, type_)
        case types.UntypedClosures(), Closure():
            return tracer.builder.emit(Construct(0))  # It is never called.
        case _, HeapObject() if lattice.fits(program, value.type, type_):
            return value.value
    raise _mismatch(what, type_, value)


def _box_list(program: ProgramState, items: ListLiteral, type_: types.Union, what: str) -> ir.Value:
    variants = {variant.definition.python: variant for variant in type_.variants}
    if prelude.Nil not in variants or (items and prelude.Cons not in variants):
        raise _mismatch(what, type_, items)
    builder, tag = program.tracer.builder, program.registry.tag
    cell = builder.emit(Construct(tag(variants[prelude.Nil].definition)))
    for item in reversed(items):
        cons = variants[prelude.Cons]
        head = box(program, item, cons.arguments[0], f"an element of {what}")
        cell = builder.emit(Construct(tag(cons.definition)), head, cell)
    return cell


def unbox(program: ProgramState, type_: ScriptType, value: ir.Value) -> Value:
    match type_:
        case types.Integer():
            dim = as_int(program.tracer, Tensor(program.tracer, value))
            return (boolean if type_.is_bool else integer)(dim)
        case types.Real():
            return Float(Tensor(program.tracer, value), type_.rounded_input)
        case TensorType():
            return Tensor(program.tracer, value)
        case types.Known():
            return None
        case types.Tuple():
            return unpack(program, value, type_.items)
        case types.Union() | types.FunctionType() | types.UntypedClosures() | types.String():
            return HeapObject(type_, value)
    raise PathEnds


def unpack(
    program: ProgramState, record: ir.Value, field_types: Sequence[ScriptType]
) -> tuple[Value, ...]:
    op = Unpack(*instantiate(program, [*map(types.boxed_type, field_types)], {}))
    fields = program.tracer.builder.emit_node(op, [record])
    return tuple([unbox(program, *pair) for pair in zip(field_types, fields, strict=True)])


def _integer(program: ProgramState, value: Value, type_: types.Integer, what: str) -> Dim:
    if not is_scalar(value) or default_dtype(value).kind not in ("b" if type_.is_bool else "biu"):
        raise _mismatch(what, type_, value)
    dim = as_int(program.tracer, value)
    if isinstance(dim, int) and not -(2**63) <= dim < 2**63:
        raise CompileError(f"{dim} does not fit in 64 bits")
    return dim


def _tensor(
    program: ProgramState, value: Value, type_: TensorType, sizes: Sizes, what: str
) -> Tensor:
    if not is_numeric(value) or len(getattr(value, "shape", ())) != type_.rank:
        raise _mismatch(what, type_, value)
    weak = is_demoted(value) or not isinstance(value, Tensor | np.ndarray)
    dtype = default_dtype(value)
    if dtype != type_.dtype and not (weak and lattice.can_promote(dtype, type_.dtype)):
        raise _mismatch(what, type_, value)
    if isinstance(value, Int) and type_.dtype.kind in "iu" and type_.dtype != I64:
        limits = np.iinfo(type_.dtype)
        too_small = integers.less(value.dim, int(limits.min))
        fits = 1 - sym.either(too_small, integers.less(int(limits.max), value.dim))
        program.tracer.require(fits, f"{{0}} does not fit in {type_.dtype}", value.dim)
    tensor = as_tensor(program.tracer, value, type_.dtype)
    shape = []
    for axis, (size, wanted) in enumerate(zip(tensor.shape, type_.shape, strict=True)):
        if isinstance(wanted, Symbol):
            wanted = size if types.is_any(wanted) else sizes.setdefault(wanted, size)
        else:
            wanted = sym.substitute(wanted, sizes)
        message = f"{escape(what)} has {{0}} on axis {axis}, but must have {{1}}"
        program.tracer.require_equal(size, wanted, message)
        shape.append(wanted)
    return view(tensor, shape)


def _mismatch(what: str, type_: ScriptType, value: Value) -> CompileError:
    return CompileError(f"{what} must be {type_}, not {describe(value)}")
