"""The text form of graph IR, which reads like Python."""

from __future__ import annotations

import dataclasses
import enum

import numpy as np

from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.scalar import dtype_name


def module_text(module: Module, marked: Node | None = None) -> str:
    """`module` as text, with an arrow at the `marked` node."""
    lines: list[str] = []
    for function in module.functions:
        printer = _Printer(marked, {value.name for value in function.body.params})
        printer.block(function.name, function.body, "")
        lines += [*printer.lines, ""]
    return "\n".join(lines)


class _Printer:
    def __init__(self, marked: Node | None, reserved: set[str]) -> None:
        self.lines: list[str] = []
        self._marked = marked
        self._reserved = reserved
        self._names: dict[Value, str] = {}

    def block(self, title: str, block: Block, indent: str) -> None:
        params = ", ".join(f"{self._name(value)}: {value.type}" for value in block.params)
        self.lines.append(f"{indent}def {title}({params}):")
        for node in block.nodes:
            self._node(node, indent + "    ")
        self.lines.append(f"{indent}    return {', '.join(map(self._name, block.results))}")

    def _node(self, node: Node, indent: str) -> None:
        args = [self._name(value) for value in node.inputs]
        for number, block in enumerate(node.blocks):
            args.append(f"block{number}")
            self.block(args[-1], block, indent)
        for field in dataclasses.fields(node.op):
            attribute = getattr(node.op, field.name)
            if field.repr and attribute != field.default:
                args.append(f"{field.name}={_attribute_text(attribute)}")
        targets = ", ".join(f"{self._name(value)}: {value.type}" for value in node.outputs)
        line = f"{indent}{targets}{' = ' if targets else ''}{node.op.name}({', '.join(args)})"
        if node.origins:
            line += "  # " + ", ".join(map(repr, node.origins))
        self.lines.append(line + ("  <-- here" if node is self._marked else ""))

    def _name(self, value: Value) -> str:
        if value not in self._names:
            name = value.name
            if not name.isidentifier():
                name = f"v{len(self._names)}"
                while name in self._reserved:
                    name += "_"
            self._names[value] = name
        return self._names[value]


def _attribute_text(attribute: object) -> str:
    match attribute:
        case tuple():
            return f"[{', '.join(map(_attribute_text, attribute))}]"
        case enum.Enum():
            return attribute.name.lower()
        case np.dtype():
            return dtype_name(attribute)
        case TensorType():
            return str(attribute)
    return repr(attribute)
