"""Checks the invariants of graph IR.

1. A value is defined once, before its uses, in their block or an enclosing one.
2. A symbol is bound once, before its uses: by a parameter's dimension, a node, or a scan.
3. A function's parameters bind every symbol in their types, each by a dimension that is that
   symbol alone. A public function's dimensions are numbers or such symbols, and it takes and
   gives only tensors, but for objects that have a layout.
4. A node's result types are those of its operator's type rule.
5. Each block that gives a node's results gives values of those types, with a fresh symbol
   standing for any size. A call's arguments fit the callee's parameters.
6. A fused block captures no values, and holds only tensor operators and scalar constants.
7. Only kernels read a strided tensor that is not dense.
"""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.graph.buffers import Strided
from lissom.compiler.graph.control import Call, Closure, Fused, If, Opaque, Scan
from lissom.compiler.graph.ir import Block, Function, Module, Node, Value
from lissom.compiler.graph.op import PureOp, TensorOp, map_dims, symbols_in
from lissom.compiler.graph.structure import Constant
from lissom.compiler.graph.text import module_text
from lissom.compiler.graph.types import IntType, TensorType, Type
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import CompileError


class InvalidGraphError(CompileError):
    """A pass or a frontend broke an invariant, or whoever wrote the IR by hand did."""

    def __init__(self, cause: str, module: Module, culprit: Node | Function) -> None:
        super().__init__(f"{cause}\n{module_text(module, culprit, weights=False)}")
        self.cause, self.culprit = cause, culprit


_PLAIN = (PureOp, Constant)
_INVARIANTS = {
    1: "a value must be defined once, before its uses",
    2: "a symbol must be bound once, before its uses, and a fresh one by a result's dimension",
    3: "each symbol of the parameters must be a dimension by itself; a public function has no "
    "other expressions there, names its results, and has a layout for whatever is no tensor",
    4: "a node's result types must be those of its type rule",
    5: "a node's blocks, or the function that it names, must fit its inputs and results",
    6: "a fused block uses no outer values, and holds only tensor operators and scalar constants",
    7: "only kernels read a strided tensor that is not dense",
}


def verify(module: Module) -> None:
    for function in module.functions:
        verifier = _Verifier(module, function)
        verifier.check(_is_signature(function, module), 3, None)
        verifier.block(function.body, set(), set(symbols_in(_types(function.body.params))))


def _is_signature(function: Function, module: Module) -> bool:
    body = function.body
    dims = [dim for value in body.params for dim in value.type.dims]
    if not function.public:
        return sym.symbols(*dims).issubset(dims)
    values = (*body.params, *body.results)
    layouts = function.layouts or (None,) * len(values)
    return (
        all(isinstance(dim, int | Symbol) for dim in dims)
        and (len(layouts), len(function.result_names)) == (len(values), len(body.results))
        and all(
            isinstance(value.type, TensorType)
            if layout is None
            else not isinstance(value.type, IntType) and 0 <= layout < len(module.layouts)
            for value, layout in zip(values, layouts, strict=True)
        )
    )


