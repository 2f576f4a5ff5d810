"""The canonical form of an integer expression: a polynomial over atoms.

An atom is a `Symbol` or an `Apply` (a floor division, a minimum...). A constant is always a plain
`int`, never an `Expr`, and `==` compares canonical forms: true means "always equal", false means
"not known to be". There is no remainder atom. `x % d` is `x - d * (x // d)`, so that taking an
index apart and putting it together again cancels by plain polynomial arithmetic.

Expressions are interned: equal ones are one object, so they compare and hash by identity, and what
is derived from one is computed once.
"""

from __future__ import annotations

import enum
import functools
import math
import operator as operators
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from lissom.forks import Lock, cached_property

MAX_SIZE = 2**48
"""The longest axis. With it `min(n, INT64_MAX)`, an exporter's open-ended slice, becomes `n`."""

MEMO_SIZE = 1 << 12
"""How many results each operation remembers. Kernels and their variants repeat the same ones."""

_MAX_DIVISION_ROUNDS = 4
_text_of = operators.attrgetter("text")

Interval: TypeAlias = tuple[float, float]
Monomial: TypeAlias = tuple["Atom", ...]
Terms: TypeAlias = Mapping[Monomial, int]


class Expr:
    """An integer that is not known at compile time."""

    terms: Terms
    symbols: frozenset[Symbol]
    bounds: Interval
    text: str

    def __repr__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of {self} is not known at compile time")

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else _add(self, other, 1)

    __radd__ = __add__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self if other == 0 else _add(self, other, -1)

    def __rsub__(self, other: Dim) -> Dim:
        return _add(other, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else _times(self, other)

    __rmul__ = __mul__


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]

_Kind = TypeVar("_Kind", bound=Expr)
_interned: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_interning = Lock()


def _intern(key: Hashable, new: _Kind) -> _Kind:
    """`new`, unless another thread has just made an equal expression."""
    with _interning():
        first: _Kind = _interned.setdefault(key, new)
    return first


class Atom(Expr):
    """A factor of a monomial. Its `depth` exceeds that of every atom it is defined by."""

    depth: int


class Symbol(Atom):
    """A named integer in `[low, high]`: a size by default. `None` means no bound."""

    name: str
    low: int | None
    high: Dim | None

    def __new__(cls, name: str, low: int | None = 0, high: Dim | None = MAX_SIZE) -> Symbol:
        self: Symbol | None = _interned.get(key := (name, low, high))
        if self is not None:
            return self
        self = super().__new__(cls)
        self.name, self.low, self.high = key
        self.text = name if name.isidentifier() else f"`{name}`"
        self.terms = {(self,): 1}
        self.symbols = frozenset((self,))
        self.bounds = (
            -math.inf if low is None else low,
            math.inf if high is None else bounds(high)[1],
        )
        self.depth = 0 if high is None else _depth_above([high])
        return _intern(key, self)

    def __reduce__(self) -> tuple[object, ...]:
        """Unpickling and copying must find the interned object."""
        return Symbol, (self.name, self.low, self.high)


class Operator(enum.Enum):
    FLOORDIV = "//"
    MIN = "min"
    MAX = "max"
    NONNEGATIVE = "nonnegative"
    """1 where the argument is at least zero, else 0."""
    BROADCAST = "broadcast"
    """The size to which sizes broadcast: the one that is not 1, if any."""

    __hash__ = object.__hash__  # Enum's own is a Python function, which is slow.


class Apply(Atom):
    """An operation that polynomials cannot express. Build one through `algebra`."""

    operator: Operator
    args: tuple[Dim, ...]

    def __new__(cls, operator: Operator, args: tuple[Dim, ...]) -> Apply:
        self: Apply | None = _interned.get(key := (operator, args))
        if self is not None:
            return self
        self = super().__new__(cls)
        self.operator, self.args = key
        if operator is Operator.FLOORDIV:
            self.text = f"({_operand_text(args[0])} // {_operand_text(args[1])})"
        else:
            self.text = f"{operator.value}({', '.join(map(str, args))})"
        self.terms = {(self,): 1}
        self.symbols = symbols(*args)
        self.bounds = apply_bounds(operator, [bounds(arg) for arg in args])
        self.depth = _depth_above(args)
        return _intern(key, self)

    def __reduce__(self) -> tuple[object, ...]:
        return Apply, (self.operator, self.args)


