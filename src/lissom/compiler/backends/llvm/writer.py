"""Writes LLVM IR as text, which is several times quicker than building llvmlite's objects."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from lissom.compiler.backends.llvm.hoisting import Loop, hoist
from lissom.compiler.loop.narrow import NARROW, bit_pattern
from lissom.compiler.loop.scalar import BOOL, F32, F64, I32, I64, DType


@functools.cache
def element_type(dtype: DType) -> str:
    """A narrow dtype is the integer of its bits."""
    if dtype in (F32, F64):
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


@functools.cache
def type_text(dtype: DType, width: int) -> str:
    return element_type(dtype) if width == 1 else f"<{width} x {element_type(dtype)}>"


@functools.cache
def type_suffix(dtype: DType, width: int) -> str:
    """How a type is spelled in the name of an intrinsic."""
    element = f"f{8 * dtype.itemsize}" if dtype in (F32, F64) else element_type(dtype)
    return element if width == 1 else f"v{width}{element}"


class Register:
    """An LLVM value. In a vector loop, one of width 1 is the same in every lane."""

    __slots__ = ("dtype", "literal", "name", "type", "width")

    def __init__(
        self, name: str, dtype: DType, width: int = 1, literal: float | None = None
    ) -> None:
        self.name, self.dtype, self.width, self.literal = name, dtype, width, literal
        self.type = type_text(dtype, width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(value: float, dtype: DType = I64) -> Register:
    if dtype in NARROW:
        return Register(str(bit_pattern(value, dtype)), dtype, literal=value)
    if dtype.kind == "f":
        return Register(f"0x{struct.pack('>d', value).hex()}", dtype, literal=value)
    return Register(str(int(value)), dtype, literal=value)


def lane_numbers(numbers: Sequence[int], dtype: DType = I32) -> Register:
    element = element_type(dtype)
    listed = f", {element} ".join(map(str, numbers))
    return Register(f"<{element} {listed}>", dtype, len(numbers))


@functools.cache
def lane_range(width: int, dtype: DType) -> Register:
    return lane_numbers(range(width), dtype)


_DIVISIONS = frozenset(("udiv", "urem", "sdiv", "srem"))
_Variables: TypeAlias = dict[tuple[Hashable, int], Register]
"""By owner, such as a buffer in registers, and position in it."""


class Writer:
    """The body of one function, in SSA form, without repeated or loop-invariant computations."""

    def __init__(self, declarations: dict[str, None], features: Sequence[str] = ()) -> None:
        self.features = features
        """The CPU features that the code may use."""
        self._declarations = declarations
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._block = "entry"
        self.known: dict[Hashable, Register] = {}
        """Values computed so far that dominate the current line, in the order of their lines."""
        self._numbered: dict[Hashable, str] = {}
        """The same for the results of pure instructions, by the instruction's text."""
        self.variables: _Variables = {}
        """The current value of each mutable variable. Branches and loops join them with phis."""
        self.loops_started = 0
        self._loops: list[Loop] = []
        """The enclosing loops that instructions may be hoisted from, the outermost first."""
        self._last_branch = self._last_check = 0
        """The count of values at the innermost branch that leads here, and at the last return."""

    def text(self, header: str) -> str:
        return "\n".join([f"{header} {{", "entry:", *self._allocas, *self._lines, "}", ""])

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def name(self, instruction: str) -> str:
        """Writes an instruction, and gives the name of its result."""
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def pure(self, instruction: str, *, may_trap: bool = False) -> str:
        """Like `name`, for a result that depends only on the operands, and so may be reused."""
        name = self._numbered.get(instruction)
        if name is None:
            name = hoist(instruction, self._loops, self._fence() if may_trap else 0)
            name = name or self.name(instruction)
            self._numbered[instruction] = name
        return name

    def load(self, instruction: str, buffer: Hashable) -> str:
        """Like `name`, for a result that depends only on the operands and on `buffer`."""
        return hoist(instruction, self._loops, self._fence(), buffer) or self.name(instruction)

    def _fence(self) -> int:
        """Loops numbered from here on always reach this line, so what may trap can leave them."""
        return max(self._last_branch, self._last_check)

    def alloca(self, dtype: DType, count: int) -> str:
        name = self.fresh("%stack")
        self._allocas.append(f"  {name} = alloca [{count} x {element_type(dtype)}], align 64")
        return name

    def intrinsic(self, result: str, name: str, *args: object, reads: Hashable = None) -> str:
        """Calls `llvm.<name>` with arguments that print as a type and a value.

        One that has a result must be pure, apart from the buffer that it `reads`.
        """
        types = ", ".join(_type_of(str(arg)) for arg in args)
        self._declarations[f"declare {result} @llvm.{name}({types})"] = None
        instruction = f"call {result} @llvm.{name}({', '.join(map(str, args))})"
        if result == "void":
            self.line(instruction)
            return ""
        return self.pure(instruction) if reads is None else self.load(instruction, reads)

    def splat(self, value: Register, width: int) -> Register:
        if value.width == width:
            return value
        if value.literal is not None:
            return Register(f"splat ({value})", value.dtype, width)
        vector = type_text(value.dtype, width)
        first = self.pure(f"insertelement {vector} poison, {value.type} {value.name}, i32 0")
        zeros = f"<{width} x i32> zeroinitializer"
        name = self.pure(f"shufflevector {vector} {first}, {vector} poison, {zeros}")
        return Register(name, value.dtype, width)

    def unify(self, *values: Register) -> list[Register]:
        width = max([value.width for value in values])
        return [x if x.width == width else self.splat(x, width) for x in values]

    def binary(self, opcode: str, a: Register, b: Register) -> Register:
        may_trap = opcode in _DIVISIONS and (b.literal is None or b.literal <= 0)
        if a.width != b.width:
            a, b = self.unify(a, b)
        dtype = BOOL if opcode.startswith(("icmp", "fcmp")) else a.dtype
        name = self.pure(f"{opcode} {a.type} {a.name}, {b.name}", may_trap=may_trap)
        return Register(name, dtype, a.width)

    def select(self, condition: Register, then: Register, otherwise: Register) -> Register:
        condition, then, otherwise = self.unify(condition, then, otherwise)
        name = self.pure(f"select {condition}, {then}, {otherwise}")
        return Register(name, then.dtype, then.width)

    def convert(self, opcode: str, value: Register, dtype: DType) -> Register:
        name = self.pure(f"{opcode} {value} to {type_text(dtype, value.width)}")
        return Register(name, dtype, value.width)

    def function(self, name: str, *args: Register) -> Register:
        """A pure intrinsic whose arguments and result have one type."""
        unified = self.unify(*args)
        first = unified[0]
        type_, callee = first.type, f"@llvm.{name}.{type_suffix(first.dtype, first.width)}"
        self._declarations[f"declare {type_} {callee}({', '.join([type_] * len(args))})"] = None
        operands = f", {type_} ".join([x.name for x in unified])
        result = self.pure(f"call {type_} {callee}({type_} {operands})")
        return Register(result, first.dtype, first.width)

    def extract(self, value: Register, lane: Register) -> Register:
        if value.width == 1:
            return value
        return Register(self.pure(f"extractelement {value}, {lane}"), value.dtype)

    def shuffle(self, value: Register, lanes: Sequence[int]) -> Register:
        if len(lanes) == 1:
            return self.extract(value, constant(lanes[0]))
        name = self.pure(f"shufflevector {value}, {value.type} poison, {lane_numbers(lanes)}")
        return Register(name, value.dtype, len(lanes))

    def permute(self, a: Register, b: Register, lanes: Sequence[int]) -> Register:
        """A shuffle of two vectors, in which `b`'s lanes are numbered after `a`'s."""
        name = self.pure(f"shufflevector {a}, {b}, {lane_numbers(lanes)}")
        return Register(name, a.dtype, len(lanes))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forgets, at its end, the values that were computed within it."""
        known, numbered = len(self.known), len(self._numbered)
        yield
        for _ in range(len(self.known) - known):
            self.known.popitem()
        for _ in range(len(self._numbered) - numbered):
            self._numbered.popitem()

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    @contextmanager
    def _conditional(self, *, is_rare: bool = False) -> Iterator[None]:
        """The scope of code that may not run. Rare code takes no registers from its loops."""
        outer = self._last_branch, self._loops
        self._last_branch, self._loops = self._count, [] if is_rare else self._loops
        with self.scope():
            yield
        self._last_branch, self._loops = outer

    @contextmanager
    def skippable(self) -> Iterator[Callable[[Register], None]]:
        """Gives a function that skips the rest of this context, unless its condition holds."""
        end, arrivals = self.fresh("end"), []

        def skip_unless(condition: Register) -> None:
            then = self.fresh("then")
            self.line(f"br {condition}, label %{then}, label %{end}")
            arrivals.append((dict(self.variables), self._block))
            self._start(then)
            self._last_branch = self._count

        with self._conditional():
            yield skip_unless
        if arrivals:
            self.line(f"br label %{end}")
            self._join(end, [*arrivals, (self.variables, self._block)])

    def branch(
        self,
        condition: Register,
        then: Callable[[], None],
        otherwise: Callable[[], None],
        *,
        is_rare: bool = False,
    ) -> None:
        labels, end = (self.fresh("then"), self.fresh("else")), self.fresh("end")
        self.line(
            f"br {condition}, label %{labels[0]}, label %{labels[1]}" + ", !prof !0" * is_rare
        )
        arrivals, before = [], self.variables
        for label, write in zip(labels, (then, otherwise), strict=True):
            self._start(label)
            self.variables = dict(before)
            with self._conditional(is_rare=is_rare and write is then):
                write()
            arrivals.append((self.variables, self._block))
            self.line(f"br label %{end}")
        self._join(end, arrivals)

    def _join(self, label: str, arrivals: Sequence[tuple[_Variables, str]]) -> None:
        """Starts a block where paths meet. A variable that some path has not set is undefined."""
        self._start(label)
        self.variables = {}
        paths, blocks = zip(*arrivals, strict=True)
        for key, first in paths[0].items():
            values = [variables[key] for variables in paths if key in variables]
            if values.count(first) == len(paths):
                self.variables[key] = first
            elif len(values) == len(paths):
                name = self.name(_phi(values, blocks))
                self.variables[key] = Register(name, first.dtype, first.width)

    def choose(
        self, condition: Register, then: Callable[[], Register], otherwise: Callable[[], Register]
    ) -> Register:
        """Like `select`, but only the chosen value is computed."""
        key = self.fresh(), 0

        def assign(compute: Callable[[], Register]) -> None:
            self.variables[key] = compute()

        self.branch(condition, lambda: assign(then), lambda: assign(otherwise))
        return self.variables.pop(key)

    def return_if(self, condition: Register, status: Register | Callable[[], Register]) -> None:
        leave, stay = self.fresh("leave"), self.fresh("stay")
        self.line(f"br {condition}, label %{leave}, label %{stay}, !prof !0")
        self._start(leave)
        with self._conditional(is_rare=True):
            self.line(f"ret {status() if callable(status) else status}")
        self._start(stay)
        self._last_check = self._count

    @contextmanager
    def _loop_header(
        self, label: str, changes: Container[object], counter: Hashable = None
    ) -> Iterator[None]:
        """Starts a block that the last block written within this context jumps back to."""
        before, initial, loop = self._block, self.variables, Loop(self._count, changes)
        preheader = len(self._lines)
        self.line(f"br label %{label}")
        self._start(label)
        self.loops_started += 1
        carried = {
            key: Register(self.fresh(), value.dtype, value.width)
            for key, value in initial.items()
            if key[0] in changes or key[0] is counter
        }
        self.variables, header = initial | carried, len(self._lines)
        self._loops.append(loop)
        with self.scope():
            yield
        self._loops.pop()
        self._lines[header:header] = [
            f"  {phi.name} = {_phi((initial[key], self.variables[key]), (before, self._block))}"
            for key, phi in carried.items()
        ]
        self._lines[preheader:preheader] = [
            f"  {name} = {instruction}" for instruction, name in loop.preheader.items()
        ]

    def loop(
        self,
        start: Register,
        stop: Register,
        changes: Container[object],
        body: Callable[[Register], None],
    ) -> None:
        """`changes` has every buffer and every owner of variables that `body` writes."""
        first, last = start.literal, stop.literal
        if first is None or last is None or first >= last:
            with self.skippable() as skip_unless:
                skip_unless(self.binary("icmp slt", start, stop))
                self._loop_at_least_once(start, stop, changes, body)
        elif last - first == 1:
            body(start)
        else:
            self._loop_at_least_once(start, stop, changes, body)

    def _loop_at_least_once(
        self,
        start: Register,
        stop: Register,
        changes: Container[object],
        body: Callable[[Register], None],
    ) -> None:
        top, end = self.fresh("loop"), self.fresh("end")
        self.variables = {**self.variables, (top, 0): start}
        with self._loop_header(top, changes, top):
            counter = self.variables[top, 0]
            body(counter)
            following = Register(self.name(f"add nuw nsw {counter}, 1"), I64)
            self.variables[top, 0] = following
            self.line(f"br {self.binary('icmp ne', following, stop)}, label %{top}, label %{end}")
        del self.variables[top, 0]
        self._start(end)

    def loop_while(
        self,
        condition: Callable[[], Register],
        changes: Container[object],
        body: Callable[[], None],
    ) -> None:
        test, top, end = self.fresh("test"), self.fresh("loop"), self.fresh("end")
        with self._loop_header(test, changes):
            self.line(f"br {condition()}, label %{top}, label %{end}")
            at_exit = dict(self.variables)
            self._start(top)
            with self._conditional():
                body()
            self.line(f"br label %{test}")
        self.variables = at_exit
        self._start(end)


UNLIKELY = '!0 = !{!"branch_weights", i32 1, i32 100000}'
"""The metadata that `return_if` refers to."""


def _phi(values: Sequence[Register], blocks: Sequence[str]) -> str:
    sources = [f"[{x.name}, %{block}]" for x, block in zip(values, blocks, strict=True)]
    return f"phi {values[0].type} {', '.join(sources)}"


def _type_of(typed_value: str) -> str:
    end = typed_value.index(">") + 1 if typed_value.startswith("<") else typed_value.index(" ")
    return typed_value[:end]
