"""Imports a whole `ExportedProgram`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy.typing as npt
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from lissom.compiler.graph.ir import Function, Module
from lissom.compiler.graph.rewrite import prune
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.diagnostics import error_context
from lissom.frontend.tensors import Tracer
from lissom.frontend.torch import assumptions, naming
from lissom.frontend.torch.dtypes import require_plain
from lissom.frontend.torch.graphs import convert_graph
from lissom.frontend.torch.inputs import INPUT_TYPES, GraphInputs
from lissom.frontend.torch.rewriting import convertible
from lissom.frontend.torch.scalars import as_tensor

_WRITES = {
    OutputKind.BUFFER_MUTATION: "buffer",
    OutputKind.PARAMETER_MUTATION: "parameter",
    OutputKind.USER_INPUT_MUTATION: "input",
}


def import_program(
    program: ExportedProgram,
    params: Mapping[str, npt.ArrayLike],
    shapes: Mapping[str, Sequence[int | str]],
) -> Module:
    """`program` as the function `main`, of the leaves of its arguments and results."""
    with error_context(None):
        paths, result_names = naming.input_paths(program), naming.output_names(program)
        names, ranges = naming.flat_names(paths), program.range_constraints
        guards = program._guards_code
        dimension_names = naming.dimension_names(_user_examples(program))
        _refuse_subclasses(program)
        program, later_guards = convertible(program)
        _refuse_writes(program)

        examples = dict(zip(names, _user_examples(program), strict=True))
        # Arguments that are None or strings were fixed when the program was traced.
        variable = {name: x for name, x in examples.items() if isinstance(x, INPUT_TYPES)}
        inputs = GraphInputs(Tracer(), dimension_names)
        bound = inputs.bind(variable, params, shapes)
        leaves = [bound.get(name) for name in names]
        assumptions.require_ranges(inputs, ranges)
        assumptions.require_guards(
            inputs, [*guards, *later_guards], [*zip(paths, leaves, strict=True)]
        )

        results = convert_graph(inputs.tracer, program.graph_module, _with_weights(program, leaves))
        kinds = [spec.kind for spec in program.graph_signature.output_specs]
        given = [
            x for x, kind in zip(results, kinds, strict=True) if kind is OutputKind.USER_OUTPUT
        ]
        named = dict(zip(result_names, given, strict=True))
        module = as_module(
            inputs, {k: x for k, x in named.items() if not isinstance(x, str | None)}
        )
        absent = (name for name, x in examples.items() if x is None)
        fixed = {*program.state_dict, *program.constants, *params, *absent}
        fixed -= {x.name for x in inputs.parameters}
        return dataclasses.replace(module, fixed_names=tuple(sorted(fixed)))


def as_module(inputs: GraphInputs, results: Mapping[str, Any]) -> Module:
    if not results:
        raise CompileError("the model has no outputs")
    tracer = inputs.tracer
    values = [as_tensor(tracer, result).value for result in results.values()]
    body = prune(tracer.builder.finish(inputs.parameters, values))
    return Module((Function("main", body, tuple(results)), *tracer.functions))


def _user_examples(program: ExportedProgram) -> list[Any]:
    nodes, specs = program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs
    return [
        node.meta.get("val")
        for node, spec in zip(nodes, specs, strict=True)
        if spec.kind is InputKind.USER_INPUT
    ]


def _with_weights(program: ExportedProgram, leaves: Sequence[Any]) -> list[Any]:
    weights, given = {**program.state_dict, **program.constants}, iter(leaves)
    return [
        next(given) if spec.kind is InputKind.USER_INPUT else weights.get(spec.target)
        for spec in program.graph_signature.input_specs
    ]


def _refuse_subclasses(program: ExportedProgram) -> None:
    results = [node.meta.get("val") for node in program.graph.output_node().all_input_nodes]
    for example in filter(torch.is_tensor, [*_user_examples(program), *results]):
        require_plain(example)


def _refuse_writes(program: ExportedProgram) -> None:
    signature = program.graph_signature
    if signature.backward_signature is not None:
        raise UnsupportedError("a program with a backward pass is not supported")
    written = [
        f"the {_WRITES[s.kind]} '{s.target}'" for s in signature.output_specs if s.kind in _WRITES
    ]
    if written:
        raise UnsupportedError(
            f"the program writes to {', '.join(written)}, but an executable keeps no state and "
            "leaves its inputs alone: call eval() before exporting, pass state in and return its "
            "new value, or use torch.compile(backend='lissom')"
        )
