"""The text of modules, functions, blocks and nodes."""

from __future__ import annotations

from lissom.compiler.graph.control import Opaque
from lissom.compiler.graph.ir import Block, Function, Module, Node, Value
from lissom.compiler.graph.text.attributes import AttributePrinter
from lissom.compiler.graph.text.constants import ConstantTable
from lissom.compiler.graph.text.names import Namespace, implied_input_name, unreserved
from lissom.compiler.graph.text.sizes import SymbolTable

HEADER = "lissom_ir"
VERSION = 2

_INDENT = "    "


def module_text(
    module: Module, marked: Node | Function | None = None, *, weights: bool = True
) -> str:
    """`module`, which need not be valid, with an arrow at what is `marked`.

    Without `weights`, large constants are never read, and the text cannot be compiled.
    """
    symbols, constants = SymbolTable(), ConstantTable()
    attributes, identifiers = AttributePrinter(symbols, constants), Namespace("f")
    functions = [
        _FunctionPrinter(symbols, attributes, marked).lines(function, identifiers)
        for function in module.functions
    ]
    layouts = [
        f"{_INDENT}{attributes.text(layout)},  # {number}"
        for number, layout in enumerate(module.layouts)
    ]
    sections = [
        [f"{HEADER}(version={VERSION})"],
        symbols.declarations,
        ["layouts = [", *layouts, "]"] if layouts else [],
        [f"fixed_names = {attributes.text(module.fixed_names)}"] if module.fixed_names else [],
        [f"glue = {attributes.text(module.glue)}"] if module.glue else [],
        *functions,
        constants.definitions(weights),
    ]
    return "\n".join([line for lines in sections if lines for line in (*lines, "")])


class _FunctionPrinter:
    def __init__(
        self, symbols: SymbolTable, attributes: AttributePrinter, marked: Node | Function | None
    ) -> None:
        self._symbols, self._attributes, self._marked = symbols, attributes, marked
        self._namespace = Namespace("v")
        self._names: dict[Value, str] = {}
        self._blocks = 0

    def lines(self, function: Function, identifiers: Namespace) -> list[str]:
        identifier, params = identifiers.claim(function.name), function.body.params
        lines = self._block(identifier, function.body)
        inputs = tuple(value.name for value in params)
        implied = tuple(implied_input_name(self._names[x], function.public) for x in params)
        stated = {
            "name": function.name if function.name != identifier else None,
            "inputs": inputs if inputs != implied else None,
            "results": function.result_names or None,
            "layouts": function.layouts or None,
        }
        args = [f"{key}={self._attributes.text(x)}" for key, x in stated.items() if x is not None]
        decorator = f"@{'public' if function.public else 'private'}({', '.join(args)})"
        return [decorator + self._mark(function), *lines]

    def _block(self, identifier: str, block: Block) -> list[str]:
        params = ", ".join(map(self._define, block.params))
        body = [line for node in block.nodes for line in self._node(node)]
        body.append(f"return {', '.join(map(self._use, block.results))}".rstrip())
        return [f"def {identifier}({params}):", *(_INDENT + line for line in body)]

    def _node(self, node: Node) -> list[str]:
        lines, args = [], [self._use(value) for value in node.inputs]
        for block in node.blocks:
            args.append(self._namespace.claim(f"block{self._blocks}"))
            self._blocks += 1
            lines += self._block(args[-1], block)
        # The results' annotations already say what an opaque operator's `results` would.
        args += self._attributes.fields(node.op, ["results"] if isinstance(node.op, Opaque) else [])
        text = f"{unreserved(node.op.name)}({', '.join(args)})"
        if origins := node.origins:
            text += f" @ {self._attributes.text(origins[0] if len(origins) == 1 else origins)}"
        annotations = [self._define(value) for value in node.outputs]
        if len(annotations) == 1:
            text = f"{annotations[0]} = {text}"
        elif annotations:
            lines += annotations
            text = f"{', '.join(map(self._use, node.outputs))} = {text}"
        return [*lines, text + self._mark(node)]

    def _define(self, value: Value) -> str:
        self._names[value] = self._namespace.claim(value.name)
        return f"{self._names[value]}: {self._symbols.type_text(value.type)}"

    def _use(self, value: Value) -> str:
        return self._names.get(value, "undefined")

    def _mark(self, item: Node | Function) -> str:
        return "  # <-- here" if item is self._marked else ""