class _Verifier:
    def __init__(self, module: Module, function: Function) -> None:
        self._module, self._function = module, function
        self._functions = {function.name: function.body for function in module.functions}

    def check(self, holds: bool, invariant: int, node: Node | None, detail: str = "") -> None:
        if not holds:
            cause = f"graph invariant {invariant} does not hold: {detail or _INVARIANTS[invariant]}"
            raise InvalidGraphError(cause, self._module, node or self._function)

    def block(self, block: Block, values: set[Value], symbols: set[Symbol]) -> None:
        """Leaves both sets as it found them. Copying them for each block would be quadratic."""
        params = set(block.params) - values
        values |= params
        for node in block.nodes:
            self.check(values.issuperset(node.inputs) and values.isdisjoint(node.outputs), 1, node)
            self.check(isinstance(node.op, Fused) or not any(map(_has_gaps, node.inputs)), 7, node)
            # Most nodes bind nothing and hold no blocks.
            if isinstance(node.op, _PLAIN) and not node.blocks:
                self._operator(node, symbols)
            else:
                self._structured(node, values, symbols)
            values.update(node.outputs)
        self.check(values.issuperset(block.results), 1, None)
        self.check(not any(map(_has_gaps, block.results)), 7, None)
        values.difference_update(params, *(node.outputs for node in block.nodes))
        symbols.difference_update(*(node.op.binds for node in block.nodes))

    def _operator(self, node: Node, symbols: set[Symbol], own: Sequence[Symbol] = ()) -> None:
        for used in symbols_in(node.op):
            if used not in symbols and used not in own:
                self.check(False, 2, node, f"nothing has bound the symbol {used} here")
        self.check(node.op.result_types(*_types(node.inputs)) == _types(node.outputs), 4, node)

    def _structured(self, node: Node, values: set[Value], symbols: set[Symbol]) -> None:
        op = node.op
        step = {op.step} if isinstance(op, Scan) else set()
        own = (*op.binds, *step)
        self.check(symbols.isdisjoint(own), 2, node)
        self._operator(node, symbols, own)
        symbols |= step
        for inner in node.blocks:
            self.block(inner, values, symbols)
        symbols -= step
        if isinstance(op, Opaque) and op.fresh:
            revealed = {dim for value in node.outputs for dim in value.type.dims}
            self.check(revealed.issuperset(op.fresh), 2, node)
        self.check(self._blocks_fit(node), 5, node)
        if isinstance(op, Fused):
            self.check(_is_kernel(node.blocks[0]), 6, node)
        symbols.update(op.binds)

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
            case Fused() if op.into:
                part = (*op.into.result_types(op.results[0]), *op.results[1:])
                return signatures == [(inputs[:-1], part)] and inputs[-1:] == op.results[:1]
            case Fused():
                is_alias_alike = op.alias is None or inputs[op.alias :][:1] == op.results
                return signatures == [(inputs, op.results)] and is_alias_alike
            case Call():
                return not signatures and self._call_fits(op, inputs)
            case Closure():
                callee = self._functions.get(op.function)
                leading = _types(callee.params)[: len(inputs)] if callee else None
                return not signatures and leading is not None and _bind(leading, inputs) is not None
        return not signatures

    def _call_fits(self, op: Call, arguments: tuple[Type, ...]) -> bool:
        if (callee := self._functions.get(op.function)) is None:
            return False
        sizes = _bind(_types(callee.params), arguments)
        if sizes is None:
            return False
        # The callee's own symbols mean nothing here, whatever their names.
        own = [symbol for symbol in symbols_in(_types(callee.results)) if symbol not in sizes]
        sizes.update((symbol, Symbol(f"callee {symbol.name}")) for symbol in own)
        results = map_dims(_types(callee.results), lambda dim: sym.substitute(dim, sizes))
        return _match(op.results, results, op.fresh) is not None


def _types(values: Sequence[Value]) -> tuple[Type, ...]:
    return tuple([value.type for value in values])


def _bind(params: tuple[Type, ...], arguments: Sequence[Type]) -> dict[Symbol, Dim] | None:
    return _match(params, arguments, symbols_in(params))


def _match(
    patterns: Sequence[Type], types: Sequence[Type], variables: Sequence[Symbol]
) -> dict[Symbol, Dim] | None:
    """The values of `variables` that make `patterns` equal to `types`."""
    if list(map(_dtype_and_rank, patterns)) != list(map(_dtype_and_rank, types)):
        return None
    wanted, given = ([dim for item in items for dim in item.dims] for items in (patterns, types))
    pairs = list(zip(wanted, given, strict=True))
    sizes = {w: dim for w, dim in pairs if isinstance(w, Symbol) and w in variables}
    return sizes if all(sym.substitute(w, sizes) == dim for w, dim in pairs) else None


def _dtype_and_rank(item: Type) -> object:
    return (item.dtype, item.rank) if isinstance(item, TensorType) else type(item)


def _has_gaps(value: Value) -> bool:
    return isinstance(value.op, Strided) and not value.op.is_dense


def _is_kernel(block: Block) -> bool:
    return not block.captures and all(
        isinstance(node.op, TensorOp)
        or (isinstance(node.op, Constant) and node.output.tensor.size == 1)
        for node in block.nodes
    )
