"""Collects one function's instructions, and computes sizes in integer registers."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager

from lissom.compiler import sym
from lissom.compiler.sym import Apply, Dim, Expr, Operator, Symbol
from lissom.runtime.program import Instruction, IntReg, Label, Operand, Reg

Integer = IntReg | int


class BytecodeBuilder:
    def __init__(self) -> None:
        self._instructions: list[Instruction] = []
        self._targets: list[int] = []
        self._registers = 0
        self._int_registers = 0
        self._sizes: ChainMap[Expr, Integer] = ChainMap()

    def add(self, opcode: str, *operands: Operand) -> None:
        self._instructions.append(Instruction(opcode, operands))

    def register(self) -> Reg:
        self._registers += 1
        return Reg(self._registers - 1)

    def int_register(self) -> IntReg:
        self._int_registers += 1
        return IntReg(self._int_registers - 1)

    def new(self, opcode: str, *operands: Operand) -> Reg:
        """An instruction that makes an object."""
        result = self.register()
        self.add(opcode, result, *operands)
        return result

    def integer(self, opcode: str, *operands: Operand) -> IntReg:
        result = self.int_register()
        self.add(opcode, result, *operands)
        return result

    def label(self) -> Label:
        """A jump target, to be given its place by `mark`."""
        self._targets.append(-1)
        return Label(len(self._targets) - 1)

    def mark(self, label: Label) -> None:
        self._targets[label.index] = len(self._instructions)

    def finish(self) -> tuple[Instruction, ...]:
        def resolve(operand: Operand) -> Operand:
            return Label(self._targets[operand.index]) if isinstance(operand, Label) else operand

        return tuple(
            Instruction(i.opcode, tuple(map(resolve, i.operands))) for i in self._instructions
        )

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Encloses code that may not run, so that later code does not reuse its sizes."""
        self._sizes = self._sizes.new_child()
        yield
        self._sizes = self._sizes.parents

    def knows(self, symbol: Symbol) -> bool:
        return symbol in self._sizes

    def bind(self, symbol: Symbol, value: Integer) -> None:
        self._sizes[symbol] = value

    def size(self, dim: Dim) -> Integer:
        if isinstance(dim, int):
            return dim
        if dim not in self._sizes:
            assert not isinstance(dim, Symbol), f"{dim} is not bound"
            self._sizes[dim] = self._apply(dim) if isinstance(dim, Apply) else self._polynomial(dim)
        return self._sizes[dim]

    def sizes(self, dims: tuple[Dim, ...]) -> tuple[Integer, ...]:
        return tuple(map(self.size, dims))

    def plus(self, a: Integer, b: Integer) -> Integer:
        return b if a == 0 else self.integer("add", a, b)

    def _chain(self, opcode: str, dims: list[Dim]) -> Integer:
        return functools.reduce(lambda a, b: self.integer(opcode, a, b), map(self.size, dims))

    def _polynomial(self, dim: Expr) -> Integer:
        terms = sym.ordered_terms(dim)
        if len(terms) > 1:
            return self._chain("add", [sym.product(monomial) * c for monomial, c in terms])
        [(monomial, coefficient)] = terms
        if coefficient == 1:
            return self._chain("mul", list(monomial))
        return self._chain("mul", [sym.product(monomial), coefficient])

    def _apply(self, dim: Apply) -> Integer:
        match dim.operator:
            case Operator.NONNEGATIVE:
                # Comparing two sides is shorter than subtracting them, and cannot overflow.
                terms = sym.ordered_terms(dim.args[0] + 1)
                above, below = (
                    sym.total(sym.product(m) * (sign * c) for m, c in terms if sign * c > 0)
                    for sign in (1, -1)
                )
                return self.integer("less", self.size(below), self.size(above))
            case Operator.BROADCAST:
                return self.size(sym.expand_broadcast(dim))
            case Operator.FLOORDIV | Operator.MIN | Operator.MAX:
                return self._chain(dim.operator.name.lower(), list(dim.args))
