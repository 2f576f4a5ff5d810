"""Traces calls. A function is inlined if possible, or else instantiated for its argument types."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from lissom.compiler.graph import control as ops
from lissom.compiler.graph import ir
from lissom.compiler.graph.rewrite import prune
from lissom.compiler.sym import substitute
from lissom.errors import CompileError
from lissom.frontend.script import control, flow, lattice, passing, records, types
from lissom.frontend.script.control import Instance
from lissom.frontend.script.definitions import FunctionDefinition
from lissom.frontend.script.expressions import evaluate
from lissom.frontend.script.frame import Frame
from lissom.frontend.script.lattice import MismatchError, TypeJoiner
from lissom.frontend.script.program import PathEnds, ProgramState, Restart
from lissom.frontend.script.statements import trace_body
from lissom.frontend.script.types import NEVER, ScriptType
from lissom.frontend.script.values import Closure, HeapObject, Value, describe, type_of

_MAX_NESTED_INSTANCES = 8
_MAX_BRANCHING_COPIES = 16


def call(
    program: ProgramState, callee: Value, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    if isinstance(callee, HeapObject):
        return _call_boxed(program, callee, args, kwargs)
    definition = callee.definition
    arguments = _conform(program, definition, _bind(program, callee, args, kwargs), {})
    # Nested inlining of functions that branch can grow exponentially, so it is limited.
    is_cheap = program.inlined[definition] < _MAX_BRANCHING_COPIES or not definition.branches
    if definition not in program.recursive and definition.can_inline and is_cheap:
        if any(active is definition for active, _ in program.active):
            program.recursive.add(definition)
            raise Restart
        program.inlined[definition] += 1
        program.active.append((definition, None))
        try:
            return _trace(program, callee, arguments, None)
        finally:
            program.active.pop()
    everything = (callee, *arguments)
    type_ = _instance(program, definition, type_of(everything))
    sizes: passing.Sizes = {}
    leaves = passing.flatten(program, everything, type_, sizes, "an argument")
    return control.call(program, program.traced[type_], leaves, type_, sizes)


def _bind(
    program: ProgramState, callee: Closure, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> list[Value]:
    definition = callee.definition
    signature, name = definition.node.args, definition.name
    if signature.vararg or signature.kwarg:
        raise CompileError(f"{name} has `*` or `**` parameters, which are not in the language")
    positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    names = [parameter.arg for parameter in definition.parameters]
    if len(args) > len(positional):
        raise CompileError(f"{name} takes {len(positional)} arguments, not {len(args)}")
    given = dict(zip(positional, args, strict=False))
    for keyword, value in kwargs.items():
        if keyword in given or keyword not in names[len(signature.posonlyargs) :]:
            raise CompileError(f"{name} takes no further argument {keyword!r}")
        given[keyword] = value
    held = callee.captured[len(definition.captures) :]
    given = {**dict(zip(definition.captured_defaults, held, strict=True)), **given}
    for missing in (each for each in names if each not in given):
        if missing in definition.defaults:
            given[missing] = records.captured(program, definition.defaults[missing])
        elif (default := flow.defaults(definition.node).get(missing)) is not None:
            constant = FunctionDefinition.of_constant(default, definition.source, definition.scope)
            given[missing] = evaluate(Frame(program, constant, call, {}), default, {})
        else:
            raise CompileError(f"{name} needs the argument {missing!r}")
    return [given[each] for each in names]


def _conform(
    program: ProgramState,
    definition: FunctionDefinition,
    arguments: Sequence[Value],
    sizes: passing.Sizes,
) -> tuple[Value, ...]:
    conformed = []
    for parameter, value in zip(definition.parameters, arguments, strict=True):
        if (annotation := program.annotations.of(definition, parameter)) is not None:
            what = f"argument {parameter.arg!r} of {definition.name}"
            value = passing.conform(program, value, annotation, sizes, what)
        conformed.append(value)
    return tuple(conformed)


def _trace(
    program: ProgramState, callee: Closure, arguments: Sequence[Value], instance: Instance | None
) -> Value:
    definition = callee.definition
    sizes: passing.Sizes = {}
    # The caller has converted the arguments already. This only binds the annotations' size names.
    arguments = _conform(program, definition, arguments, sizes)
    variables = dict(zip(definition.captures, callee.captured, strict=False))
    for parameter, value in zip(definition.parameters, arguments, strict=True):
        variables[definition.variable(parameter.arg)] = value
    result = program.annotations.of(definition, None)
    is_exact = result is not None and not (types.is_generic(result) or types.has_floats(result))
    if instance is not None and result is not None and is_exact:
        instance.expect_result(types.map_dims(result, lambda dim: substitute(dim, sizes)))
    return trace_body(Frame(program, definition, call, sizes, instance), variables)


def _instance(
    program: ProgramState, definition: FunctionDefinition, given: ScriptType
) -> ScriptType:
    """Finds or traces the instance for the `given` closure and argument types. Returns its key.

    Constants and fixed sizes specialise a function, until a recursive call shows that they vary.
    """
    type_ = _generalized(program, given)
    callers = [k for active, k in program.active if active is definition and k is not None]
    if callers and type_ not in program.traced:
        joiner = TypeJoiner(program, "n")
        with contextlib.suppress(MismatchError):
            wider = joiner.join(callers[-1], given)
            # A call with different function arguments is usually nesting (a map in a map), not
            # recursion, so it gets its own instance.
            type_ = type_ if joiner.boxed_functions and len(callers) == 1 else wider
    if type_ not in program.traced:
        if len(callers) >= _MAX_NESTED_INSTANCES:
            raise CompileError(f"{definition.name} calls itself with ever new types")
        name = program.new_name(type_, definition.name)
        instance = Instance(program, type_, name, definition.location, control.sizes_in(type_))
        names = ["captured", *(parameter.arg for parameter in definition.parameters)]
        program.active.append((definition, type_))
        try:
            instance.trace(
                type_, names, lambda values: _trace(program, values[0], values[1:], instance)
            )
        finally:
            program.active.pop()
    return type_


def _generalized(program: ProgramState, type_: ScriptType) -> ScriptType:
    """Replaces symbolic sizes by numbered symbols, so that equivalent types compare equal."""
    return TypeJoiner(program, "n").join(type_, type_)


def _call_boxed(
    program: ProgramState, callee: HeapObject, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    signature = callee.type
    if not isinstance(signature, types.FunctionType | types.UntypedClosures):
        raise CompileError(f"{describe(callee)} cannot be called")
    if kwargs:
        raise CompileError("a function that is chosen at run time takes no keyword arguments")
    if isinstance(signature, types.UntypedClosures):
        program.set_signature(signature, _infer_signature(program, signature, args))
    if len(args) != len(signature.parameters):
        raise CompileError(f"{signature} cannot take {len(args)} arguments")
    leaves = []
    for number, (value, type_) in enumerate(zip(args, signature.parameters, strict=True), 1):
        leaves += passing.flatten(program, value, type_, {}, f"argument {number} of {signature}")
    op = ops.CallClosure(*passing.instantiate(program, types.ir_types(signature.result), {}))
    results = program.tracer.builder.emit_node(op, [callee.value, *leaves])
    return passing.rebuild(program, signature.result, iter(results))


def _infer_signature(
    program: ProgramState, closures: types.UntypedClosures, args: Sequence[Value]
) -> types.FunctionType:
    """Infers the result type by tracing each closure on such `args`, and discarding the IR."""
    parameters = tuple(lattice.stored(program, type_of(value)) for value in args)
    results = []
    samples = [f for d, f in program.closure_samples.items() if d in closures.definitions]
    for sample in samples:
        if (key := ("sample", sample.definition)) not in program.traced:
            program.new_name(key, "sample")
            with program.new_function():
                outcome = _trace_closure(program, _generalized(program, sample), parameters)[1]
                results.append(type_of(outcome))
    result = lattice.common_stored(program, results)
    if result == NEVER:
        raise PathEnds
    return types.FunctionType(parameters, result)


def _trace_closure(
    program: ProgramState, function: ScriptType, parameters: Sequence[ScriptType]
) -> tuple[list[ir.Value], Value]:
    """Returns the parameters of a closure's IR function, and the value of its body."""
    everything = types.Tuple((function, *parameters))
    params = control.parameters(program, types.ir_types(everything))
    assert isinstance(function, types.KnownFunction)

    def body() -> Value:
        with program.at(function.definition.location):
            callee, *args = passing.rebuild(program, everything, iter(params))
            return call(program, callee, args, {})

    return params, program.attempt(body)


def box_closure(program: ProgramState, closure: Closure, signature: types.FunctionType) -> ir.Value:
    function = _generalized(program, type_of(closure))
    assert isinstance(function, types.KnownFunction)
    program.record_boxed_closure(function, signature)
    if (key := (function, signature)) not in program.traced:
        name = program.new_name(key, closure.definition.name)
        with program.new_function() as tracer, program.at(closure.definition.location):
            params, outcome = _trace_closure(program, function, signature.parameters)
            what = f"the result of {closure.definition.name}"
            results = control.results(program, outcome, signature.result, {}, what)
            block = prune(tracer.builder.finish(params, results))
        program.functions.append(ir.Function(name, block, public=False))
    leaves = passing.flatten(program, closure, function, {}, "a captured variable")
    return program.tracer.builder.emit(ops.Closure(program.traced[key]), *leaves)