class Polynomial(Expr):
    """A sum of monomials. Most are intermediate results, so their properties are lazy."""

    def __new__(cls, nonzero: Terms) -> Polynomial:
        self: Polynomial | None = _interned.get(key := frozenset(nonzero.items()))
        if self is not None:
            return self
        self = super().__new__(cls)
        self.terms = nonzero
        return _intern(key, self)

    def __reduce__(self) -> tuple[object, ...]:
        return Polynomial, (dict(self.terms),)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*[atom.symbols for monomial in self.terms for atom in monomial])

    @cached_property
    def bounds(self) -> Interval:
        return polynomial_bounds(self, bounds)

    @cached_property
    def text(self) -> str:
        return polynomial_text(self, str)


def terms(dim: Dim) -> Terms:
    """Each monomial's coefficient. The constant term's monomial is `()`."""
    if isinstance(dim, int):
        return {(): dim} if dim else {}
    return dim.terms


def ordered_terms(dim: Dim) -> list[tuple[Monomial, int]]:
    """The terms in an order that does not depend on how `dim` was built, highest degree first."""
    return sorted(terms(dim).items(), key=lambda t: (-len(t[0]), [atom.text for atom in t[0]]))


def polynomial_text(dim: Dim, atom_text: Callable[[Atom], str]) -> str:
    parts = []
    for monomial, coefficient in ordered_terms(dim):
        names = [*map(atom_text, monomial)]
        if abs(coefficient) != 1 or not names:
            names.insert(0, str(abs(coefficient)))
        parts.append(("- " if coefficient < 0 else "+ ") + "*".join(names))
    text = " ".join(parts)
    return text[2:] if text[0] == "+" else "-" + text[2:]


def polynomial_bounds(dim: Dim, atom_bounds: Callable[[Atom], Interval]) -> Interval:
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms(dim).items():
        interval: Interval = (coefficient, coefficient)
        for atom in monomial:
            interval = _multiply_intervals(interval, atom_bounds(atom))
        low, high = low + interval[0], high + interval[1]
    return low, high


def from_terms(coefficients: Terms) -> Dim:
    return _from_nonzero({monomial: c for monomial, c in coefficients.items() if c})


def _from_nonzero(nonzero: Terms) -> Dim:
    if not nonzero:
        return 0
    if len(nonzero) == 1:
        [(monomial, coefficient)] = nonzero.items()
        if not monomial:
            return coefficient
        if len(monomial) == 1 and coefficient == 1:
            return monomial[0]
    return Polynomial(nonzero)


@functools.lru_cache(maxsize=MEMO_SIZE)
def _times(a: Expr, b: Dim) -> Dim:
    result: dict[Monomial, int] = {}
    for left, x in a.terms.items():
        for right, y in terms(b).items():
            monomial = _multiply(left, right)
            result[monomial] = result.get(monomial, 0) + x * y
    return from_terms(result)


@functools.lru_cache(maxsize=MEMO_SIZE)
def _add(a: Dim, b: Dim, scale: int) -> Dim:
    """`a + scale * b`."""
    result = dict(terms(a))
    for monomial, coefficient in terms(b).items():
        if summed := result.get(monomial, 0) + scale * coefficient:
            result[monomial] = summed
        else:
            del result[monomial]
    return _from_nonzero(result)


def total(dims: Iterable[Dim]) -> Dim:
    result: dict[Monomial, int] = {}
    for dim in dims:
        for monomial, coefficient in terms(dim).items():
            result[monomial] = result.get(monomial, 0) + coefficient
    return from_terms(result)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def factors(condition: Dim) -> tuple[Dim, ...]:
    """The conditions of which a condition (a 0 or 1) is the conjunction."""
    if isinstance(condition, Expr) and len(condition.terms) == 1:
        return next(iter(condition.terms))
    return () if condition == 1 else (condition,)


def symbols(*dims: Dim) -> frozenset[Symbol]:
    found: frozenset[Symbol] = frozenset()
    for dim in dims:
        if isinstance(dim, Expr):
            found = found | dim.symbols if found else dim.symbols
    return found


def bounds(dim: Dim) -> Interval:
    """Numbers, or infinities, between which `dim` lies."""
    return (dim, dim) if isinstance(dim, int) else dim.bounds


def atoms(dim: Dim) -> list[Atom]:
    """The distinct factors of `dim`'s monomials, the deepest first."""
    distinct = {atom: None for monomial in terms(dim) for atom in monomial}
    return sorted(distinct, key=lambda atom: (-atom.depth, atom.text))


