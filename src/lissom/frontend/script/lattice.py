"""The join of two types: the narrowest one that covers both, for where control flow meets."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.scalar import BOOL, F32, F64, I64
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import CompileError
from lissom.frontend.script import types
from lissom.frontend.script.definitions import source_name
from lissom.frontend.script.types import ANY, NEVER, UNASSIGNED, ListLiteral, ScriptType
from lissom.frontend.script.values import default_dtype
from lissom.frontend.tensors.joining import SIZE_BOUNDS, Bounds, SizeJoiner

_UNASSIGNED = types.Known(UNASSIGNED)
SCALAR = TensorType(F32, ())


class MismatchError(CompileError):
    def __init__(self, a: ScriptType, b: ScriptType, subject: str = "the value") -> None:
        hint = "; use an Option" if types.NONE in (a, b) else ""
        super().__init__(f"{subject} is {a} on one path and {b} on another{hint}")
        self.types = (a, b)


class JoinContext(Protocol):
    """The parts of `ProgramState` that joining uses."""

    def list_of(self, element: ScriptType) -> types.Union: ...

    def boxed_closure_type(self, function: types.KnownFunction) -> ScriptType: ...

    def set_signature(
        self, closures: types.UntypedClosures, signature: types.FunctionType
    ) -> None: ...


class TypeJoiner:
    """Joins types. Sizes that differ, or are not `in_scope`, become symbols named with `prefix`."""

    def __init__(
        self,
        context: JoinContext,
        prefix: str,
        in_scope: Callable[[Symbol], bool] = lambda _: False,
    ) -> None:
        self._context = context
        self.sizes = SizeJoiner(lambda number: f"?{prefix}{number}", in_scope)
        self.promoted = False
        """Whether a number on the left became a tensor, or an integer a float."""
        self.boxed_functions = False
        """Whether a known function became a closure that is chosen at run time."""

    def join(self, a: ScriptType, b: ScriptType, names: Sequence[str] = ()) -> ScriptType:
        """With `names`, both are tuples of the variables of those names."""
        if NEVER in (a, b):
            other = b if a == NEVER else a
            return NEVER if a == b else self.join(other, other)
        if _UNASSIGNED in (a, b):
            return _UNASSIGNED
        if a == b and isinstance(a, types.Known | types.ConstantTensor):
            return a
        if _same_structure(a, b):
            assert isinstance(a, types.Tuple | types.KnownFunction)
            assert isinstance(b, types.Tuple | types.KnownFunction)
            return dataclasses.replace(a, items=tuple(self._items(a.items, b.items, names)))
        left, right = _as_integer(a), _as_integer(b)
        if left and right:
            is_bool = left.is_bool and right.is_bool
            nonnegative = min(sym.bounds(left.dim)[0], sym.bounds(right.dim)[0]) >= 0
            bounds = (0 if nonnegative else None, 1 if is_bool else None)
            return types.Integer(self._dim(left.dim, right.dim, bounds), is_bool)
        if _is_number(a) and _is_number(b):
            self.promoted |= left is not None
            return a if a == b else types.FLOAT
        if (tensors := _as_tensors(a, b)) is not None:
            self.promoted |= _is_number(a)
            return tensors[0].with_shape(tuple(map(self._dim, tensors[0].shape, tensors[1].shape)))
        self.boxed_functions |= any(isinstance(k, types.KnownFunction) for k in (a, b))
        if all(isinstance(k, types.HeapType) or _becomes_object(k) for k in (a, b)):
            x, y = stored(self._context, a), stored(self._context, b)
            scalars = self._context.list_of(SCALAR)
            if scalars in (x, y) and _is_float_literal_list(b if x == scalars else a):
                self.promoted |= x != scalars
                return scalars
            return join_stored(self._context, x, y)
        raise MismatchError(a, b)

    def _items(
        self, a: Sequence[ScriptType], b: Sequence[ScriptType], names: Sequence[str]
    ) -> list[ScriptType]:
        items = []
        for number, pair in enumerate(zip(a, b, strict=True)):
            try:
                items.append(self.join(*pair))
            except MismatchError as error:
                if not names:
                    raise
                raise MismatchError(*error.types, repr(source_name(names[number]))) from None
        return items

    def _dim(self, a: Dim, b: Dim, bounds: Bounds = SIZE_BOUNDS) -> Dim:
        return self.sizes.join(a, b, bounds, unrelated=types.is_any(a) or types.is_any(b))


def _same_structure(a: ScriptType, b: ScriptType) -> bool:
    if isinstance(a, types.Tuple) and isinstance(b, types.Tuple):
        return (a.container, len(a.items)) == (b.container, len(b.items))
    if isinstance(a, types.KnownFunction) and isinstance(b, types.KnownFunction):
        return a.definition is b.definition
    return False


def _becomes_object(type_: ScriptType) -> bool:
    return (
        isinstance(type_, types.KnownFunction)
        or (isinstance(type_, types.Tuple) and type_.container is ListLiteral)
        or (isinstance(type_, types.Known) and isinstance(type_.value, str))
    )


def _as_integer(type_: ScriptType) -> types.Integer | None:
    if isinstance(type_, types.Known) and isinstance(type_.value, int):
        return types.Integer(int(type_.value), isinstance(type_.value, bool))
    return type_ if isinstance(type_, types.Integer) else None


def _is_float(type_: ScriptType) -> bool:
    is_known = isinstance(type_, types.Known) and isinstance(type_.value, float)
    return is_known or isinstance(type_, types.Real)


def _is_number(type_: ScriptType) -> bool:
    return _is_float(type_) or _as_integer(type_) is not None


def _is_float_literal_list(type_: ScriptType) -> bool:
    """Whether it is a list literal of floats, which can still take the dtype of another list."""
    return isinstance(type_, types.Tuple) and any(map(_is_float, type_.items))


def _as_tensor(type_: ScriptType) -> tuple[TensorType, bool] | None:
    """The tensor type of a numeric type, and whether its dtype is weak, so that it can promote."""
    if isinstance(type_, TensorType):
        return type_, False
    if isinstance(type_, types.ConstantTensor):
        return type_.data.type, False
    if isinstance(type_, types.Integer):
        return TensorType(BOOL if type_.is_bool else I64, ()), True
    if isinstance(type_, types.Real):
        return SCALAR, True
    if isinstance(type_, types.Known) and isinstance(type_.value, int | float | np.ndarray):
        weak = not isinstance(type_.value, np.ndarray) or type_.value.dtype == F64
        return TensorType(default_dtype(type_.value), np.shape(type_.value)), weak
    return None


def _as_tensors(a: ScriptType, b: ScriptType) -> tuple[TensorType, TensorType] | None:
    left, right = _as_tensor(a), _as_tensor(b)
    if left is None or right is None:
        return None
    (x, x_is_weak), (y, y_is_weak) = left, right
    if x_is_weak and can_promote(x.dtype, y.dtype):
        x = TensorType(y.dtype, x.shape)
    elif y_is_weak and can_promote(y.dtype, x.dtype):
        y = TensorType(x.dtype, y.shape)
    if (x.dtype, x.rank) != (y.dtype, y.rank):
        raise MismatchError(a, b)
    return x, y


def can_promote(weak: np.dtype[np.generic], other: np.dtype[np.generic]) -> bool:
    """Whether a Python number of dtype `weak` converts implicitly to the dtype `other`."""
    return other.kind in {BOOL: "biuf", I64: "iuf", F32: "f"}[weak]


def stored(context: JoinContext, type_: ScriptType) -> ScriptType:
    """The type that a value of `type_` has once it is in a record."""
    if integer := _as_integer(type_):
        return types.BOOLEAN if integer.is_bool else types.INT
    if _is_float(type_):
        return types.FLOAT
    if tensor := _as_tensor(type_):
        return types.without_sizes(tensor[0])
    match type_:
        case types.Tuple(items, container) if container is ListLiteral:
            return context.list_of(common_stored(context, items))
        case types.Tuple(items, container) if container is tuple:
            return types.Tuple(tuple(stored(context, item) for item in items))
        case types.KnownFunction():
            return context.boxed_closure_type(type_)
        case types.Known(str()):
            return types.String()
    if type_ in (types.NONE, NEVER) or isinstance(type_, types.HeapType):
        return type_
    raise CompileError(f"{type_} exists only at compile time, and cannot be stored or returned")


def common_stored(context: JoinContext, members: Sequence[ScriptType]) -> ScriptType:
    """The stored type that values of all `members` can be converted to."""
    joiner = TypeJoiner(context, "s")
    try:
        return stored(context, functools.reduce(joiner.join, [NEVER, *members]))
    except MismatchError as error:
        raise CompileError("{} and {} must be of one type".format(*error.types)) from None


def join_stored(context: JoinContext, a: ScriptType, b: ScriptType) -> ScriptType:
    """Joins stored types. Records are never converted, so both must have the same layout."""
    if a == b or NEVER in (a, b):
        return b if a == NEVER else a
    join = functools.partial(join_stored, context)
    match a, b:
        case types.Union(), types.Union():
            merged = {variant.definition: variant for variant in a.variants}
            for variant in b.variants:
                arguments = merged.setdefault(variant.definition, variant).arguments
                joined = tuple(map(join, arguments, variant.arguments))
                merged[variant.definition] = types.DataVariant(variant.definition, joined)
            return types.Union(frozenset(merged.values()))
        case types.Tuple(), types.Tuple() if _same_structure(a, b):
            return types.Tuple(tuple(map(join, a.items, b.items)))
        case types.UntypedClosures(), types.UntypedClosures():
            return types.UntypedClosures(a.definitions | b.definitions)
        case types.UntypedClosures(), types.FunctionType():
            context.set_signature(a, b)
        case types.FunctionType(), types.UntypedClosures():
            context.set_signature(b, a)
    left, right = _as_tensor(_as_record_field(a)), _as_tensor(_as_record_field(b))
    if left and right and (left[0].dtype, left[0].rank) == (right[0].dtype, right[0].rank):
        sizes = zip(left[0].shape, right[0].shape, strict=True)
        return left[0].with_shape(tuple(x if x == y else ANY for x, y in sizes))
    raise MismatchError(a, b)


def fits(context: JoinContext, type_: ScriptType, wanted: ScriptType) -> bool:
    """Whether every object of one stored type is also one of another."""
    wanted = _as_record_field(wanted)
    try:
        return join_stored(context, wanted, _as_record_field(type_)) == wanted
    except MismatchError:
        return False


def _as_record_field(type_: ScriptType) -> ScriptType:
    """A record stores a number as a scalar tensor, so either can be read as the other."""

    def as_field(leaf: ScriptType) -> ScriptType:
        held = types.boxed_type(leaf) if isinstance(leaf, types.Integer | types.Real) else None
        return held if isinstance(held, TensorType) else leaf

    return types.map_stored(type_, as_field)
