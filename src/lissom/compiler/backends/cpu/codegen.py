"""A procedure as an LLVM module, in the calling convention of docs/internals/bytecode.md."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from lissom.compiler import sym
from lissom.compiler.backends.cpu.target import CpuTarget
from lissom.compiler.backends.llvm import registers
from lissom.compiler.backends.llvm.indices import Indices
from lissom.compiler.backends.llvm.memory import SCALAR, Lanes, Memory, stored_dtype
from lissom.compiler.backends.llvm.shuffles import pick_lanes, transposed
from lissom.compiler.backends.llvm.values import Values
from lissom.compiler.backends.llvm.writer import UNLIKELY, Register, Writer, constant, lane_range
from lissom.compiler.loop.scalar import I32, I64, Buffer, Scalar
from lissom.compiler.loop.schedule import ScheduleError
from lissom.compiler.loop.stage import THREADS
from lissom.compiler.loop.statements import (
    Allocate,
    Body,
    For,
    If,
    Let,
    LoopKind,
    Parallel,
    PrefetchHint,
    Procedure,
    Scope,
    Statement,
    Store,
    While,
)
from lissom.compiler.loop.strides import SHORT_STRIDE
from lissom.compiler.sym import Dim, Symbol

ENTRY = "kernel"
_ALIGNMENT = 64
_TINY_CYCLES = 2000
"""A step up to this long is called directly, since the thread pool's overhead would show."""
_MAX_STACK_BUFFER_BYTES = 1024
"""LLVM can keep a buffer on the stack in registers. Larger ones go in the thread's scratch."""


def kernel_module(procedure: Procedure, target: CpuTarget, failures: list[str]) -> str:
    """`failures` has the message for each status from 1 on, and gains those that it lacks."""
    if any(step.items > 1 for step in procedure.steps):
        raise ScheduleError("a CPU has no work-groups to spread a loop over")
    declarations: dict[str, None] = {}
    functions = [_entry(procedure, Writer(declarations))]
    for number, step in enumerate(procedure.steps):
        functions.append(_task(procedure, number, Writer(declarations)))
        writer = Writer(declarations, target.features)
        functions.append(_StepWriter(procedure, step, target, writer, failures).text(number))
    attributes = f"attributes #0 = {{ nounwind {target.llvm_attributes} }}"
    return "\n".join([*functions, *declarations, attributes, UNLIKELY])


def _sizes(procedure: Procedure) -> tuple[Symbol, ...]:
    return (*procedure.sizes, THREADS)


def _argument(writer: Writer, type_: str, position: int) -> str:
    slot = writer.name(f"getelementptr i64, ptr %args, i64 {position}")
    return writer.name(f"load {type_}, ptr {slot}")


def _read_sizes(procedure: Procedure, writer: Writer) -> Indices:
    indices = Indices(writer)
    for position, size in enumerate(_sizes(procedure), len(procedure.buffers)):
        indices.define(size, Register(_argument(writer, "i64", position), I64))
    return indices


def _entry(procedure: Procedure, writer: Writer) -> str:
    indices = _read_sizes(procedure, writer)
    empty = writer.binary("icmp eq", indices.value(procedure.output.shape[0]), constant(0))
    writer.return_if(empty, constant(0, I32))
    for number, step in enumerate(procedure.steps):
        count, scratch = sym.product(step.extents), sym.total(_scratch(step.body).values())
        if scratch == 0 and sym.bounds(step.cycles)[1] <= _TINY_CYCLES:
            detail = writer.name("getelementptr ptr, ptr %context, i64 1")
            tasks = f"i64 0, {indices.value(count)}"
            call = f"call i32 @task{number}(ptr %args, {tasks}, ptr null, ptr {detail})"
        else:
            counts = ", ".join(str(indices.value(n)) for n in (count, step.cycles, scratch))
            parallel_for = writer.name("load ptr, ptr %context")
            call = f"call i32 {parallel_for}(ptr %context, ptr @task{number}, ptr %args, {counts})"
        status = Register(writer.name(call), I32)
        writer.return_if(writer.binary("icmp ne", status, constant(0, I32)), status)
    writer.line("ret i32 0")
    return writer.text(f"define i32 @{ENTRY}(ptr %args, ptr %context) #0")


