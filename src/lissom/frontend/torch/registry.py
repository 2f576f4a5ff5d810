"""The table of converters, which the modules of `operators` fill."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import torch

from lissom.frontend.extensions import note_converter
from lissom.frontend.torch.call import Call

Converter: TypeAlias = Callable[..., Any]
"""Takes a `Call`, and then the arguments of the operator's schema in order, defaults included.

Left out are a generator, and how a result is stored: its dtype, device, layout and so on.
Of several results, one that is not wanted may be None.
"""

CONVERTERS: dict[str, Converter] = {}
"""By `operator_name`."""

COMPLEX_CONVERTERS: dict[str, Converter] = {}
"""The converters for nodes that take or give a `Complex`."""

_ConverterT = TypeVar("_ConverterT", bound=Converter)


def operator_name(target: Any) -> str:
    """`add.Tensor` or `relu` for ATen. Any other name starts with its namespace and `::`."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name()).removeprefix("aten::")
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order::{target.name()}"
    module = str(getattr(target, "__module__", "")).lstrip("_")
    return f"{module}::{getattr(target, '__name__', target)}"


def converts(
    names: str, table: dict[str, Converter] = CONVERTERS
) -> Callable[[_ConverterT], _ConverterT]:
    """Registers the converter of the operators whose names are listed, with spaces between."""

    def register(converter: _ConverterT) -> _ConverterT:
        note_converter()
        for name in names.split():
            assert name not in table, name
            table[name] = converter
        return converter

    return register


converts_complex = functools.partial(converts, table=COMPLEX_CONVERTERS)


def converts_promoted(
    functions: Mapping[str, Converter], promote: Converter = Call.operand
) -> None:
    """Registers functions of arguments that are all promoted to the result's dtype, or None."""

    def converter(function: Converter) -> Converter:
        return lambda call, *given: function(*(x if x is None else promote(call, x) for x in given))

    for names, function in functions.items():
        converts(names)(converter(function))


converts_directly = functools.partial(converts_promoted, promote=lambda call, x: x)
"""Registers functions of the arguments alone, as they are."""
