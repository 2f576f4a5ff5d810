"""Imports a whole model."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import onnx

from lissom.compiler.graph.ir import Function, Module
from lissom.compiler.graph.rewrite import prune
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.failures import blamed_on, refusal
from lissom.frontend.onnx.files import read_model
from lissom.frontend.onnx.library import Library
from lissom.frontend.onnx.limits import check_limits
from lissom.frontend.onnx.ordering import initializers
from lissom.frontend.onnx.scope import Scope
from lissom.frontend.onnx.signature import Fixes, bind_inputs
from lissom.frontend.onnx.survey import survey
from lissom.frontend.onnx.weights import WeightReader
from lissom.frontend.tensors import Tracer
from lissom.frontend.tensors.boundary import Boundary


def import_model(
    model: Path | onnx.ModelProto,
    *,
    params: Mapping[str, object] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    ranks: Mapping[str, Collection[int]] | None = None,
    folder: Path | None = None,
) -> Module:
    """`model` as a module with the one function `main`. It keeps no reference to the protobuf.

    `params` fixes inputs as constants, and `shapes` fixes or renames their dimensions. `ranks` are
    those of the tensors in sequences and optionals. `folder` holds the external data of a protobuf.
    """
    if not isinstance(model, onnx.ModelProto):
        folder, model = model.parent, read_model(model)
    with blamed_on(None):
        graph = model.graph
        if not graph.output:
            raise CompileError("the model has no outputs")
        library, weights = Library(model), WeightReader(folder)
        check_limits(graph, library)
        fixes = Fixes(params or {}, shapes or {}, ranks or {})
        find_lacks = functools.partial(survey, graph, library, weights, fixes)
        if missing := library.missing_operators(graph):
            raise _refusal(missing, find_lacks())
        try:
            return _convert(graph, library, weights, fixes)
        except UnsupportedError:
            # For a single lack, the error that names its node says more.
            if len(lacks := find_lacks()) > 1:
                raise _refusal(missing, lacks) from None
            raise


def _convert(
    graph: onnx.GraphProto, library: Library, weights: WeightReader, fixes: Fixes
) -> Module:
    tracer = Tracer()
    boundary = Boundary(tracer)
    inputs = bind_inputs(tracer, boundary, graph, fixes)
    for result in Scope(tracer, library, weights, library.opsets).run_graph(graph, inputs):
        boundary.give(result)
    body = prune(tracer.builder.finish(boundary.params, boundary.results))
    names = tuple(str(output.name) for output in graph.output)
    main = Function("main", body, names, layouts=boundary.indices)
    fixed = tuple(sorted({*initializers(graph), *fixes.params} - {x.name for x in body.params}))
    return Module((main, *tracer.functions), tuple(boundary.layouts), fixed_names=fixed)


def _refusal(missing: Mapping[str, int], lacks: Mapping[str, int]) -> CompileError:
    lines = [f"{name}: {count} node{'s' * (count > 1)}" for name, count in missing.items()]
    lines += [cause + f" ({count} times)" * (count > 1) for cause, count in lacks.items()]
    return refusal(lines)
