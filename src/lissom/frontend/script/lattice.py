"""The narrowest type that covers two others, for where control flow meets."""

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
from lissom.frontend.script.types import ANY, NEVER, UNASSIGNED, Kind, ListLiteral
from lissom.frontend.script.values import default_dtype
from lissom.frontend.tensors.joining import SIZE_BOUNDS, Bounds, SizeJoiner

_UNASSIGNED = types.Known(UNASSIGNED)
SCALAR = TensorType(F32, ())


class MismatchError(CompileError):
    def __init__(self, a: Kind, b: Kind, subject: str = "the value") -> None:
        hint = "; use an Option" if types.NONE in (a, b) else ""
        super().__init__(f"{subject} is {a} on one path and {b} on another{hint}")
        self.kinds = (a, b)


class Context(Protocol):
    """What joining needs of the program around it."""

    def list_of(self, element: Kind) -> types.Union: ...

    def boxed_function(self, function: types.Function) -> Kind: ...

    def decide(self, closures: types.Undecided, signature: types.Signature) -> None: ...


class Joiner:
    """Joins types. Sizes that differ, or are not `in_scope`, become symbols named with `prefix`."""

    def __init__(
        self, context: Context, prefix: str, in_scope: Callable[[Symbol], bool] = lambda _: False
    ) -> None:
        self._context = context
        self.sizes = SizeJoiner(lambda number: f"?{prefix}{number}", in_scope)
        self.promoted = False
        """Whether a number on the left became a tensor, or an integer a float."""
        self.boxed_functions = False

    def join(self, a: Kind, b: Kind, names: Sequence[str] = ()) -> Kind:
        """With `names`, both are tuples of the variables of those names."""
        if NEVER in (a, b):
            other = b if a == NEVER else a
            return NEVER if a == b else self.join(other, other)
        if _UNASSIGNED in (a, b):
            return _UNASSIGNED
        if a == b and isinstance(a, types.Known | types.Folded):
            return a
        if _same_outline(a, b):
            assert isinstance(a, types.Tuple | types.Function)
            assert isinstance(b, types.Tuple | types.Function)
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
        self.boxed_functions |= isinstance(a, types.Function) or isinstance(b, types.Function)
        if all(isinstance(k, types.ObjectKind) or _becomes_object(k) for k in (a, b)):
            x, y = stored(self._context, a), stored(self._context, b)
            scalars = self._context.list_of(SCALAR)
            if scalars in (x, y) and _has_floats(b if x == scalars else a):
                self.promoted |= x != scalars
                return scalars
            return join_stored(self._context, x, y)
        raise MismatchError(a, b)

    def _items(self, a: Sequence[Kind], b: Sequence[Kind], names: Sequence[str]) -> list[Kind]:
        items = []
        for number, pair in enumerate(zip(a, b, strict=True)):
            try:
                items.append(self.join(*pair))
            except MismatchError as error:
                if not names:
                    raise
                raise MismatchError(*error.kinds, repr(names[number].partition(":")[2])) from None
        return items

    def _dim(self, a: Dim, b: Dim, bounds: Bounds = SIZE_BOUNDS) -> Dim:
        return self.sizes.join(a, b, bounds, unrelated=types.is_any(a) or types.is_any(b))


def _same_outline(a: Kind, b: Kind) -> bool:
    if isinstance(a, types.Tuple) and isinstance(b, types.Tuple):
        return (a.container, len(a.items)) == (b.container, len(b.items))
    if isinstance(a, types.Function) and isinstance(b, types.Function):
        return a.definition is b.definition
    return False


def _becomes_object(kind: Kind) -> bool:
    return (
        isinstance(kind, types.Function)
        or (isinstance(kind, types.Tuple) and kind.container is ListLiteral)
        or (isinstance(kind, types.Known) and isinstance(kind.value, str))
    )


def _as_integer(kind: Kind) -> types.Integer | None:
    if isinstance(kind, types.Known) and isinstance(kind.value, int):
        return types.Integer(int(kind.value), isinstance(kind.value, bool))
    return kind if isinstance(kind, types.Integer) else None


def _is_float(kind: Kind) -> bool:
    is_known = isinstance(kind, types.Known) and isinstance(kind.value, float)
    return is_known or isinstance(kind, types.Real)


def _is_number(kind: Kind) -> bool:
    return _is_float(kind) or _as_integer(kind) is not None


def _has_floats(kind: Kind) -> bool:
    """Whether it is a list literal of floats, which can still take the dtype of another list."""
    return isinstance(kind, types.Tuple) and any(map(_is_float, kind.items))


