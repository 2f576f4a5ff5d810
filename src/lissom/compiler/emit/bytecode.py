"""Bytecode for the functions of a fused module."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from lissom.compiler import sym
from lissom.compiler.emit.code import Code
from lissom.compiler.emit.kernels import KernelTable
from lissom.compiler.emit.lifetimes import BlockPlan, plan_block
from lissom.compiler.emit.memory_plan import Arena
from lissom.compiler.graph import ir
from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.structure import Call, Constant, Data, Fused, If, ReadSize, Require, Scan
from lissom.compiler.graph.types import TensorType, concrete
from lissom.compiler.ops import Reshape
from lissom.compiler.sym import Symbol
from lissom.runtime import program
from lissom.runtime.program import CallSite, Const, Parameter, Reg

_CPU = 0
_Object = Reg | Const


class Emitter:
    """Emits functions, and gathers the constants and call sites that they refer to."""

    def __init__(self, module: ir.Module, kernels: KernelTable) -> None:
        self.kernels = kernels
        self.function_index = {function.name: n for n, function in enumerate(module.functions)}
        self.sites: list[CallSite] = []
        self.constants: list[program.Constant] = []
        self._constant_index: dict[Data, Const] = {}

    def constant(self, data: Data) -> Const:
        if data not in self._constant_index:
            self._constant_index[data] = Const(len(self.constants))
            shape = concrete(data.type.shape)
            self.constants.append(program.Constant(data.type.dtype, shape, data.read))
        return self._constant_index[data]

    def function(self, function: ir.Function) -> program.Function:
        body = function.body
        return program.Function(
            function.name,
            tuple(_parameter(value.name, value.type) for value in body.params),
            tuple(map(_parameter, function.result_names, (value.type for value in body.results))),
            _FunctionEmitter(self).emit(body),
            public=function.public,
        )


def _parameter(name: str, tensor: TensorType) -> Parameter:
    def describe(dim: sym.Dim) -> int | str | None:
        if isinstance(dim, int):
            return dim
        if any(symbol.name.startswith("?") for symbol in dim.symbols):
            return None
        return dim.name if isinstance(dim, Symbol) else str(dim)

    return Parameter(name, tensor.dtype, tuple(map(describe, tensor.shape)))


class _FunctionEmitter:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._code = Code()
        self._objects: dict[Value, _Object] = {}
        self._storages: dict[Arena, Reg] = {}

    def emit(self, body: Block) -> tuple[program.Instruction, ...]:
        self._objects.update((param, self._code.register()) for param in body.params)
        self._bind_dimensions(body.params)
        self._tail(body)
        return self._code.finish()

    def _bind_dimensions(self, values: Sequence[Value]) -> None:
        for value in values:
            for axis, dim in enumerate(value.shape):
                if isinstance(dim, Symbol) and not self._code.knows(dim):
                    self._code.bind(dim, self._code.integer("dim", self._objects[value], axis))

    def _read(self, values: Sequence[Value]) -> tuple[_Object, ...]:
        return tuple(self._objects[value] for value in values)

    def _tail(self, block: Block) -> None:
        """Code that returns the block's results. A last call there takes no stack."""
        last = block.nodes[-1] if block.nodes else None
        if last is None or last.outputs != block.results or not isinstance(last.op, Call | If):
            self._nodes(block, block.nodes)
            self._code.add("return", self._read(block.results), ())
            return
        self._nodes(block, block.nodes[:-1])
        if isinstance(last.op, Call):
            callee = self._emitter.function_index[last.op.function]
            self._code.add("tail_call", callee, self._read(last.inputs), ())
        else:
            self._branches(last, self._tail)

    def _nodes(
        self, block: Block, nodes: Sequence[Node], destinations: Mapping[Value, Reg] | None = None
    ) -> None:
        plan = plan_block(block, self._emitter.kernels)
        for step, node in enumerate(nodes):
            if isinstance(node.op, Fused):
                self._kernel(node, plan, (destinations or {}).get(node.output))
            else:
                self._node(node)
            # An arena's tensors hold no memory of their own.
            dead = self._read([value for value in plan.dying[step] if value not in plan.arenas])
            if registers := tuple(register for register in dead if isinstance(register, Reg)):
                self._code.add("release", registers)

    def _node(self, node: Node) -> None:
        code, inputs = self._code, self._read(node.inputs)
        match op := node.op:
            case Constant():
                self._objects[node.output] = self._emitter.constant(op.data)
            case Reshape():
                self._objects[node.output] = code.new("view", inputs[0], 0, code.sizes(op.shape))
            case ReadSize():
                code.bind(op.symbol, code.integer("read_int", inputs[0], op.position))
            case Require():
                code.add("require", code.size(op.condition), op.message, code.sizes(op.values))
            case Call():
                callee = self._emitter.function_index[op.function]
                code.add("call", callee, inputs, (), self._define(node.outputs), ())
            case If():
                self._if(node)
            case Scan():
                self._scan(op, node)
            case _:
                raise AssertionError(f"{op.name} should have been fused")
        if node.op.binds:
            self._bind_dimensions(node.outputs)

    def _define(self, values: Sequence[Value]) -> tuple[Reg, ...]:
        registers = tuple(self._code.register() for _ in values)
        self._objects.update(zip(values, registers, strict=True))
        return registers

    def _kernel(self, node: Node, plan: BlockPlan, destination: Reg | None) -> None:
        call, sites, result = self._emitter.kernels.call(node), self._emitter.sites, node.output
        outputs = [destination or self._allocate(result.type, result, plan)]
        for number, nbytes in enumerate(call.workspace_bytes):
            workspace = TensorType(np.dtype(np.uint8), (nbytes,))
            outputs.append(self._allocate(workspace, (node, number), plan))
        self._objects[result] = outputs[0]
        details = {
            "inputs": [str(value.type) for value in node.inputs],
            "outputs": [str(result.type)],
            "operators": [inner.op.name for inner in node.blocks[0].nodes],
            "sizes": [size.name for size in call.sizes],
            "operations": str(call.operations),
        }
        inputs, sizes = self._read(node.inputs), self._code.sizes(call.sizes)
        self._code.add("kernel", len(sites), inputs, tuple(outputs), sizes)
        sites.append(CallSite(call.kernel.index, node.origins, details))

    def _allocate(
        self, tensor: TensorType, key: Hashable = None, plan: BlockPlan | None = None
    ) -> Reg:
        code, arena = self._code, plan.arenas.get(key) if plan else None
        shape = code.sizes(tensor.shape)
        if arena is None:
            storage = code.new("alloc_storage", code.size(tensor.nbytes), _CPU)
            code.add("alloc_tensor", storage, storage, 0, tensor.dtype, shape)
            return storage
        if arena not in self._storages:
            self._storages[arena] = code.new("alloc_storage", code.size(arena.nbytes), _CPU)
        offset = code.size(arena.offsets[key])
        return code.new("alloc_tensor", self._storages[arena], offset, tensor.dtype, shape)

    def _branches(self, node: Node, emit: Callable[[Block], None]) -> None:
        code = self._code
        labels = (code.label(), code.label())
        code.add("branch", code.integer("read_int", *self._read(node.inputs), 0), *labels)
        for label, block in zip(labels, node.blocks, strict=True):
            code.mark(label)
            with code.scope():
                emit(block)

    def _if(self, node: Node) -> None:
        results, end = self._define(node.outputs), self._code.label()

        def branch(block: Block) -> None:
            self._nodes(block, block.nodes)
            self._assign(results, self._read(block.results))
            self._code.add("jump", end)

        self._branches(node, branch)
        self._code.mark(end)

    def _scan(self, op: Scan, node: Node) -> None:
        code, [body], carried = self._code, node.blocks, len(node.inputs)
        states = self._define(body.params)
        self._assign(states, self._read(node.inputs))
        stacks = [self._allocate(value.type) for value in node.outputs[carried:]]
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
                    "view", stack, code.size(op.step * row.type.nbytes), code.sizes(row.shape)
                )
                for row, stack in zip(body.results[carried:], stacks, strict=True)
            }
            self._nodes(body, body.nodes, rows)
            self._assign(states, self._read(body.results[:carried]))
        code.add("add", done, done, 1)
        code.add("jump", test)
        code.mark(end)

    def _assign(self, targets: Sequence[Reg], sources: Sequence[_Object]) -> None:
        """All at once: a source may be another target."""
        held = [self._code.new("move", x) if x in targets else x for x in sources]
        for target, source in zip(targets, held, strict=True):
            self._code.add("move", target, source)
