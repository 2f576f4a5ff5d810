"""The table of converters, which the modules of `operators` fill."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.widening import (
    CONTAINERS,
    DATA_MOVEMENT,
    convert_movement,
    convert_widened,
)
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.items import Item, only_tensors

Converter: TypeAlias = Callable[[Node], Item | Sequence[Item]]
"""Gives a node's results, at least as far as the last output that the model uses."""
_ConverterT = TypeVar("_ConverterT", bound=Converter)

CONVERTERS: dict[tuple[str, str], Converter] = {}
"""By domain, which is "" for the standard one, and operator."""


def converts(
    op_type: str, domain: str = "", *, narrow: bool = False
) -> Callable[[_ConverterT], _ConverterT]:
    """Registers the converter of an operator, for all its versions.

    Unless it asks for `narrow` operands, or only moves them, it gets them widened, and the results
    that the schema gives their dtype are `rounded` to it.
    """
    narrow = narrow or (not domain and op_type in CONTAINERS)
    adapter = convert_movement if not domain and op_type in DATA_MOVEMENT else convert_widened

    def register(converter: _ConverterT) -> _ConverterT:
        assert (domain, op_type) not in CONVERTERS, op_type
        CONVERTERS[domain, op_type] = converter if narrow else functools.partial(adapter, converter)
        return converter

    return register


def convert_as(
    op_type: str, node: Node, operands: Sequence[Item | None], domain: str = ""
) -> list[Tensor]:
    """The results of another operator for `operands`, with the attributes of `node`."""
    results = CONVERTERS[domain, op_type](dataclasses.replace(node, operands=operands))
    return only_tensors([results] if isinstance(results, Item) else results, "a result")


def converts_directly(functions: dict[str, Callable[..., Tensor]], *attributes: str) -> None:
    """Registers operators that are each a function of their inputs, then of float `attributes`."""

    def converter(function: Callable[..., Tensor]) -> Converter:
        return lambda node: function(*node.inputs, *map(node.number, attributes))

    for op_type, function in functions.items():
        converts(op_type)(converter(function))