def split(dim: Dim, atom: Atom) -> tuple[Dim, Dim]:
    """`(a, b)` with `dim == a * atom + b`, where no monomial of `b` has `atom` as a factor."""
    scaled: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in terms(dim).items():
        if atom in monomial:
            position = monomial.index(atom)
            scaled[monomial[:position] + monomial[position + 1 :]] = coefficient
        else:
            rest[monomial] = coefficient
    return from_terms(scaled), from_terms(rest)


def divide(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """`(q, r)` with `dividend == q * divisor + r`: long division, as far as it is exact."""
    leading, scale = ordered_terms(divisor)[0]
    quotient: Dim = 0
    for _ in range(_MAX_DIVISION_ROUNDS):
        part = {}
        for monomial, coefficient in terms(dividend).items():
            rest = list(monomial)
            for atom in leading:
                if atom in rest:
                    rest.remove(atom)
            if coefficient % scale == 0 and len(rest) + len(leading) == len(monomial):
                part[tuple(rest)] = coefficient // scale
        if not part:
            break
        step = from_terms(part)
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient, dividend


def linear(dim: Dim, symbol: Symbol) -> tuple[Dim, Dim] | None:
    """`(stride, offset)`, both free of `symbol`, if `dim == stride * symbol + offset`."""
    if isinstance(dim, int) or symbol not in dim.symbols:
        return 0, dim
    step, offset = split(dim, symbol)
    return None if symbol in symbols(step, offset) else (step, offset)


def stride(dim: Dim, symbol: Symbol) -> Dim | None:
    """How much `dim` grows with each step of `symbol`. None unless it is linear in `symbol`."""
    return (linear(dim, symbol) or (None,))[0]


def estimate(dim: Dim, size: int) -> int:
    """The value of `dim` if every symbol were `size`."""
    return evaluate(dim, dict.fromkeys(symbols(dim), size))


def evaluate(dim: Dim, values: Mapping[Symbol, int]) -> int:
    """The value of `dim`, computed without the simplifier."""
    if not isinstance(dim, Expr):
        return dim
    if isinstance(dim, Symbol):
        return values[dim]
    if not isinstance(dim, Apply):
        return sum(
            coefficient * math.prod(evaluate(atom, values) for atom in monomial)
            for monomial, coefficient in dim.terms.items()
        )
    return apply_to_numbers(dim.operator, [evaluate(arg, values) for arg in dim.args])


def apply_to_numbers(operator: Operator, args: Sequence[int]) -> int:
    match operator:
        case Operator.FLOORDIV:
            return args[0] // args[1] if args[1] else 0
        case Operator.MIN:
            return min(args)
        case Operator.MAX:
            return max(args)
        case Operator.NONNEGATIVE:
            return int(args[0] >= 0)
        case Operator.BROADCAST:
            return max(args) * min(1, *args)


def _multiply(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    # A condition is its own square.
    fresh = [a for a in right if not (a in left and a.bounds == (0, 1))]
    return tuple(sorted((*left, *fresh), key=_text_of))


def _operand_text(dim: Dim) -> str:
    return f"({dim})" if isinstance(dim, Polynomial) else str(dim)


def _depth_above(dims: Iterable[Dim]) -> int:
    return max((a.depth + 1 for dim in dims for m in terms(dim) for a in m), default=0)


def _multiply_intervals(a: Interval, b: Interval) -> Interval:
    if b[0] >= 0 and b[1] > 0 and a[0] == a[1] != 0:
        return (a[0] * b[0], a[0] * b[1]) if a[0] > 0 else (a[0] * b[1], a[0] * b[0])
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def apply_bounds(operator: Operator, args: list[Interval]) -> Interval:
    lows, highs = [low for low, _ in args], [high for _, high in args]
    match operator:
        case Operator.MIN:
            return min(lows), min(highs)
        case Operator.MAX:
            return max(lows), max(highs)
        case Operator.NONNEGATIVE:
            return 0, 1
        case Operator.BROADCAST:
            return min(lows), max(highs)
        case Operator.FLOORDIV:
            return _quotient_bounds(*args)


def _quotient_bounds(dividend: Interval, divisor: Interval) -> Interval:
    if divisor[0] < 0:
        largest = max(abs(dividend[0]), abs(dividend[1]))
        return -largest, largest
    smallest = max(divisor[0], 1)
    low, high = (x // smallest if isinstance(x, int) else x for x in dividend)
    if divisor[0] == divisor[1]:
        return low, high
    return min(low, 0), max(high, 0)
