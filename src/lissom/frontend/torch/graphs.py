"""Converts the nodes of an FX graph that writes to no tensor."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant, Data
from lissom.compiler.graph.types import TensorType
from lissom.compiler.sym import Symbol
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.diagnostics import error_context, unsupported_list
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.sizes import with_short_sizes
from lissom.frontend.tensors.tensor import emit
from lissom.frontend.torch import scalars
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.complex_numbers import Complex
from lissom.frontend.torch.dtypes import as_array, element_type
from lissom.frontend.torch.in_place import pure_target
from lissom.frontend.torch.operators import CONVERTERS
from lissom.frontend.torch.registry import COMPLEX_CONVERTERS, Converter, operator_name

_DROPPED_ARGUMENTS = frozenset(
    (
        "copy",
        "device",
        "dtype",
        "generator",
        "layout",
        "memory_format",
        "non_blocking",
        "pin_memory",
    )
)
_PYTHON_MODULES = ("builtins", "math", "operator", "torch")
_UNKNOWN = object()
"""The result of a node that was refused, if there is no placeholder for its type."""


def calls(module: torch.fx.GraphModule) -> Iterator[torch.fx.Node]:
    """The nodes that call an operator, those of subgraphs included."""
    for inner in module.modules():
        if isinstance(inner, torch.fx.GraphModule):
            yield from (node for node in inner.graph.nodes if node.op == "call_function")


def find_converter(node: torch.fx.Node) -> Converter | None:
    name = operator_name(pure_target(node))
    module, _, function_name = name.partition("::")
    if module in _PYTHON_MODULES and (function := scalars.function_named(function_name)):
        return lambda call, *operands: function(call.tracer, *operands)
    if _involves_complex(node) and not name.startswith("higher_order::wrap_"):
        return COMPLEX_CONVERTERS.get(name)
    return CONVERTERS.get(name)


def _involves_complex(node: torch.fx.Node) -> bool:
    # Each part of a split has a `getitem`, so looking at the whole list would take quadratic time.
    operands = [] if node.target is operator.getitem else node.all_input_nodes
    examples = tree_leaves([x.meta.get("val") for x in (node, *operands)])
    return any(torch.is_tensor(x) and x.is_complex() for x in examples)


def _weight(tracer: Tracer, tensor: torch.Tensor) -> Tensor | Complex:
    def real(part: torch.Tensor) -> Tensor:
        return emit(tracer, Constant(Data.of(as_array(part))))

    return Complex(real(tensor.real), real(tensor.imag)) if tensor.is_complex() else real(tensor)


def convert_graph(tracer: Tracer, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
    """The results. A real tensor among the `inputs` is a weight, which is read if it is used."""
    conversion = _Conversion(tracer)
    for node in calls(module):
        if find_converter(node) is None:
            kind = " of complex numbers" * _involves_complex(node)
            conversion.unsupported[operator_name(node.target) + kind] += 1
    results = conversion.run(module, "", *inputs)
    if conversion.unsupported:
        raise unsupported_list(conversion.unsupported, {})
    return list(results)


@dataclass(frozen=True)
class _Conversion:
    """Continues past unsupported nodes with placeholders, so that one error lists them all."""

    tracer: Tracer
    unsupported: Counter[str] = field(default_factory=Counter)

    def run(self, module: torch.fx.GraphModule, path: str, *inputs: Any) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))

        def look_up(node: torch.fx.Node) -> Any:
            if not isinstance(values[node], torch.Tensor):
                return values[node]
            with error_context(f"the weight '{node.name}'"):
                return _weight(self.tracer, values[node])

        for node in module.graph.nodes:
            if node.op == "get_attr":
                value = operator.attrgetter(node.target)(module)
                is_graph = isinstance(value, torch.fx.GraphModule)
                inner = functools.partial(self.run, value, f"{path}{node.target}/")
                values[node] = inner if is_graph else value
            elif node.op not in ("placeholder", "output"):
                name = operator_name(node.target)
                subject = f"{name} node '{path}{node.name}'"
                with error_context(subject), self.tracer.on_behalf_of(path + node.name, subject):
                    values[node] = self._attempt(node, name, look_up)
                if isinstance(result := values[node], Tensor):
                    result.value.label(path + node.name)
        return map_arg(module.graph.output_node().args[0], look_up)

    def _attempt(self, node: torch.fx.Node, name: str, look_up: Converter) -> Any:
        converter, example = find_converter(node), node.meta.get("val")
        try:
            if converter is not None:
                arguments = map_arg(_arguments(node), look_up)
                return _as_inferred(converter(Call(self.tracer, node), *arguments), example)
        except UnsupportedError as error:
            self.unsupported[f"{name}: {error}"] += 1
        except Exception:
            # A placeholder for an earlier result may not suit this node.
            if not self.unsupported:
                raise
        return self._placeholder(example)

    def _placeholder(self, example: Any) -> Any:
        if isinstance(example, list | tuple):
            return [*map(self._placeholder, example)]
        if isinstance(example, torch.SymInt):
            return Symbol(self.tracer.fresh_name())
        if not isinstance(example, torch.Tensor):
            return _UNKNOWN
        shape = tuple(n if isinstance(n, int) else self._placeholder(n) for n in example.shape)
        try:
            return Tensor(self.tracer, Value(TensorType(element_type(example.dtype), shape)))
        except CompileError:
            return _UNKNOWN


def _arguments(node: torch.fx.Node) -> list[Any]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return [*node.args, *node.kwargs.values()]
    formals = node.target._schema.arguments
    given = {**{f.name: x for f, x in zip(formals, node.args, strict=False)}, **node.kwargs}
    if given.get("layout") not in (None, torch.strided):
        raise UnsupportedError(f"the layout {given['layout']} is not supported")
    if given.get("generator") is not None:
        raise UnsupportedError("a generator of its own is not supported")
    return [given.get(f.name, f.default_value) for f in formals if f.name not in _DROPPED_ARGUMENTS]


def _as_inferred(result: Any, example: Any) -> Any:
    """`result` with the dtypes that PyTorch has inferred."""
    if isinstance(result, list | tuple) and isinstance(example, list | tuple):
        return [_as_inferred(*pair) for pair in zip(result, example, strict=True)]
    if isinstance(result, Complex):
        return result.map(lambda part: _as_inferred(part, example))
    if not (isinstance(result, Tensor) and isinstance(example, torch.Tensor)):
        return result
    shape = example.shape
    assert result.rank == len(shape), (result.type, shape)
    return with_short_sizes(result.astype(element_type(example.dtype.to_real())))
