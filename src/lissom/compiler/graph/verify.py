"""Checks the invariants of graph IR.

1. A value is defined once, before its uses, in their block or an enclosing one.
2. A symbol is bound once, before its uses: by a parameter's dimension, a node, or a scan.
3. A function parameter's dimension is a number or a lone symbol.
4. A node's result types are those of its operator's type rule.
5. Each block that gives a node's results gives values of those types, with a fresh symbol
   standing for any size. A call's arguments fit the callee's parameters.
6. A fused block captures no values, and holds only tensor operators and scalar constants.
"""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import TensorOp, map_dims, symbols_in
from lissom.compiler.graph.structure import Call, Constant, Fused, If, Scan
from lissom.compiler.graph.text import module_text
from lissom.compiler.graph.types import TensorType
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import CompileError


class InvalidGraphError(CompileError):
    """A fault of the compiler itself: a pass or a frontend broke an invariant."""


def verify(module: Module) -> None:
    verifier = _Verifier(module)
    for function in module.functions:
        dims = [dim for value in function.body.params for dim in value.shape]
        verifier.check(all(isinstance(dim, int | Symbol) for dim in dims), 3, None)
        verifier.block(function.body, set(), set(sym.symbols(*dims)))


class _Verifier:
    def __init__(self, module: Module) -> None:
        self._module = module

    def check(self, holds: bool, invariant: int, node: Node | None) -> None:
        if not holds:
            text = module_text(self._module, node)
            raise InvalidGraphError(f"graph invariant {invariant} does not hold:\n{text}")

    def block(self, block: Block, values: set[Value], symbols: set[Symbol]) -> None:
        values, symbols = values | set(block.params), set(symbols)
        for node in block.nodes:
            op = node.op
            self.check(values.issuperset(node.inputs) and values.isdisjoint(node.outputs), 1, node)
            step = {op.step} if isinstance(op, Scan) else set()
            self.check(symbols.isdisjoint({*op.binds, *step}), 2, node)
            self.check(symbols.issuperset(set(symbols_in(op)) - {*op.binds, *step}), 2, node)
            self.check(op.result_types(*_types(node.inputs)) == _types(node.outputs), 4, node)
            for inner in node.blocks:
                self.block(inner, values, symbols | step)
            self.check(self._blocks_fit(node), 5, node)
            if isinstance(op, Fused):
                self.check(_is_kernel(node.blocks[0]), 6, node)
            values.update(node.outputs)
            symbols.update(op.binds)
        self.check(values.issuperset(block.results), 1, None)

    def _blocks_fit(self, node: Node) -> bool:
        op, inputs = node.op, _types(node.inputs)
        signatures = [(_types(block.params), _types(block.results)) for block in node.blocks]
        match op:
            case If():
                return len(signatures) == 2 and all(
                    not params and _match(op.results, results, op.fresh) is not None
                    for params, results in signatures
                )
            case Scan():
                return signatures == [(inputs, inputs + op.rows)]
            case Fused():
                return signatures == [(inputs, op.results)]
            case Call():
                return not signatures and self._call_fits(op, inputs)
        return not signatures

    def _call_fits(self, op: Call, arguments: tuple[TensorType, ...]) -> bool:
        if all(function.name != op.function for function in self._module.functions):
            return False
        callee = self._module[op.function].body
        sizes = _match(_types(callee.params), arguments, symbols_in(_types(callee.params)))
        if sizes is None:
            return False
        results = map_dims(_types(callee.results), lambda dim: sym.substitute(dim, sizes))
        return _match(op.results, results, op.fresh) is not None


def _types(values: Sequence[Value]) -> tuple[TensorType, ...]:
    return tuple(value.type for value in values)


def _match(
    patterns: Sequence[TensorType], types: Sequence[TensorType], variables: Sequence[Symbol]
) -> dict[Symbol, Dim] | None:
    """The values of `variables` that make `patterns` equal to `types`."""
    if [(t.dtype, t.rank) for t in patterns] != [(t.dtype, t.rank) for t in types]:
        return None
    sizes: dict[Symbol, Dim] = {}
    for pattern, actual in zip(patterns, types, strict=True):
        for wanted, dim in zip(pattern.shape, actual.shape, strict=True):
            if isinstance(wanted, Symbol) and wanted in variables:
                if sizes.setdefault(wanted, dim) != dim:
                    return None
            elif wanted != dim:
                return None
    return sizes


def _is_kernel(block: Block) -> bool:
    return not block.captures() and all(
        isinstance(node.op, TensorOp)
        or (isinstance(node.op, Constant) and node.output.type.size == 1)
        for node in block.nodes
    )