def _task(procedure: Procedure, number: int, writer: Writer) -> str:
    """Unpacks the arguments and calls the step, whose parameters can then be `noalias`."""
    indices = _read_sizes(procedure, writer)
    pointers = [_argument(writer, "ptr", n) for n in range(len(procedure.buffers))]
    offset: Dim = 0
    for size in _scratch(procedure.steps[number].body).values():
        pointers.append(writer.name(f"getelementptr i8, ptr %scratch, {indices.value(offset)}"))
        offset += size
    arguments = [
        *(f"ptr {pointer}" for pointer in pointers),
        *(str(indices.value(size)) for size in _sizes(procedure)),
        "i64 %begin, i64 %end, ptr %detail",
    ]
    status = writer.name(f"call i32 @step{number}({', '.join(arguments)})")
    writer.line(f"ret i32 {status}")
    params = "ptr %args, i64 %begin, i64 %end, ptr %scratch, ptr %detail"
    return writer.text(f"define internal i32 @task{number}({params}) #0")


def _statements(body: Body) -> Iterator[Statement]:
    pending = [*reversed(body)]
    while pending:
        yield (statement := pending.pop())
        if isinstance(statement, (Allocate, For, Let, While)):
            pending += reversed(statement.body)
        elif isinstance(statement, If):
            pending += reversed(statement.then + statement.otherwise)


def _allocations(body: Body) -> list[Allocate]:
    return [statement for statement in _statements(body) if isinstance(statement, Allocate)]


def _stored(body: Body) -> set[Buffer]:
    return {statement.buffer for statement in _statements(body) if isinstance(statement, Store)}


def _stack_elements(allocation: Allocate) -> int | None:
    [count] = allocation.buffer.shape
    if allocation.scope is Scope.THREAD:
        return None
    itemsize = allocation.buffer.dtype.itemsize
    return count if isinstance(count, int) and count * itemsize <= _MAX_STACK_BUFFER_BYTES else None


def _scratch(body: Body) -> dict[str, Dim]:
    """Bytes of scratch by buffer name, which the branches of a specialised loop share."""
    sizes: dict[str, Dim] = {}
    for allocation in _allocations(body):
        if allocation.scope is not Scope.REGISTERS and _stack_elements(allocation) is None:
            buffer = allocation.buffer
            size = sym.round_up(buffer.shape[0] * buffer.dtype.itemsize, _ALIGNMENT)
            sizes[buffer.name] = sym.maximum(sizes.get(buffer.name, 0), size)
    return sizes