def _as_tensor(kind: Kind) -> tuple[TensorType, bool] | None:
    """A numeric type as a tensor's, and whether its dtype gives way to another."""
    if isinstance(kind, TensorType):
        return kind, False
    if isinstance(kind, types.Folded):
        return kind.data.type, False
    if isinstance(kind, types.Integer):
        return TensorType(BOOL if kind.is_bool else I64, ()), True
    if isinstance(kind, types.Real):
        return SCALAR, True
    if isinstance(kind, types.Known) and isinstance(kind.value, int | float | np.ndarray):
        weak = not isinstance(kind.value, np.ndarray) or kind.value.dtype == F64
        return TensorType(default_dtype(kind.value), np.shape(kind.value)), weak
    return None


def _as_tensors(a: Kind, b: Kind) -> tuple[TensorType, TensorType] | None:
    left, right = _as_tensor(a), _as_tensor(b)
    if left is None or right is None:
        return None
    (x, x_is_weak), (y, y_is_weak) = left, right
    if x_is_weak and gives_way(x.dtype, y.dtype):
        x = TensorType(y.dtype, x.shape)
    elif y_is_weak and gives_way(y.dtype, x.dtype):
        y = TensorType(x.dtype, y.shape)
    if (x.dtype, x.rank) != (y.dtype, y.rank):
        raise MismatchError(a, b)
    return x, y


def gives_way(weak: np.dtype[np.generic], other: np.dtype[np.generic]) -> bool:
    """Whether a Python number can take the dtype `other` and stay what it is."""
    return other.kind in {BOOL: "biuf", I64: "iuf", F32: "f"}[weak]


def stored(context: Context, kind: Kind) -> Kind:
    """The type that a value of `kind` has once it is in a record."""
    if integer := _as_integer(kind):
        return types.BOOLEAN if integer.is_bool else types.INT
    if _is_float(kind):
        return types.FLOAT
    if tensor := _as_tensor(kind):
        return types.without_sizes(tensor[0])
    match kind:
        case types.Tuple(items, container) if container is ListLiteral:
            return context.list_of(common_stored(context, items))
        case types.Tuple(items, container) if container is tuple:
            return types.Tuple(tuple(stored(context, item) for item in items))
        case types.Function():
            return context.boxed_function(kind)
        case types.Known(str()):
            return types.String()
    if kind in (types.NONE, NEVER) or isinstance(kind, types.ObjectKind):
        return kind
    raise CompileError(f"{kind} exists only at compile time, and cannot be stored or returned")


def common_stored(context: Context, kinds: Sequence[Kind]) -> Kind:
    """The stored type that values of all `kinds` can be converted to."""
    joiner = Joiner(context, "s")
    try:
        return stored(context, functools.reduce(joiner.join, kinds, NEVER))
    except MismatchError as error:
        raise CompileError("{} and {} must be of one type".format(*error.kinds)) from None


def join_stored(context: Context, a: Kind, b: Kind) -> Kind:
    """Nothing can be converted inside a record, so both must already look the same there."""
    if a == b or NEVER in (a, b):
        return b if a == NEVER else a
    join = functools.partial(join_stored, context)
    match a, b:
        case types.Union(), types.Union():
            merged = {variant.definition: variant for variant in a.variants}
            for variant in b.variants:
                arguments = merged.setdefault(variant.definition, variant).arguments
                joined = tuple(map(join, arguments, variant.arguments))
                merged[variant.definition] = types.Variant(variant.definition, joined)
            return types.Union(frozenset(merged.values()))
        case types.Tuple(), types.Tuple() if _same_outline(a, b):
            return types.Tuple(tuple(map(join, a.items, b.items)))
        case types.Undecided(), types.Undecided():
            return types.Undecided(a.definitions | b.definitions)
        case types.Undecided(), types.Signature():
            context.decide(a, b)
        case types.Signature(), types.Undecided():
            context.decide(b, a)
    left, right = _as_tensor(_in_memory(a)), _as_tensor(_in_memory(b))
    if left and right and (left[0].dtype, left[0].rank) == (right[0].dtype, right[0].rank):
        sizes = zip(left[0].shape, right[0].shape, strict=True)
        return left[0].with_shape(tuple(x if x == y else ANY for x, y in sizes))
    raise MismatchError(a, b)


def fits(context: Context, kind: Kind, wanted: Kind) -> bool:
    """Whether every object of one stored type is also one of another."""
    wanted = _in_memory(wanted)
    try:
        return join_stored(context, wanted, _in_memory(kind)) == wanted
    except MismatchError:
        return False


def _in_memory(kind: Kind) -> Kind:
    """In a record a number is a scalar tensor, so one may be read as the other."""
    return types.map_stored(
        kind, lambda x: types.boxed_type(x) if isinstance(x, types.Integer | types.Real) else x
    )
