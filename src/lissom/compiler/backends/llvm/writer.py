"""Writes LLVM IR as text, which is several times quicker than building llvmlite's objects."""

from __future__ import annotations

import struct
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from lissom.compiler.loop.narrow import NARROW, bit_pattern
from lissom.compiler.loop.scalar import BOOL, F32, F64, I32, I64, DType


def element_type(dtype: DType) -> str:
    """A narrow dtype is the integer of its bits."""
    if dtype in (F32, F64):
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def type_text(dtype: DType, width: int) -> str:
    return element_type(dtype) if width == 1 else f"<{width} x {element_type(dtype)}>"


def type_suffix(dtype: DType, width: int) -> str:
    """How a type is spelled in the name of an intrinsic."""
    element = f"f{8 * dtype.itemsize}" if dtype in (F32, F64) else element_type(dtype)
    return element if width == 1 else f"v{width}{element}"


@dataclass(frozen=True, slots=True)
class Register:
    """An LLVM value. In a vector loop, one of width 1 is the same in every lane."""

    name: str
    dtype: DType
    width: int = 1
    literal: float | None = None

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(value: float, dtype: DType = I64) -> Register:
    if dtype in NARROW:
        return Register(str(bit_pattern(value, dtype)), dtype, literal=value)
    if dtype.kind == "f":
        return Register(f"0x{struct.pack('>d', value).hex()}", dtype, literal=value)
    return Register(str(int(value)), dtype, literal=value)


def lane_numbers(numbers: Sequence[int], dtype: DType = I32) -> Register:
    listed = ", ".join(f"{element_type(dtype)} {number}" for number in numbers)
    return Register(f"<{listed}>", dtype, len(numbers))


