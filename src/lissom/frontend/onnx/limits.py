"""Refuses a model that nests too deeply, before anything recurses into it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from lissom.errors import CompileError
from lissom.frontend.onnx.graphs import subgraphs
from lissom.frontend.onnx.resolver import OperatorResolver

MAX_NESTING = 24
"""The depth of subgraphs and function calls together."""
MAX_LOOP_NESTING = 6
"""A loop's body is converted a few times, until its types settle, and so is each loop in it."""
MAX_NODES = 1_000_000
"""Counted with all functions inlined, since each level of calls can multiply the number."""

TOO_DEEP = f"subgraphs and functions are nested more than {MAX_NESTING} deep"
_LOOPS = ("Loop", "Scan", "SequenceMap")


@dataclass(frozen=True)
class _GraphSize:
    nodes: int
    depth: int
    loops: int


def check_limits(graph: onnx.GraphProto, resolver: OperatorResolver) -> None:
    sizes: dict[int, _GraphSize | None] = {}

    def called(function: onnx.FunctionProto, level: int) -> _GraphSize:
        if id(function) not in sizes:
            sizes[id(function)] = None
            sizes[id(function)] = measure(function.node, level)
        if (size := sizes[id(function)]) is None:
            raise CompileError(f"the function '{function.name}' calls itself")
        return size

    def measure(nodes: Sequence[onnx.NodeProto], level: int) -> _GraphSize:
        if level > MAX_NESTING:
            raise CompileError(TOO_DEEP)
        count, depth, loops = len(nodes), 0, 0
        for node in nodes:
            parts = [measure(inner.node, level + 1) for inner in subgraphs(node)]
            if (function := resolver.function(node)) is not None:
                parts.append(called(function, level + 1))
            for part in parts:
                count += part.nodes
                depth = max(depth, part.depth + 1)
                loops = max(loops, part.loops + (node.op_type in _LOOPS))
        return _GraphSize(count, depth, loops)

    whole = measure(graph.node, 0)
    if whole.depth > MAX_NESTING:
        raise CompileError(TOO_DEEP)
    if whole.loops > MAX_LOOP_NESTING:
        raise CompileError(f"loops are nested more than {MAX_LOOP_NESTING} deep")
    if whole.nodes > MAX_NODES:
        raise CompileError(f"with its functions inlined, the model has over {MAX_NODES:,} nodes")
