"""Bytecode for the functions of a fused module."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np

from lissom.compiler import sym
from lissom.compiler.backends.backend import CompiledKernel
from lissom.compiler.emit.builder import BytecodeBuilder, Integer
from lissom.compiler.emit.call_sites import call_site_details
from lissom.compiler.emit.constants import stored_constants
from lissom.compiler.emit.kernels import KernelCall
from lissom.compiler.emit.lifetimes import BlockPlan, plan_block
from lissom.compiler.emit.memory_plan import Arena
from lissom.compiler.graph import ir
from lissom.compiler.graph.control import (
    Call,
    CallExtern,
    Closure,
    Construct,
    Fused,
    If,
    Invocation,
    Opaque,
    ReadTag,
    Scan,
    Unpack,
)
from lissom.compiler.graph.devices import DeviceCopy
from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.structure import (
    Constant,
    Data,
    MakeInt,
    NameSize,
    RandomKey,
    ReadSize,
    Require,
    WithRoom,
)
from lissom.compiler.graph.types import IntType, TensorType
from lissom.compiler.ops import Append, Reshape
from lissom.compiler.sym import Symbol
from lissom.runtime import program
from lissom.runtime.device import HOST
from lissom.runtime.program import CallSite, Const, IntReg, Operand, Parameter, Reg

_Object = Reg | Const


class Emitter:
    """Emits functions, and gathers the constants and call sites that they refer to."""

    def __init__(self, kernels: Iterable[CompiledKernel]) -> None:
        self.kernel_index = {kernel: n for n, kernel in enumerate(kernels)}
        self.functions: list[program.BytecodeFunction] = []
        self.sites: list[CallSite] = []
        self.constants: list[program.Constant] = []
        self._constant_index: dict[Data, Const] = {}
        self._stored: dict[Data, program.Constant] = {}

    def add(self, module: ir.Module, calls: Mapping[Node, KernelCall], prefix: str = "") -> None:
        """Several modules share their equal constants. `prefix` tells their functions apart."""
        self._stored |= stored_constants(module)
        index = {x.name: n for n, x in enumerate(module.functions, len(self.functions))}
        for function in module.functions:
            code = _FunctionEmitter(self, calls, index).emit(function.body)
            self.functions.append(_declared(function, prefix + function.name, code))

    def constant(self, data: Data) -> Const:
        if data not in self._constant_index:
            self._constant_index[data] = Const(len(self.constants))
            self.constants.append(self._stored[data])
        return self._constant_index[data]


def _declared(
    function: ir.Function, name: str, code: tuple[program.Instruction, ...]
) -> program.BytecodeFunction:
    body = function.body
    inputs, results = (_only_objects(values) for values in (body.params, body.results))
    result_names = function.result_names or [f"output{n}" for n in range(len(results))]
    names = [*(value.name for value in inputs), *result_names]
    layouts = function.layouts or [None] * len(names)
    signature = tuple(map(_parameter, names, (*inputs, *results), layouts))
    return program.BytecodeFunction(
        name,
        signature[: len(inputs)],
        signature[len(inputs) :],
        code,
        int_params=len(body.params) - len(inputs),
        int_results=len(body.results) - len(results),
        public=function.public,
    )


def _device_of(result: Value) -> int:
    assert isinstance(result.op, Fused)
    return result.op.device


def _only_objects(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if not isinstance(value.type, IntType)]


def _only_ints(values: Sequence[Value]) -> tuple[sym.Dim, ...]:
    return tuple(value.type.value for value in values if isinstance(value.type, IntType))


def _parameter(name: str, value: Value, layout: int | None) -> Parameter:
    def describe(dim: sym.Dim) -> int | str | None:
        if isinstance(dim, int):
            return dim
        if any(symbol.name.startswith("?") for symbol in dim.symbols):
            return None
        return dim.name if isinstance(dim, Symbol) else str(dim)

    if layout is not None or not isinstance(value.type, TensorType):
        return Parameter(name, layout=layout)
    return Parameter(name, value.dtype, tuple(map(describe, value.shape)))


class _FunctionEmitter:
    def __init__(
        self, emitter: Emitter, calls: Mapping[Node, KernelCall], function_index: Mapping[str, int]
    ) -> None:
        self._emitter, self._calls, self._function_index = emitter, calls, function_index
        self._code = BytecodeBuilder()
        self._objects: dict[Value, _Object] = {}
        self._storages: dict[Arena, tuple[Reg, list[Integer]]] = {}
        """The memory of each arena, and where each of its sections starts."""

    def emit(self, body: Block) -> tuple[program.Instruction, ...]:
        self._bind(body.params, self._define(body.params)[1])
        self._tail(body)
        return self._code.finish()

    def _define(self, values: Sequence[Value]) -> tuple[tuple[Reg, ...], tuple[IntReg, ...]]:
        """New registers for `values`: those of the objects, and those of the integers."""
        objects = {value: self._code.register() for value in _only_objects(values)}
        self._objects.update(objects)
        return (*objects.values(),), tuple(self._code.int_register() for _ in _only_ints(values))

    def _bind(self, values: Sequence[Value], integers: Sequence[IntReg]) -> None:
        """Binds the symbols that are dimensions of the newly defined `values`."""
        code = self._code
        for dim, register in zip(_only_ints(values), integers, strict=True):
            if isinstance(dim, Symbol) and not code.knows(dim):
                code.bind(dim, register)
        for value in _only_objects(values):
            for axis, dim in enumerate(value.type.dims):
                if isinstance(dim, Symbol) and not code.knows(dim):
                    code.bind(dim, code.integer("dim", self._objects[value], axis))

    def _read(self, values: Sequence[Value]) -> tuple[_Object, ...]:
        return tuple(self._objects[value] for value in _only_objects(values))

    def _pass(self, values: Sequence[Value]) -> tuple[tuple[_Object, ...], tuple[Integer, ...]]:
        return self._read(values), self._code.sizes(_only_ints(values))

    def _invoke(self, node: Node, prefix: str, *results: Operand) -> None:
        if isinstance(node.op, Call):
            callee = self._function_index[node.op.function]
            self._code.add(f"{prefix}call", callee, *self._pass(node.inputs), *results)
        else:
            closure, arguments = self._objects[node.inputs[0]], self._pass(node.inputs[1:])
            self._code.add(f"{prefix}call_closure", closure, *arguments, *results)

    def _tail(self, block: Block) -> None:
        """Code that returns the block's results. A last call there takes no stack."""
        tail = block.tail
        if tail is None or not isinstance(tail.op, Invocation | If):
            self._nodes(block, block.nodes)
            self._code.add("return", *self._pass(block.results))
            return
        self._nodes(block, block.nodes[:-1])
        if isinstance(tail.op, If):
            self._branches(tail.op, tail, self._tail)
        else:
            self._invoke(tail, "tail_")

    def _nodes(
        self, block: Block, nodes: Sequence[Node], destinations: Mapping[Value, Reg] | None = None
    ) -> None:
        plan = plan_block(block, self._calls)
        for step, node in enumerate(nodes):
            if isinstance(node.op, Fused):
                self._kernel(node, plan, (destinations or {}).get(node.output))
            else:
                self._node(node)
            # An arena's tensors hold no memory of their own.
            dead = self._read([value for value in plan.last_uses[step] if value not in plan.arenas])
            if registers := tuple(register for register in dead if isinstance(register, Reg)):
                self._code.add("release", registers)

    def _node(self, node: Node) -> None:
        code, inputs = self._code, self._read(node.inputs)
        match op := node.op:
            case Constant():
                self._objects[node.output] = self._emitter.constant(op.data)
            case Reshape():
                self._objects[node.output] = code.new("view", inputs[0], 0, code.sizes(op.shape))
            case Append():
                self._objects[node.output] = code.new("append", *inputs, op.axis)
            case WithRoom():
                self._objects[node.output] = code.new("with_room", *inputs, op.axis)
                self._bind(node.outputs, ())
            case DeviceCopy():
                self._objects[node.output] = code.new("device_copy", *inputs, op.device)
            case RandomKey(seed=None):
                self._objects[node.output] = code.new("random_key", HOST)
            case RandomKey(seed=int(seed)):
                self._objects[node.output] = code.new("seeded_key", seed, HOST)
            case ReadSize():
                code.bind(op.symbol, code.integer("read_int", inputs[0], op.position))
            case Require():
                code.add("require", code.size(op.condition), op.message, code.sizes(op.values))
            case NameSize():
                code.bind(op.symbol, code.size(op.value))
            case MakeInt():
                pass  # Its type says what it is, and its users compute that.
            case ReadTag():
                code.bind(op.symbol, code.integer("tag", inputs[0]))
            case Construct():
                self._objects[node.output] = code.new("construct", op.tag, inputs)
            case Closure():
                callee = self._function_index[op.function]
                self._objects[node.output] = code.new("closure", callee, *self._pass(node.inputs))
            case Scan():
                self._scan(op, node)
            case Opaque():
                self._opaque(op, node)
            case _:
                raise AssertionError(f"{op.name} should have been fused")

    def _opaque(self, op: Opaque, node: Node) -> None:
        objects, integers = self._define(node.outputs)
        match op:
            case Invocation():
                self._invoke(node, "", objects, integers)
            case CallExtern():
                self._code.add("call_extern", op.function, self._read(node.inputs), objects)
            case Unpack():
                for number, register in enumerate(objects):
                    self._code.add("field", register, self._objects[node.inputs[0]], number)
            case If():
                self._if(op, node, objects, integers)
            case _:
                self._code.add("fail", "unreachable code was reached", ())
        self._bind(node.outputs, integers)

    def _kernel(self, node: Node, plan: BlockPlan, destination: Reg | None) -> None:
        call, sites, result = self._calls[node], self._emitter.sites, node.output
        device = _device_of(result)
        outputs = [destination or self._allocate(result.tensor, device, result, plan)]
        for number, nbytes in enumerate(call.workspace_bytes):
            workspace = TensorType(np.dtype(np.uint8), (nbytes,))
            outputs.append(self._allocate(workspace, device, (node, number), plan))
        self._objects[result] = outputs[0]
        inputs, sizes = self._read(node.inputs), self._code.sizes(call.arguments)
        self._code.add("kernel", len(sites), inputs, tuple(outputs), sizes)
        kernel = self._emitter.kernel_index[call.kernel]
        sites.append(CallSite(kernel, node.origins, call_site_details(node, call)))

    def _allocate(
        self, tensor: TensorType, device: int, key: Hashable = None, plan: BlockPlan | None = None
    ) -> Reg:
        code, arena = self._code, plan.arenas.get(key) if plan else None
        shape = code.sizes(tensor.shape)
        if arena is None:
            storage = code.new("alloc_storage", code.size(tensor.nbytes), device)
            code.add("alloc_tensor", storage, storage, 0, tensor.dtype, shape)
            return storage
        if arena not in self._storages:
            *starts, nbytes = itertools.accumulate((0, *code.sizes(arena.sections)), code.plus)
            self._storages[arena] = code.new("alloc_storage", nbytes, device), starts
        (storage, starts), (section, within) = self._storages[arena], arena.offsets[key]
        offset = code.plus(starts[section], code.size(within))
        return code.new("alloc_tensor", storage, offset, tensor.dtype, shape)

    def _branches(self, op: If, node: Node, emit: Callable[[Block], None]) -> None:
        code = self._code
        labels = (code.label(), code.label())
        code.add("branch", code.size(op.condition), *labels)
        for label, block in zip(labels, node.blocks, strict=True):
            code.mark(label)
            with code.scope():
                emit(block)

    def _if(self, op: If, node: Node, objects: Sequence[Reg], integers: Sequence[IntReg]) -> None:
        end = self._code.label()

        def branch(block: Block) -> None:
            self._nodes(block, block.nodes)
            results, numbers = self._pass(block.results)
            self._assign(objects, results)
            for register, number in zip(integers, numbers, strict=True):
                self._code.add("move_int", register, number)
            self._code.add("jump", end)

        self._branches(op, node, branch)
        self._code.mark(end)

    def _scan(self, op: Scan, node: Node) -> None:
        code, [body], carried = self._code, node.blocks, len(node.inputs)
        states, _ = self._define(body.params)
        self._assign(states, self._read(node.inputs))
        stacks = [
            self._allocate(stack.tensor, _device_of(row))
            for stack, row in zip(node.outputs[carried:], body.results[carried:], strict=True)
        ]
        self._objects.update(zip(node.outputs, (*states, *stacks), strict=True))
        count, done = code.size(op.count), code.integer("move_int", 0)
        test, start, end = code.label(), code.label(), code.label()
        code.mark(test)
        code.add("branch", code.integer("less", done, count), start, end)
        code.mark(start)
        with code.scope():
            step = code.integer("sub", code.size(op.count - 1), done) if op.reverse else done
            code.bind(op.step, step)
            rows = {
                row: code.new(
                    "view", stack, code.size(op.step * row.tensor.nbytes), code.sizes(row.shape)
                )
                for row, stack in zip(body.results[carried:], stacks, strict=True)
            }
            self._nodes(body, body.nodes, rows)
            self._assign(states, self._read(body.results[:carried]))
        code.add("add", done, done, 1)
        code.add("jump", test)
        code.mark(end)

    def _assign(self, targets: Sequence[Reg], sources: Sequence[_Object]) -> None:
        """A parallel assignment: a source may also be one of the targets."""
        held = [self._code.new("move", x) if x in targets else x for x in sources]
        for target, source in zip(targets, held, strict=True):
            self._code.add("move", target, source)
