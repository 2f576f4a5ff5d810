"""Traces statements in continuation-passing style, so a jump calls another continuation."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from dataclasses import replace

from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.script import flow, passing
from lissom.frontend.script.captures import refuse_stale_closures, refuse_stale_generators
from lissom.frontend.script.control import fail_unless, trace_if
from lissom.frontend.script.expressions import assign, closure, condition, evaluate, iterable
from lissom.frontend.script.frame import Continuation, Frame, Variables, pick
from lissom.frontend.script.iterators import Zip, advance, is_unrolled, iterate
from lissom.frontend.script.patterns import trace_match
from lissom.frontend.script.updates import updated
from lissom.frontend.script.values import Value, as_int
from lissom.frontend.tensors.tracer import escape


def trace_body(frame: Frame, variables: Variables) -> Value:
    """Traces the frame's function, and returns its result."""

    def fall_off(_variables: Variables) -> Value:
        with frame.at(frame.definition.body[-1]):
            return _returned(frame, None, "the result of a path without `return`")

    return _block(frame, frame.definition.body, variables, fall_off)


def _returned(frame: Frame, value: Value, what: str) -> Value:
    annotation = frame.program.annotations.of(frame.definition, None)
    if annotation is None:
        return value
    return passing.conform(frame.program, value, annotation, dict(frame.sizes), what)


def _block(
    frame: Frame, statements: Sequence[ast.stmt], variables: Variables, then: Continuation
) -> Value:
    for position, statement in enumerate(statements):
        with frame.at(statement):
            if not flow.is_structured(statement):
                rest = functools.partial(_block, frame, statements[position + 1 :], then=then)
                return _unstructured(frame, statement, variables, rest)
            variables = _structured(frame, statement, variables)
    return then(variables)


def _structured(frame: Frame, statement: ast.stmt, variables: Variables) -> Variables:
    definition, program = frame.definition, frame.program
    match statement:
        case ast.Assign():
            unpacks = [isinstance(x, ast.Tuple | ast.List) for x in statement.targets] == [True]
            value = (iterable if unpacks else evaluate)(frame, statement.value, variables)
            for target in statement.targets:
                variables = assign(frame, target, value, variables)
        case ast.AugAssign(ast.Name() as target):
            variables = assign(frame, target, updated(frame, statement, variables), variables)
        case ast.AugAssign():
            return assign(frame, statement.target, None, variables)
        case ast.AnnAssign(target, annotation, ast.expr() as given):
            type_ = program.annotations.read(annotation, definition.scope, {})
            value, what = evaluate(frame, given, variables), repr(ast.unparse(target))
            value = passing.conform(program, value, type_, dict(frame.sizes), what)
            variables = assign(frame, target, value, variables)
        case ast.FunctionDef(decorator_list=[]):
            if definition.resolve(statement.name) is not definition.nested[statement]:
                value = closure(frame, definition.nested[statement], variables)
                variables = {**variables, definition.variable(statement.name): value}
        case ast.If() | ast.Match():
            names = sorted(definition.writes(statement) & definition.liveness.after[statement])
            merged = _branch(frame, statement, variables, lambda v: pick(v, names), names)
            return {**variables, **dict(zip(names, merged, strict=True))}
        case ast.Assert():
            _assert(frame, statement, variables)
        case ast.Raise(ast.Call(exception, [argument])):
            text, *values = _message(frame, argument, variables)
            fail_unless(program, 0, f"{escape(ast.unparse(exception))}: {text}", *values)
        case ast.Raise(ast.expr() as exception):
            fail_unless(program, 0, escape(ast.unparse(exception)))
        case ast.Expr():
            evaluate(frame, statement.value, variables)
        case ast.Pass() | ast.AnnAssign():
            pass
        case _:
            name = type(statement).__name__
            raise CompileError(f"this kind of statement ({name}) is not in the language")
    live = definition.liveness.after[statement]
    refuse_stale_closures(frame, statement, variables, live)
    return variables


def _assert(frame: Frame, statement: ast.Assert, variables: Variables) -> None:
    holds, node = condition(frame, statement.test, variables), statement.msg
    if node is None:
        fail_unless(
            frame.program, holds, f"assertion failed: {escape(ast.unparse(statement.test))}"
        )
    else:
        # The message is only evaluated on failure.
        trace_if(
            frame.program,
            holds,
            tuple,
            lambda: fail_unless(frame.program, 0, *_message(frame, node, variables)),
        )


