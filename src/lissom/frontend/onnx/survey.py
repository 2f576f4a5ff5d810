"""Finds all that a model needs and Lissom lacks, so that one message can list it.

The survey is an import that goes on after a failure, with stand-ins for the results. The converters
therefore remain the only statement of what is supported.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx

from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.scalar import F32
from lissom.compiler.sym import Symbol
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.failures import blamed_on
from lissom.frontend.onnx.library import Library, operator_schema, qualified_name
from lissom.frontend.onnx.ordering import initializers
from lissom.frontend.onnx.schema import declared_type
from lissom.frontend.onnx.scope import Scope
from lissom.frontend.onnx.signature import Fixes, bind_inputs
from lissom.frontend.onnx.value_types import ValueType
from lissom.frontend.onnx.weights import WeightReader
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.boundary import Boundary
from lissom.frontend.tensors.items import Item


def survey(
    graph: onnx.GraphProto,
    library: Library,
    weights: WeightReader,
    fixes: Fixes,
) -> dict[str, int]:
    """How often each unsupported mode or dtype occurs."""
    scope = _Survey(Tracer(), library, weights, library.opsets)
    # A malformed graph ends the survey early.
    with contextlib.suppress(CompileError), blamed_on(None):
        try:
            inputs = bind_inputs(scope.tracer, Boundary(scope.tracer), graph, fixes)
        except CompileError:
            stored = initializers(graph)
            inputs = {x.name: scope.stand_in(x.type) for x in graph.input if x.name not in stored}
        scope.run_graph(graph, inputs)
    return scope.found


@dataclass(frozen=True)
class _Survey(Scope):
    found: dict[str, int] = field(default_factory=dict)
    declared: ChainMap[str, onnx.TypeProto] = field(default_factory=ChainMap)

    def run_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Item | Data]) -> list[Item]:
        types = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        inner = dataclasses.replace(self, declared=self.declared.new_child(types))
        return Scope.run_graph(inner, graph, inputs)

    def stand_in(self, type_: onnx.TypeProto, rank: int = 1) -> Tensor:
        """A tensor of `type_`. An unknown or unsupported dtype becomes float32, which most take."""
        tensor, dtype = type_.tensor_type, F32
        try:
            dtype = ValueType.of(type_).dtype
        except CompileError as error:
            self._note(error)
        sizes = [dim.dim_value for dim in tensor.shape.dim]
        shape = tuple(
            size if size > 0 else Symbol(self.tracer.fresh_name())
            for size in (sizes if tensor.HasField("shape") else [0] * rank)
        )
        return Tensor(self.tracer, Value(TensorType(dtype, shape)))

    def _convert(self, node: onnx.NodeProto, origin: str) -> Sequence[Item]:
        try:
            with blamed_on(None):
                return super()._convert(node, origin)
        except CompileError as error:
            # The library lists unknown operators, even those in subgraphs that are not reached.
            if operator_schema(node, self.opsets) is not None:
                self._note(error, f"{qualified_name(node, self.opsets)}: ")
        inputs = {
            name: x for name in node.input if isinstance(x := self._look_up(name, "input"), Tensor)
        }
        types = {**self.declared, **self._inferred(node, inputs)}
        rank = max((x.rank for x in inputs.values()), default=1)
        # The node's own line says enough about its results.
        silent = dataclasses.replace(self, found={})
        return [silent.stand_in(types.get(name, onnx.TypeProto()), rank) for name in node.output]

    def _inferred(
        self, node: onnx.NodeProto, inputs: Mapping[str, Tensor]
    ) -> dict[str, onnx.TypeProto]:
        types = {name: declared_type(x) for name, x in inputs.items()}
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opsets[node.domain], node.domain)
            return onnx.shape_inference.infer_node_outputs(schema, node, types)
        except Exception:
            # ONNX does not know the operator, or the stand-ins do not suit it.
            return {}

    def _look_up(self, name: str, role: str) -> Item | None:
        try:
            return super()._look_up(name, role)
        except CompileError:
            owner = next((names for names in self.names.maps if name in names), {})
            type_ = onnx.TypeProto()
            if isinstance(weight := owner.get(name), onnx.TensorProto):
                type_ = onnx.helper.make_tensor_type_proto(weight.data_type, weight.dims)
            owner[name] = result = self.stand_in(type_)
            return result

    def _note(self, error: CompileError, subject: str = "") -> None:
        if isinstance(error, UnsupportedError):
            line = f"{subject}{error}"
            self.found[line] = self.found.get(line, 0) + 1
