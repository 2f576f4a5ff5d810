"""A graph's inputs as parameters, with the relations between their sizes checked."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy.typing as npt
import torch

from lissom.compiler import sym
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.scalar import BOOL, F64, I64, DType
from lissom.compiler.sym import Dim, Symbol
from lissom.frontend.diagnostics import error_context
from lissom.frontend.options import Size, check_names, converted, fitted, parse_shapes
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.arithmetic import equal, is_nan
from lissom.frontend.tensors.shaping import view
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.tensors.tensor import constant
from lissom.frontend.tensors.tracer import escape
from lissom.frontend.torch import formulas
from lissom.frontend.torch.dtypes import as_array, element_type
from lissom.frontend.torch.scalars import Scalar, as_dim, item

_SCALAR_TYPES = (
    (bool | torch.SymBool, BOOL),
    (int | torch.SymInt, I64),
    (float | torch.SymFloat, F64),
)
INPUT_TYPES = (torch.Tensor, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)


@dataclass
class GraphInputs:
    tracer: Tracer
    dimension_names: Mapping[str, str] = field(default_factory=dict)
    """What the user has called PyTorch's symbols."""
    parameters: list[Value] = field(default_factory=list)
    sizes: dict[str, Dim] = field(default_factory=dict)
    """The value of each of PyTorch's symbols."""

    def bind(
        self,
        examples: Mapping[str, Any],
        params: Mapping[str, npt.ArrayLike],
        shapes: Mapping[str, Sequence[int | str]],
    ) -> dict[str, Tensor | Scalar]:
        """The value of each input, from its name and what PyTorch traced in its place."""
        check_names(examples, params, shapes)
        given = parse_shapes(shapes, lambda name: _declared(examples[name]))
        fixed: dict[str, Tensor] = {}
        for name, value in params.items():
            with error_context(f"params['{name}']"):
                value = as_array(value) if isinstance(value, torch.Tensor) else value
                array = converted(value, _dtype(examples[name]))
                given[name] = fitted(array.shape, given.get(name, _declared(examples[name])))
                fixed[name] = constant(self.tracer, array)
        for name, sizes in given.items():
            for traced, size in zip(_shape(examples[name]), sizes, strict=True):
                if size is not None and (symbol := _symbol(traced)):
                    self.sizes.setdefault(symbol, size if isinstance(size, int) else Symbol(size))
        tensors = {
            name: fixed.get(name) or self._parameter(name, example, given.get(name))
            for name, example in examples.items()
        }
        values: dict[str, Tensor | Scalar] = {}
        # Numbers come first, as they may be the only source of a size.
        for name in sorted(examples, key=lambda name: isinstance(examples[name], torch.Tensor)):
            with (
                error_context(f"input '{name}'"),
                self.tracer.on_behalf_of(name, f"input '{name}'"),
            ):
                values[name] = self._checked(tensors[name], examples[name])
        return values

    def name_of(self, symbol: str) -> str:
        size = self.sizes.get(symbol)
        return size.name if isinstance(size, Symbol) else self.dimension_names.get(symbol, symbol)

    def size(self, traced: int | torch.SymInt) -> Dim:
        """The value of a size that follows from those of the inputs."""
        return traced if isinstance(traced, int) else self._evaluate(traced.node.expr)

    def look_up(self, node: ast.expr) -> Scalar | None:
        return self.sizes.get(node.id) if isinstance(node, ast.Name) else None

    def _parameter(self, name: str, example: Any, given: tuple[Size, ...] | None) -> Tensor:
        shape: list[Dim] = []
        for axis, traced in enumerate(_shape(example)):
            if given and (size := given[axis]) is not None:
                shape.append(size if isinstance(size, int) else Symbol(size))
            elif symbol := _symbol(traced):
                shape.append(self.sizes.setdefault(symbol, Symbol(self.name_of(symbol))))
            else:
                number = _number(traced)
                shape.append(Symbol(self.tracer.fresh_name()) if number is None else number)
        with error_context(f"input '{name}'"):
            self.parameters.append(Value(TensorType(_dtype(example), tuple(shape)), name=name))
        return Tensor(self.tracer, self.parameters[-1])

    def _checked(self, x: Tensor, example: Any) -> Tensor | Scalar:
        if isinstance(example, torch.Tensor):
            axes = enumerate(zip(x.shape, example.shape, strict=True))
            return view(x, [self._related(*pair, axis) for axis, pair in axes])
        if isinstance(example, torch.SymInt):
            return self._related(as_dim(item(x)), example, None)
        if not isinstance(example, int | float):
            return item(x)
        is_same = item(equal(x, example) if example == example else is_nan(x))
        self.tracer.require(as_dim(is_same), f"the program was exported for the value {example}")
        return example

    def _related(self, size: Dim, traced: Any, axis: int | None) -> Dim:
        """`size` in terms of the other sizes, by PyTorch's formula. A number has no `axis`."""
        if isinstance(traced, int):
            return size
        expression = traced.node.expr
        unknown = [s for s in expression.free_symbols if s.name not in self.sizes]
        if len(unknown) == 1 and (slope := expression.diff(unknown[0])).is_Integer:
            offset = self._evaluate(expression.subs(unknown[0], 0))
            self.sizes[unknown[0].name] = sym.floordiv(size - offset, int(slope))
        elif unknown:
            return size
        expected = self._evaluate(expression)
        formula = expression.xreplace(
            {s: type(s)(self.name_of(s.name)) for s in expression.free_symbols}
        )
        subject = "it" if axis is None else f"axis {axis}"
        message = f"{subject} is {{0}}, but must be {escape(str(formula))}"
        if not unknown and not expression.is_Integer:
            message += ", which is {1}"
        self.tracer.require(sym.equal(size, expected), message, size, expected)
        if axis is None and not unknown:
            # A number that is read could be anything, even -1. A tensor's size says more.
            return expected
        if axis is None or isinstance(size, int):
            return expected if isinstance(expected, int) else size
        return size if unknown else checked_size(self.tracer, expected)

    def _evaluate(self, expression: Any) -> Dim:
        return as_dim(formulas.evaluate(self.tracer, formulas.as_python(expression), self.look_up))


def _dtype(example: Any) -> DType:
    if isinstance(example, torch.Tensor):
        return element_type(example.dtype)
    return next(dtype for kinds, dtype in _SCALAR_TYPES if isinstance(example, kinds))


def _shape(example: Any) -> Sequence[Any]:
    return tuple(example.shape) if isinstance(example, torch.Tensor) else ()


def _declared(example: Any) -> tuple[Size, ...]:
    return tuple(map(_number, _shape(example)))


def _number(size: Any) -> int | None:
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_Integer else None


def _symbol(size: Any) -> str | None:
    is_symbol = isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
    return size.node.expr.name if is_symbol else None
