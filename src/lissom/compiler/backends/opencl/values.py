"""Scalar expressions in OpenCL C."""

from __future__ import annotations

from collections.abc import Mapping

from lissom.compiler import sym
from lissom.compiler.backends.opencl.arithmetic import call_text, literal_text, type_name
from lissom.compiler.backends.opencl.expansions import expanded
from lissom.compiler.backends.opencl.indices import Indices
from lissom.compiler.backends.opencl.writer import Writer
from lissom.compiler.loop import scalar
from lissom.compiler.loop.scalar import BOOL, Buffer, Fn, Scalar
from lissom.compiler.loop.statements import Store
from lissom.compiler.sym import Dim, Symbol

ALIGNMENT = 64
"""The alignment, in bytes, of the arrays that a kernel declares."""

_OF_VECTORS = (Fn.ADD, Fn.SUB, Fn.MUL, Fn.MULADD)
_WIDTHS = (2, 4, 8, 16)


class Values:
    def __init__(
        self, writer: Writer, indices: Indices, names: Mapping[Buffer, str], failures: list[str]
    ) -> None:
        self._writer, self._indices, self._names, self._failures = writer, indices, names, failures
        self._statement = 0
        self.spaces: dict[Buffer, str] = {}
        """The address space of each array that the kernel declares."""

    def statement(self, node: Scalar) -> str:
        """The value for a new statement, before which memory may have changed."""
        self._statement += 1
        return self._value(expanded(node))

    def store(self, store: Store) -> None:
        value = self.statement(store.value)
        self._writer.line(f"{self._element(store.buffer, store.index)} = {value};")

    def store_vector(self, store: Store, lane: Symbol, width: int) -> None:
        value, type_ = store.value, f"{type_name(store.buffer.dtype)}{width}"

        def vector(buffer: Buffer, index: Dim) -> str:
            first = f"&{self._element(buffer, sym.substitute(index, {lane: 0}))}"
            if self._is_aligned(buffer, index, lane, width):
                return f"*({self.spaces[buffer]} {type_}*){first}"
            return f"vload{width}(0, {first})"

        names: dict[Scalar, str] = {}
        for node in scalar.walk(value):
            if isinstance(node, scalar.Call):
                text = call_text(node.fn, node.dtype, node.dtype, *(names[x] for x in node.args))
            else:
                assert isinstance(node, scalar.Load)
                is_shared = lane not in sym.symbols(*node.index)
                text = self._compute(node) if is_shared else vector(node.buffer, *node.index)
            names[node] = self._writer.name(type_, text)
        self._writer.line(f"{vector(store.buffer, store.index)} = {names[value]};")

    def fits_vector(self, store: Store, lane: Symbol, width: int) -> bool:
        """Whether it is plain arithmetic on neighbouring floats."""

        def is_plain(node: Scalar) -> bool:
            if isinstance(node, scalar.Load):
                return sym.stride(node.index[0], lane) in (0, 1)
            return isinstance(node, scalar.Call) and node.fn in _OF_VECTORS

        return (
            store.value.dtype.kind == "f"
            and self._is_aligned(store.buffer, store.index, lane, width)
            and all(map(is_plain, scalar.walk(store.value)))
        )

    def _is_aligned(self, buffer: Buffer, index: Dim, lane: Symbol, width: int) -> bool:
        stride, start = sym.linear(index, lane) or (None, 0)
        is_vector = width in _WIDTHS and width * buffer.dtype.itemsize <= ALIGNMENT
        return is_vector and stride == 1 and buffer in self.spaces and sym.mod(start, width) == 0

    def _element(self, buffer: Buffer, index: Dim) -> str:
        """The copies of unrolled loops share one address, to which each adds a constant."""
        name, (start, offset) = self._names[buffer], self._indices.split(index)
        if start == 0 or offset == 0:
            return f"{name}[{self._indices.value(index)}]"
        return f"({name} + {self._indices.value(start)})[{self._indices.value(offset)}]"

    def _value(self, node: Scalar) -> str:
        if isinstance(node, scalar.Literal):
            return literal_text(node.value, node.dtype)
        key, known = (self._statement, node), self._writer.known
        if key not in known:
            known[key] = self._writer.name(type_name(node.dtype), self._compute(node))
        return known[key]

    def _compute(self, node: Scalar) -> str:
        match node:
            case scalar.Index():
                return self._indices.value(node.dim)
            case scalar.Load():
                return self._element(node.buffer, node.index[0]) + " != 0" * (node.dtype == BOOL)
            case scalar.Call():
                args = map(self._value, node.args)
                return call_text(node.fn, node.dtype, node.args[-1].dtype, *args)
            case scalar.Guard():
                condition = self._indices.condition(node.condition)
                result = self._writer.name(type_name(node.dtype), "0")
                with self._writer.block(f"if ({condition})"):
                    self._assign(result, node.then)
                with self._writer.block("else"):
                    self._assign(result, node.otherwise)
                return result
            case scalar.Bind():
                # After a failed check an item skips the element. It cannot return, since others may
                # wait for it at a barrier.
                index, result = (
                    self._value(node.value),
                    self._writer.name(type_name(node.dtype), "0"),
                )
                with self._writer.block("if (!has_failed)"):
                    self._indices.bind(node.symbol, index)
                    self._assign(result, node.body)
                return result
            case scalar.Check():
                self._check(node)
                return self._value(node.value)
        raise AssertionError(node)

    def _assign(self, name: str, node: Scalar) -> None:
        self._writer.line(f"{name} = {self._value(node)};")

    def _check(self, node: scalar.Check) -> None:
        if node.message not in self._failures:
            self._failures.append(node.message)
        status, holds = self._failures.index(node.message) + 1, self._value(node.condition)
        first, second, *_ = [*map(self._value, node.details), "0", "0"]
        with self._writer.block(f"if (!{holds} && !has_failed)"):
            self._writer.line(f"report(flag, {status}, site, {first}, {second});")
            self._writer.line("has_failed = true;")
