"""Resolves a node's `op_type` to an operator of some opset, or to one of the model's functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import onnx

from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.graphs import subgraphs
from lissom.frontend.onnx.registry import find_converter
from lissom.frontend.onnx.schema import Schema, find_schema

Opsets: TypeAlias = Mapping[str, int]
"""The version of each domain. The standard domain is ""."""

OLDEST_OPSET = 7
"""The oldest that converters know. `old_opsets` brings earlier nodes up to it."""
REVIEWED_OPSET = 29
"""An operator that changed after this opset may mean something that its converter does not do."""


class OperatorResolver:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.opsets = _opsets(model.opset_import)
        if "ai.onnx.ml" in self.opsets:
            # Exporters of classical models may name no other. ONNX Runtime then takes the newest.
            self.opsets = {"": min(REVIEWED_OPSET, onnx.defs.onnx_opset_version()), **self.opsets}
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}

    def function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        if not self._functions:
            return None
        return self._functions.get((_domain(node.domain), node.op_type, node.overload))

    def opsets_of(self, function: onnx.FunctionProto) -> Opsets:
        return {**self.opsets, **_opsets(function.opset_import)}

    def missing_operators(self, graph: onnx.GraphProto) -> Counter[str]:
        """The number of nodes of each operator that `graph` can reach and that has no converter."""
        missing: Counter[str] = Counter()
        visited: set[int] = set()
        pending: list[tuple[Sequence[onnx.NodeProto], Opsets]] = [(graph.node, self.opsets)]
        while pending:
            nodes, opsets = pending.pop()
            for node in nodes:
                pending += [(inner.node, opsets) for inner in subgraphs(node)]
                function = self.function(node)
                if function is None:
                    if operator_schema(node, opsets) is None:
                        missing[qualified_name(node, opsets)] += 1
                elif id(function) not in visited:
                    visited.add(id(function))
                    pending.append((function.node, self.opsets_of(function)))
        return missing


def operator_schema(node: onnx.NodeProto, opsets: Opsets) -> Schema | None:
    """The definition that `node` follows, if it has a converter or a body of other operators."""
    domain = _domain(node.domain)
    if not domain and domain not in opsets:
        raise CompileError("the model does not say which opset it uses: is the file cut short?")
    has_converter = find_converter(domain, node.op_type) is not None
    schema = find_schema(domain, node.op_type, opsets.get(domain, 1))
    if schema is None:
        return None
    is_supported = schema.version <= REVIEWED_OPSET if has_converter else schema.has_body
    return schema if is_supported else None


def qualified_name(node: onnx.NodeProto, opsets: Opsets) -> str:
    domain = _domain(node.domain)
    version = f", opset {opsets[domain]}" if domain in opsets else ""
    return f"{node.op_type} ({domain or 'ai.onnx'}{version})"


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    opsets = {_domain(entry.domain): entry.version for entry in imports}
    version, newest = opsets.get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if version < 1:
        raise CompileError(f"there is no opset {version}")
    if version > newest:
        raise UnsupportedError(
            f"the model uses opset {version}, but the installed onnx {onnx.__version__} "
            f"knows none after {newest}"
        )
    return opsets
