"""What an executable says about each use of a kernel."""

import ast
import functools
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lissom import _core
from lissom.errors import LoadError

_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: a // b if b else 0,
}
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "min": min,
    "max": max,
    "nonnegative": lambda a: int(a >= 0),
    "broadcast": lambda *sizes: max(sizes) * min(1, *sizes),
}

Formula = int | str
"""An integer, or an expression in the kernel's sizes `n0`, `n1`..."""


@dataclass(frozen=True)
class SiteDetails:
    """A call site's details, as in docs/reference/file-format.md. Any may be absent."""

    kernel: str
    nodes: tuple[str, ...]
    device: int
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    shapes: Sequence[Sequence[Formula]] = ()
    operations: Formula = 0
    bytes: Formula | None = None
    values: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    fused: Sequence[str] = ()
    precision: str = "f32"

    def reads(self, name: str) -> bool:
        """Whether the value of that name is an input, rather than something that it computes."""
        return name in self.values and self.values[name][0] < len(self.inputs)

    def types(self, sizes: Sequence[int]) -> tuple[list[str], list[str]]:
        """The types of the inputs and of the outputs, as in `f32[1, 16, 384]`."""
        types = [
            f"{declared.partition('[')[0]}{[evaluate(dim, sizes) for dim in shape]}"
            for declared, shape in zip((*self.inputs, *self.outputs), self.shapes, strict=False)
        ]
        return types[: len(self.inputs)], types[len(self.inputs) :]


def read_sites(module: _core.Module) -> list[SiteDetails]:
    kernels, sites = module.kernels(), []
    for kernel, nodes, text in module.sites():
        try:
            details = {
                k: v for k, v in json.loads(text).items() if k in SiteDetails.__annotations__
            }
            sites.append(SiteDetails(kernels[kernel][0], nodes, kernels[kernel][-1], **details))
        except (ValueError, AttributeError, TypeError):
            raise LoadError(f"the details of a call site are damaged: {text!r:.60}") from None
    return sites


def evaluate(formula: Formula, sizes: Sequence[int]) -> int:
    try:
        return formula if isinstance(formula, int) else _parsed(formula)(sizes)
    except (SyntaxError, LookupError, TypeError, ValueError, RecursionError):
        raise LoadError(f"a call site has a damaged formula: {formula!r:.60}") from None


@functools.lru_cache(maxsize=1 << 12)
def _parsed(formula: str) -> Callable[[Sequence[int]], int]:
    return _as_function(ast.parse(formula, mode="eval").body)


def _as_function(node: ast.expr) -> Callable[[Sequence[int]], int]:
    match node:
        case ast.Constant(int(value)):
            return lambda _: value
        case ast.Name(name):
            return operator.itemgetter(int(name.removeprefix("n")))
        case ast.UnaryOp(ast.USub(), operand):
            function, arguments = _OPERATORS[ast.Sub], [ast.Constant(0), operand]
        case ast.BinOp(left, kind, right):
            function, arguments = _OPERATORS[type(kind)], [left, right]
        case ast.Call(ast.Name(name), arguments):
            function = _FUNCTIONS[name]
        case _:
            raise ValueError(node)
    parts = list(map(_as_function, arguments))
    return lambda sizes: function(*(part(sizes) for part in parts))
