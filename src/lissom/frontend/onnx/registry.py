"""The table of converters, which the modules of `operators` fill."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar

from lissom import forks
from lissom.frontend.extensions import note_converter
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

_CONVERTERS: dict[tuple[str, str], Converter] = {}
"""By domain, which is "" for the standard one, and operator."""
_PACKAGE = "lissom.frontend.onnx.operators"
_COMMON_FAMILIES = (
    *("shaping", "arithmetic", "constants", "activations", "linear", "indexing", "reductions"),
    *("casts", "norms", "windows", "recurrent", "resize", "quantization", "control"),
)
"""The modules that are tried first. Most models never import the others."""
_IMPORTING = forks.barrier()
"""A converter is registered before the rest of its module has run."""


@functools.lru_cache(maxsize=1 << 10)
def find_converter(domain: str, op_type: str) -> Converter | None:
    """Imports modules until one registers the operator, and its schema if ONNX has none."""
    with _IMPORTING:
        for family in _families():
            if (domain, op_type) in _CONVERTERS:
                break
            importlib.import_module(f"{_PACKAGE}.{family}")
        return _CONVERTERS.get((domain, op_type))


def all_converters() -> Mapping[tuple[str, str], Converter]:
    find_converter("", "")  # No module has this one, so all are imported.
    return _CONVERTERS


def _families() -> Iterator[str]:
    yield from _COMMON_FAMILIES
    yield from (x.name for x in pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__))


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
        assert (domain, op_type) not in _CONVERTERS, op_type
        note_converter()
        _CONVERTERS[domain, op_type] = (
            converter if narrow else functools.partial(adapter, converter)
        )
        return converter

    return register


def convert_as(
    op_type: str, node: Node, operands: Sequence[Item | None], domain: str = ""
) -> list[Tensor]:
    """The results of another operator for `operands`, with the attributes of `node`."""
    converter = find_converter(domain, op_type)
    assert converter is not None, op_type
    results = converter(dataclasses.replace(node, operands=operands))
    return only_tensors([results] if isinstance(results, Item) else results, "a result")


def converts_directly(functions: dict[str, Callable[..., Tensor]], *attributes: str) -> None:
    """Registers operators that are each a function of their inputs, then of float `attributes`."""

    def converter(function: Callable[..., Tensor]) -> Converter:
        return lambda node: function(*node.inputs, *map(node.number, attributes))

    for op_type, function in functions.items():
        converts(op_type)(converter(function))
