"""Imports a whole model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import onnx

from lissom.compiler.graph.ir import Function, Module
from lissom.compiler.graph.rewrite import prune
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.diagnostics import error_context, unsupported_list
from lissom.frontend.onnx.graphs import initializers
from lissom.frontend.onnx.limits import check_limits
from lissom.frontend.onnx.resolver import OperatorResolver
from lissom.frontend.onnx.scope import Scope
from lissom.frontend.onnx.signature import InputOverrides, bind_inputs
from lissom.frontend.onnx.unsupported import find_unsupported
from lissom.frontend.onnx.weights import WeightReader
from lissom.frontend.options import Size
from lissom.frontend.tensors import Tracer
from lissom.frontend.tensors.interface import FunctionInterface
from lissom.frontend.tensors.string_lowering import lower_strings


def import_model(
    model: onnx.ModelProto,
    *,
    params: Mapping[str, object] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    ranks: Mapping[str, Collection[int]] | None = None,
    declared_shapes: Mapping[str, Sequence[Size]] | None = None,
    folder: Path | None = None,
    content: memoryview | None = None,
) -> Module:
    """`model` as a module with the one function `main`. It keeps no reference to the protobuf.

    `folder` holds its external data, and `content` is what `parse_model` made it from.
    For the other arguments, see `InputOverrides`.
    """
    with error_context(None):
        graph = model.graph
        if not graph.output:
            raise CompileError("the model has no outputs")
        resolver = OperatorResolver(model)
        check_limits(graph, resolver)
        tracer = Tracer()
        scope = Scope(tracer, resolver, WeightReader(tracer.glue, folder, content), resolver.opsets)
        overrides = InputOverrides(params or {}, shapes or {}, ranks or {}, declared_shapes or {})
        if missing := resolver.missing_operators(graph):
            raise unsupported_list(missing, find_unsupported(graph, scope, overrides))
        try:
            return _convert(graph, scope, overrides)
        except UnsupportedError:
            # If only one thing is unsupported, the original error is better: it names the node.
            if len(found := find_unsupported(graph, scope, overrides)) > 1:
                raise unsupported_list({}, found) from None
            raise


def _convert(graph: onnx.GraphProto, scope: Scope, overrides: InputOverrides) -> Module:
    tracer = scope.tracer
    interface = FunctionInterface(tracer)
    inputs = bind_inputs(tracer, interface, graph, overrides)
    for result in scope.run_graph(graph, inputs):
        interface.add_result(result)
    body = prune(tracer.builder.finish(interface.params, interface.results))
    names = tuple(str(output.name) for output in graph.output)
    main = Function("main", body, names, layouts=interface.indices)
    fixed = tuple(sorted({*initializers(graph), *overrides.params} - {x.name for x in body.params}))
    functions, layouts = (main, *tracer.functions), tuple(interface.layouts)
    return lower_strings(Module(functions, layouts, fixed_names=fixed), tracer)
