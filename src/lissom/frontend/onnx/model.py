"""Imports a whole model."""

from __future__ import annotations

import functools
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
from lissom.frontend.onnx.survey import is_lack, survey
from lissom.frontend.onnx.weights import WeightReader
from lissom.frontend.tensors import Tensor, Tracer


def import_model(
    model: Path | onnx.ModelProto,
    *,
    params: Mapping[str, npt.ArrayLike] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    folder: Path | None = None,
) -> Module:
    """`model` as a module with the one function `main`. It keeps no reference to the protobuf.

    `params` fixes inputs as constants, and `shapes` fixes or renames their dimensions. `folder`
    holds the external data of a protobuf.
    """
    if not isinstance(model, onnx.ModelProto):
        folder, model = model.parent, read_model(model)
    with blamed_on(None):
        graph = model.graph
        if not graph.output:
            raise CompileError("the model has no outputs")
        library, weights = Library(model), WeightReader(folder)
        params, shapes = params or {}, shapes or {}
        find_lacks = functools.partial(survey, graph, library, weights, params, shapes)
        if missing := library.missing_operators(graph):
            raise _refusal(missing, find_lacks())
        try:
            return _convert(graph, library, weights, params, shapes)
        except CompileError as error:
            # For a single lack, the error that names its node says more.
            if is_lack(error) and len(lacks := find_lacks()) > 1:
                raise _refusal(missing, lacks) from None
            raise


def _convert(
    graph: onnx.GraphProto,
    library: Library,
    weights: WeightReader,
    params: Mapping[str, npt.ArrayLike],
    shapes: Mapping[str, Sequence[int | str]],
) -> Module:
    tracer = Tracer()
    inputs = bind_inputs(tracer, graph, params, shapes)
    results = Scope(tracer, library, weights, library.opsets).run_graph(graph, inputs)
    body = tracer.builder.finish(
        [x.value for x in inputs.values() if isinstance(x, Tensor)], [x.value for x in results]
    )
    names = tuple(str(output.name) for output in graph.output)
    return Module((Function("main", prune(body), names), *tracer.functions))


def _refusal(missing: Mapping[str, int], lacks: Mapping[str, int]) -> CompileError:
    lines = [f"{name}: {count} node{'s' * (count > 1)}" for name, count in missing.items()]
    lines += [cause + f" ({count} times)" * (count > 1) for cause, count in lacks.items()]
    heading = "the model uses operators that are not supported:"
    return CompileError("\n  ".join([heading, *sorted(lines)]))
