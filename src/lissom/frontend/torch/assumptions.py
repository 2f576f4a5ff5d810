"""Checks what PyTorch assumed of the sizes when it traced a program."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lissom.compiler import sym
from lissom.frontend.diagnostics import error_context
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.tracer import escape
from lissom.frontend.torch import formulas
from lissom.frontend.torch.inputs import GraphInputs
from lissom.frontend.torch.naming import KeyPath
from lissom.frontend.torch.scalars import Scalar, as_dim

_NOMINAL_MINIMUM = 2
"""PyTorch traces every size as at least 2, but lets a program run on 0 and 1."""


def require_ranges(inputs: GraphInputs, ranges: Mapping[Any, Any]) -> None:
    for expression, allowed in ranges.items():
        if expression.is_Symbol and expression.name in inputs.sizes:
            size, name = inputs.sizes[expression.name], escape(inputs.name_of(expression.name))
            message = f"{name} is {{0}}, but the program was exported for"
            low, high = float(allowed.lower), float(allowed.upper)
            if low >= 0:
                low = low if low > _NOMINAL_MINIMUM else 0
            if math.isfinite(low):
                condition = sym.at_least(size, int(low))
                inputs.tracer.require(condition, f"{message} at least {int(low)}", size)
            if high < sym.MAX_SIZE:
                condition = sym.at_least(int(high), size)
                inputs.tracer.require(condition, f"{message} at most {int(high)}", size)


def require_guards(
    inputs: GraphInputs, guards: Iterable[str], leaves: Sequence[tuple[KeyPath, Any]]
) -> None:
    """A guard names symbols, or inputs as in `L['x'].size()[0]`."""
    values = {alias: value for n, (path, value) in enumerate(leaves) for alias in _aliases(n, path)}
    values.update(leaves)

    def look_up(node: ast.expr) -> Scalar | None:
        match node:
            case ast.Subscript(ast.Call(ast.Attribute(source, "size")), ast.Constant(int(axis))):
                x = values.get(_path(source))
                return x.shape[axis] if isinstance(x, Tensor) else None
            case ast.Subscript() | ast.Attribute():
                number = values.get(_path(node))
                return None if isinstance(number, Tensor) else number
        return inputs.look_up(node)

    for guard in guards:
        text = re.sub(r"L\['(\w+)'\]", r"\1", ast.unparse(ast.parse(guard, mode="eval")))
        with error_context(f"the program's assumption {text}"):
            holds = as_dim(formulas.evaluate(inputs.tracer, guard, look_up))
        inputs.tracer.require(holds, f"the program was exported for {escape(text)}")


def _aliases(position: int, path: KeyPath) -> Iterator[KeyPath]:
    """The other ways in which tracers spell an input."""
    yield "flat_args", position
    yield "kwargs", *path
    name, _, number = path[0].rpartition("_")
    if number.isdecimal():
        yield name, int(number), *path[1:]


def _path(node: ast.expr) -> KeyPath:
    match node:
        case ast.Name("L"):
            return ()
        case ast.Subscript(source, ast.Constant(key)):
            return (*_path(source), key)
        case ast.Attribute(source, name):
            return (*_path(source), name)
    return (node,)
