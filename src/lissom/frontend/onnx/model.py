"""Imports a whole model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy.typing as npt
import onnx

from lissom.compiler.graph.ir import Function, Module
from lissom.compiler.graph.rewrite import prune
from lissom.errors import CompileError
from lissom.frontend.onnx.files import read_model
from lissom.frontend.onnx.library import Library
from lissom.frontend.onnx.scope import Scope, blamed_on
from lissom.frontend.onnx.signature import bind_inputs
from lissom.frontend.onnx.weights import WeightReader
from lissom.frontend.tensors import Tensor, Tracer


def import_model(
    model: Path | onnx.ModelProto,
    *,
    params: Mapping[str, npt.ArrayLike] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
) -> Module:
    """`model` as a module with the one function `main`. It keeps no reference to the protobuf.

    `params` fixes inputs as constants, and `shapes` fixes or renames their dimensions.
    """
    folder = None
    if not isinstance(model, onnx.ModelProto):
        folder, model = model.parent, read_model(model)
    with blamed_on(None):
        graph = model.graph
        if not graph.output:
            raise CompileError("the model has no outputs")
        library = Library(model)
        library.check_support(graph)
        tracer = Tracer()
        inputs = bind_inputs(tracer, graph, params or {}, shapes or {})
        scope = Scope(tracer, library, WeightReader(folder), library.opsets)
        results = scope.run_graph(graph, inputs)
        body = tracer.builder.finish(
            [x.value for x in inputs.values() if isinstance(x, Tensor)], [x.value for x in results]
        )
        names = tuple(str(output.name) for output in graph.output)
        return Module((Function("main", prune(body), names),))