class _StepWriter:
    """The function that runs the tasks from `%begin` up to `%end` of one parallel step."""

    def __init__(
        self,
        procedure: Procedure,
        step: Parallel,
        target: CpuTarget,
        writer: Writer,
        failures: list[str],
    ) -> None:
        self._procedure, self._step, self._writer = procedure, step, writer
        self._indices = Indices(writer)
        self._memory = Memory(writer, self._indices, avoids_gathers=target.machine.has_slow_gathers)
        self._values = Values(writer, self._indices, self._memory, failures)

    def text(self, number: int) -> str:
        params = []
        for buffer in self._procedure.buffers:
            self._memory.bind(buffer, f"%{buffer.name}.data")
            params.append(f"ptr noalias %{buffer.name}.data")
        params += [
            f"ptr noalias align {_ALIGNMENT} %{name}.data" for name in _scratch(self._step.body)
        ]
        for size in _sizes(self._procedure):
            self._indices.define(size, Register(f"%{size.name}", I64))
            params.append(f"i64 %{size.name}")
        params.append("i64 %begin, i64 %end, ptr noalias %detail")
        self._tasks()
        self._writer.line("ret i32 0")
        return self._writer.text(
            f"define internal i32 @step{number}({', '.join(params)}) noinline #0"
        )

    def _tasks(self) -> None:
        """Increments the task's indices with carries, so only the first task needs divisions."""
        writer, step = self._writer, self._step
        extents = [self._indices.value(extent) for extent in step.extents]
        counters = list(zip(step.symbols, extents, strict=True))[::-1]
        rest = Register("%begin", I64)
        idle = writer.binary("icmp sge", rest, Register("%end", I64))
        writer.return_if(idle, constant(0, I32))  # An extent may be 0.
        for symbol, extent in counters:
            writer.variables[symbol, 0] = writer.binary("urem", rest, extent)
            rest = writer.binary("udiv", rest, extent)

        def task(_number: Register) -> None:
            for symbol in step.symbols:
                self._indices.define(symbol, writer.variables[symbol, 0])
            self._body(step.body, SCALAR)
            carry = constant(1)
            for symbol, extent in counters:
                value = writer.binary("add", writer.variables[symbol, 0], carry)
                wraps = writer.binary("icmp eq", value, extent)
                writer.variables[symbol, 0] = writer.select(wraps, constant(0), value)
                carry = writer.convert("zext", wraps, I64)

        changes = {*step.symbols, *_stored(step.body)}
        writer.loop(Register("%begin", I64), Register("%end", I64), changes, task)

    def _body(self, body: Body, lanes: Lanes) -> None:
        for statement in body:
            match statement:
                case Store():
                    value = self._values.statement(statement.value, lanes)
                    self._memory.store(statement.buffer, statement.index, value, lanes)
                case For():
                    self._for(statement)
                case Let():
                    with self._indices.bind(statement.symbol, self._value(statement.value, lanes)):
                        self._body(statement.body, lanes)
                case If():
                    self._if(statement, lanes)
                case While():
                    self._while(statement)
                case Allocate():
                    self._allocate(statement, lanes)
                case PrefetchHint():
                    self._memory.prefetch(statement)

    def _value(self, value: Scalar | Dim, lanes: Lanes) -> Register:
        if isinstance(value, Scalar):
            return self._values.statement(value, lanes)
        return self._indices.value(self._indices.simplify(value))

    def _allocate(self, allocation: Allocate, lanes: Lanes) -> None:
        writer, buffer = self._writer, allocation.buffer
        if allocation.scope is not Scope.REGISTERS:
            if (count := _stack_elements(allocation)) is None:
                pointer = f"%{buffer.name}.data"
            else:
                pointer = writer.alloca(stored_dtype(buffer.dtype), count)
            self._memory.bind(buffer, pointer, is_private=True)
        self._body(allocation.body, lanes)
        registers.release(writer, buffer)

    def _if(self, statement: If, lanes: Lanes) -> None:
        holds = self._condition(statement.condition, lanes)
        if isinstance(holds, bool):
            self._body(statement.then if holds else statement.otherwise, lanes)
        elif statement.otherwise or statement.is_rare:
            self._writer.branch(
                holds,
                lambda: self._body(statement.then, lanes),
                lambda: self._body(statement.otherwise, lanes),
                is_rare=statement.is_rare,
            )
        else:
            with self._writer.skippable() as skip_unless:
                skip_unless(holds)
                self._body(statement.then, lanes)

    def _condition(self, condition: Scalar | Dim, lanes: Lanes) -> Register | bool:
        if isinstance(condition, Scalar):
            holds = self._value(condition, lanes)
        elif isinstance(simplified := self._indices.simplify(condition), int):
            return bool(simplified)
        else:
            holds = self._indices.condition(simplified)
        assert holds.width == 1, "a branch's condition differs by lane"
        return holds

    def _while(self, loop: While) -> None:
        self._writer.loop_while(
            lambda: self._value(loop.condition, SCALAR),
            _stored(loop.body),
            lambda: self._body(loop.body, SCALAR),
        )

    def _for(self, loop: For) -> None:
        extent = self._indices.simplify(loop.extent)
        if extent == 1:
            self._unrolled(loop, extent)
        elif loop.kind is LoopKind.VECTOR:
            self._vector(loop, extent)
        elif loop.kind is LoopKind.SERIAL:
            iteration = functools.partial(self._iteration, loop)
            stop = self._indices.value(extent)
            self._writer.loop(constant(0), stop, _stored(loop.body), iteration)
        elif extent != loop.limit or not self._store_transposed(loop):
            self._unrolled(loop, extent)

    def _unrolled(self, loop: For, extent: Dim) -> None:
        if isinstance(extent, int):
            for _ in self._indices.unroll(loop.symbol, min(extent, loop.limit or extent)):
                self._body(loop.body, SCALAR)
            return
        # The first copy beyond the extent skips all the rest, so each can use those before it.
        with self._writer.skippable() as skip_unless:
            for number in self._indices.unroll(loop.symbol, loop.limit):
                holds = self._condition(sym.at_least(extent, number + 1), SCALAR)
                if isinstance(holds, Register):
                    skip_unless(holds)
                if holds:
                    self._body(loop.body, SCALAR)

    def _store_transposed(self, loop: For) -> bool:
        """Writes an unrolled loop of scattered vector stores as shuffles and whole stores.

        That applies if the unrolled loop, not the vector, runs along adjacent elements.
        """
        match loop.body:
            case [For(kind=LoopKind.VECTOR, body=[Store() as store]) as vector] if loop.limit > 1:
                width, (index, offset) = vector.extent, self._indices.split(store.index)
            case _:
                return False
        if sym.terms(index).get((loop.symbol,)) != 1:
            return False
        stride = sym.stride(index, vector.symbol)
        is_transposed = stride is not None and sym.stride(index, loop.symbol) == 1
        if not is_transposed or not isinstance(width, int) or width < 2:
            return False
        assert stride is not None
        lanes = Lanes(vector.symbol, width)
        with self._indices.bind(vector.symbol, lane_range(width, I64)):
            copies = [
                self._writer.splat(self._value(store.value, lanes), width)
                for _ in self._indices.unroll(loop.symbol, loop.limit)
            ]
            if loop.limit == width or loop.limit != stride or loop.limit > SHORT_STRIDE:
                lines, step = transposed(self._writer, copies), stride
            else:
                places = [divmod(at, loop.limit)[::-1] for at in range(loop.limit * width)]
                runs = [places[at : at + width] for at in range(0, len(places), width)]
                lines, step = [pick_lanes(self._writer, copies, run) for run in runs], width
            start = (
                sym.substitute(index, {loop.symbol: 0, vector.symbol: 0}) + vector.symbol + offset
            )
            for number, line in enumerate(lines):
                whole = Lanes(vector.symbol, line.width)
                self._memory.store(store.buffer, start + step * number, line, whole)
        return True

    def _iteration(self, loop: For, counter: Register) -> None:
        with self._indices.bind(loop.symbol, counter):
            self._body(loop.body, SCALAR)

    def _vector(self, loop: For, extent: Dim) -> None:
        if isinstance(extent, int) and extent > 1:
            lanes = Lanes(loop.symbol, extent)
        else:
            count = self._writer.convert("trunc", self._indices.value(extent), I32)
            mask = self._writer.binary("icmp slt", lane_range(loop.limit, I32), count)
            lanes = Lanes(loop.symbol, loop.limit, mask)
        self._indices.start_vector(loop.symbol, lanes.width)
        self._body(loop.body, lanes)
        self._indices.end_vector(loop.symbol)