class Writer:
    """The body of one function."""

    def __init__(self, declarations: dict[str, None], features: Sequence[str] = ()) -> None:
        self.features = features
        """The CPU features that the code may use."""
        self._declarations = declarations
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._block = "entry"
        self.known: ChainMap[Hashable, Register] = ChainMap()
        """Values computed so far that dominate the current line."""

    def text(self, header: str) -> str:
        return "\n".join([f"{header} {{", "entry:", *self._allocas, *self._lines, "}", ""])

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def name(self, instruction: str) -> str:
        """Writes an instruction, and gives the name of its result."""
        name = self.fresh()
        self._lines.append(f"  {name} = {instruction}")
        return name

    def alloca(self, dtype: DType, count: int) -> str:
        name = self.fresh()
        self._allocas.append(f"  {name} = alloca [{count} x {element_type(dtype)}], align 64")
        return name

    def intrinsic(self, result: str, name: str, *args: object) -> str:
        """Calls `llvm.<name>` with arguments that print as a type and a value."""
        types = ", ".join(_type_of(str(arg)) for arg in args)
        self._declarations[f"declare {result} @llvm.{name}({types})"] = None
        instruction = f"call {result} @llvm.{name}({', '.join(map(str, args))})"
        if result == "void":
            self.line(instruction)
            return ""
        return self.name(instruction)

    def splat(self, value: Register, width: int) -> Register:
        if value.width == width:
            return value
        if value.literal is not None:
            return Register(f"splat ({value})", value.dtype, width)
        vector = type_text(value.dtype, width)
        first = self.name(f"insertelement {vector} poison, {value}, i32 0")
        zeros = f"<{width} x i32> zeroinitializer"
        name = self.name(f"shufflevector {vector} {first}, {vector} poison, {zeros}")
        return Register(name, value.dtype, width)

    def unify(self, *values: Register) -> list[Register]:
        width = max(value.width for value in values)
        return [self.splat(value, width) for value in values]

    def binary(self, opcode: str, a: Register, b: Register) -> Register:
        a, b = self.unify(a, b)
        dtype = BOOL if opcode.startswith(("icmp", "fcmp")) else a.dtype
        return Register(self.name(f"{opcode} {a}, {b.name}"), dtype, a.width)

    def select(self, condition: Register, then: Register, otherwise: Register) -> Register:
        condition, then, otherwise = self.unify(condition, then, otherwise)
        name = self.name(f"select {condition}, {then}, {otherwise}")
        return Register(name, then.dtype, then.width)

    def convert(self, opcode: str, value: Register, dtype: DType) -> Register:
        name = self.name(f"{opcode} {value} to {type_text(dtype, value.width)}")
        return Register(name, dtype, value.width)

    def function(self, name: str, *args: Register) -> Register:
        """An intrinsic whose arguments and result have one type."""
        first, *rest = self.unify(*args)
        full_name = f"{name}.{type_suffix(first.dtype, first.width)}"
        return Register(
            self.intrinsic(first.type, full_name, first, *rest), first.dtype, first.width
        )

    def extract(self, value: Register, lane: Register) -> Register:
        if value.width == 1:
            return value
        return Register(self.name(f"extractelement {value}, {lane}"), value.dtype)

    def shuffle(self, value: Register, lanes: Sequence[int]) -> Register:
        if len(lanes) == 1:
            return self.extract(value, constant(lanes[0]))
        name = self.name(f"shufflevector {value}, {value.type} poison, {lane_numbers(lanes)}")
        return Register(name, value.dtype, len(lanes))

    def permute(self, a: Register, b: Register, lanes: Sequence[int]) -> Register:
        """A shuffle of two vectors, in which `b`'s lanes are numbered after `a`'s."""
        name = self.name(f"shufflevector {a}, {b}, {lane_numbers(lanes)}")
        return Register(name, a.dtype, len(lanes))

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def branch(
        self,
        condition: Register,
        then: Callable[[], Register | None],
        otherwise: Callable[[], Register | None] = lambda: None,
        *,
        is_rare: bool = False,
    ) -> Register | None:
        """Runs one of two pieces of code. If both give a value, of one type, so does this."""
        labels, end = (self.fresh("then"), self.fresh("else")), self.fresh("end")
        self.line(
            f"br {condition}, label %{labels[0]}, label %{labels[1]}" + ", !prof !0" * is_rare
        )
        arrivals = []
        for label, write in zip(labels, (then, otherwise), strict=True):
            self._start(label)
            with self.scope():
                value = write()
            arrivals.append((value, self._block))
            self.line(f"br label %{end}")
        self._start(end)
        (a, from_a), (b, from_b) = arrivals
        if a is None or b is None:
            return None
        name = self.name(f"phi {a.type} [{a.name}, %{from_a}], [{b.name}, %{from_b}]")
        return Register(name, a.dtype, a.width)

    def choose(
        self, condition: Register, then: Callable[[], Register], otherwise: Callable[[], Register]
    ) -> Register:
        """Like `select`, but only the chosen value is computed."""
        result = self.branch(condition, then, otherwise)
        assert result is not None
        return result

    def return_if(self, condition: Register, status: Register | Callable[[], Register]) -> None:
        leave, stay = self.fresh("leave"), self.fresh("stay")
        self.line(f"br {condition}, label %{leave}, label %{stay}, !prof !0")
        self._start(leave)
        self.line(f"ret {status() if callable(status) else status}")
        self._start(stay)

    def loop(self, start: Register, stop: Register, body: Callable[[Register], None]) -> None:
        top, latch, end = self.fresh("loop"), self.fresh("next"), self.fresh("end")
        following = self.fresh()
        self.line(f"br {self.binary('icmp slt', start, stop)}, label %{top}, label %{end}")
        before = self._block
        self._start(top)
        counter = self.name(f"phi i64 [{start.name}, %{before}], [{following}, %{latch}]")
        with self.scope():
            body(Register(counter, I64))
        self.line(f"br label %{latch}")
        self._start(latch)
        self.line(f"{following} = add nuw nsw i64 {counter}, 1")
        more = self.binary("icmp slt", Register(following, I64), stop)
        self.line(f"br {more}, label %{top}, label %{end}")
        self._start(end)

    def loop_while(self, condition: Callable[[], Register], body: Callable[[], None]) -> None:
        test, top, end = self.fresh("test"), self.fresh("loop"), self.fresh("end")
        self.line(f"br label %{test}")
        self._start(test)
        with self.scope():
            self.line(f"br {condition()}, label %{top}, label %{end}")
            self._start(top)
            body()
        self.line(f"br label %{test}")
        self._start(end)


UNLIKELY = '!0 = !{!"branch_weights", i32 1, i32 100000}'
"""The metadata that `return_if` refers to."""


def _type_of(typed_value: str) -> str:
    end = typed_value.index(">") + 1 if typed_value.startswith("<") else typed_value.index(" ")
    return typed_value[:end]