def _message(frame: Frame, node: ast.expr, variables: Variables) -> tuple[str, *tuple[Dim, ...]]:
    """Returns a format string with a numbered field for each integer, and those integers."""
    text, values = "", list[Dim]()
    for part in node.values if isinstance(node, ast.JoinedStr) else [node]:
        value = evaluate(
            frame, part.value if isinstance(part, ast.FormattedValue) else part, variables
        )
        if isinstance(value, str | float):
            text += escape(str(value))
        else:
            text += f"{{{len(values)}}}"
            values.append(as_int(frame.program.tracer, value))
    return (text, *values)


def _branch(
    frame: Frame,
    statement: ast.If | ast.Match,
    variables: Variables,
    then: Continuation,
    names: Sequence[str] = (),
) -> Value:
    def arm(statements: Sequence[ast.stmt], bound: Variables) -> Value:
        return _block(frame, statements, bound, then)

    if isinstance(statement, ast.Match):
        return trace_match(frame, statement, variables, arm, names)
    holds = condition(frame, statement.test, variables)
    paths = (lambda: arm(statement.body, variables), lambda: arm(statement.orelse, variables))
    return trace_if(frame.program, holds, *paths, names)


def _unstructured(
    frame: Frame, statement: ast.stmt, variables: Variables, then: Continuation
) -> Value:
    shared = frame.join((statement, "after"), frame.definition.liveness.after[statement], then)
    match statement:
        case ast.Return(node):
            return _returned(frame, node and evaluate(frame, node, variables), "the result")
        case ast.Break() if frame.on_break:
            return frame.on_break(variables)
        case ast.Continue() if frame.on_continue:
            return frame.on_continue(variables)
        case ast.If() | ast.Match():
            return _branch(frame, statement, variables, shared if flow.rejoins(statement) else then)
        case ast.While():
            return _while(frame, statement, variables, shared if _breaks(statement) else then)
        case ast.For():
            iterator = iterate(frame.program, iterable(frame, statement.iter, variables))
            refuse_stale_generators(frame, statement)
            several_exits = _breaks(statement) or isinstance(iterator, Zip)
            return _for(frame, statement, iterator, variables, shared if several_exits else then)
    raise CompileError(f"this {type(statement).__name__} statement is not in the language here")


def _breaks(loop: ast.While | ast.For) -> bool:
    return flow.contains(loop.body, ast.Break)


def _while(frame: Frame, loop: ast.While, variables: Variables, after: Continuation) -> Value:
    def iteration(current: Variables) -> Value:
        with frame.at(loop):
            inside = replace(frame, on_break=after, on_continue=header)
            return trace_if(
                frame.program,
                condition(frame, loop.test, current),
                lambda: _block(inside, loop.body, current, header),
                lambda: _block(frame, loop.orelse, current, after),
            )

    header = frame.join(loop, frame.definition.liveness.at_header[loop], iteration)
    return header(variables)


def _for(
    frame: Frame, loop: ast.For, iterator: Value, variables: Variables, after: Continuation
) -> Value:
    iterator_name = f"{loop.lineno}.{loop.col_offset}:iterator"
    live, unrolled = frame.definition.liveness.at_header[loop], is_unrolled(iterator)
    loop_frame = replace(frame, loop_iterators=frame.loop_iterators | {iterator_name})

    def header(number: int) -> Continuation:
        """The loop header. Only an unrolled loop has a separate one for each `number`."""
        here = replace(loop_frame, iterations=(*frame.iterations, number))

        def next_step(current: Variables) -> Value:
            return header(number + unrolled)(current)

        def iteration(current: Variables) -> Value:
            def body(item: Value, rest: Value) -> Value:
                bound = assign(frame, loop.target, item, {**current, iterator_name: rest})
                refuse_stale_closures(
                    frame, loop.target, bound, frame.definition.liveness.in_body[loop]
                )
                return _block(
                    replace(here, on_break=after, on_continue=next_step),
                    loop.body,
                    bound,
                    next_step,
                )

            with frame.at(loop):
                return advance(
                    frame.program,
                    current[iterator_name],
                    body,
                    lambda: _block(frame, loop.orelse, current, after),
                )

        if unrolled and not flow.contains(loop.body, ast.Continue):
            return iteration
        return here.join(loop, live, iteration)

    return header(0)({**variables, iterator_name: iterator})
