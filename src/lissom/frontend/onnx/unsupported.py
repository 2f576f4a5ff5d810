"""Finds every unsupported mode and dtype in a model, so that one error can list them all.

It imports the model again, and continues past each failure with placeholders for the results. The
converters are therefore the only record of what is supported.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx

from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.scalar import F32
from lissom.compiler.sym import Symbol
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.diagnostics import error_context
from lissom.frontend.onnx.graphs import initializers
from lissom.frontend.onnx.resolver import operator_schema, qualified_name
from lissom.frontend.onnx.schema import declared_type
from lissom.frontend.onnx.scope import Scope
from lissom.frontend.onnx.signature import InputOverrides, bind_inputs
from lissom.frontend.onnx.value_types import ValueType
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.interface import FunctionInterface
from lissom.frontend.tensors.items import Item


def find_unsupported(
    graph: onnx.GraphProto, root: Scope, overrides: InputOverrides
) -> Counter[str]:
    """How often each unsupported mode or dtype occurs."""
    scope = _RecoveringScope(Tracer(), root.resolver, root.weights, root.opsets)
    # A malformed graph ends the search early.
    with contextlib.suppress(CompileError), error_context(None):
        try:
            inputs = bind_inputs(scope.tracer, FunctionInterface(scope.tracer), graph, overrides)
        except CompileError:
            stored = initializers(graph)
            inputs = {
                x.name: scope.placeholder(x.type) for x in graph.input if x.name not in stored
            }
        scope.run_graph(graph, inputs)
    return scope.found


@dataclass(frozen=True)
class _RecoveringScope(Scope):
    found: Counter[str] = field(default_factory=Counter)
    declared: ChainMap[str, onnx.TypeProto] = field(default_factory=ChainMap)

    def run_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Item | Data]) -> list[Item]:
        types = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        inner = dataclasses.replace(self, declared=self.declared.new_child(types))
        return Scope.run_graph(inner, graph, inputs)

    def placeholder(self, type_: onnx.TypeProto, rank: int = 1) -> Tensor:
        """A tensor of `type_`. An unknown or unsupported dtype becomes float32, which most take."""
        tensor, dtype = type_.tensor_type, F32
        try:
            dtype = ValueType.of(type_).dtype
        except CompileError as error:
            self._record(error)
        sizes = [dim.dim_value for dim in tensor.shape.dim]
        shape = tuple(
            size if size > 0 else Symbol(self.tracer.fresh_name())
            for size in (sizes if tensor.HasField("shape") else [0] * rank)
        )
        return Tensor(self.tracer, Value(TensorType(dtype, shape)))

    def _convert(self, node: onnx.NodeProto, origin: str) -> Sequence[Item]:
        try:
            with error_context(None):
                return super()._convert(node, origin)
        except CompileError as error:
            # `missing_operators` lists the unknown ones, even in subgraphs that are not reached.
            if operator_schema(node, self.opsets) is not None:
                self._record(error, f"{qualified_name(node, self.opsets)}: ")
        inputs = {
            name: x for name in node.input if isinstance(x := self._look_up(name, "input"), Tensor)
        }
        types = {**self.declared, **self._inferred(node, inputs)}
        rank = max((x.rank for x in inputs.values()), default=1)
        # The node is listed already, so unsupported dtypes of its results are not.
        silent = dataclasses.replace(self, found=Counter())
        return [silent.placeholder(types.get(name, onnx.TypeProto()), rank) for name in node.output]

    def _inferred(
        self, node: onnx.NodeProto, inputs: Mapping[str, Tensor]
    ) -> dict[str, onnx.TypeProto]:
        types = {name: declared_type(x) for name, x in inputs.items()}
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opsets[node.domain], node.domain)
            return onnx.shape_inference.infer_node_outputs(schema, node, types)
        except Exception:
            # ONNX does not know the operator, or the placeholders do not suit it.
            return {}

    def _look_up(self, name: str, role: str) -> Item | None:
        try:
            return super()._look_up(name, role)
        except CompileError:
            owner = next((names for names in self.names.maps if name in names), {})
            type_ = onnx.TypeProto()
            if isinstance(weight := owner.get(name), onnx.TensorProto):
                type_ = onnx.helper.make_tensor_type_proto(weight.data_type, weight.dims)
            owner[name] = result = self.placeholder(type_)
            return result

    def _record(self, error: CompileError, subject: str = "") -> None:
        if isinstance(error, UnsupportedError):
            self.found[f"{subject}{error}"] += 1
