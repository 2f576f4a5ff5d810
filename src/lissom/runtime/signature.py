"""The parameter and result types of functions, for the tools that generate or show values."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lissom import _core
from lissom.runtime import dtypes
from lissom.runtime.executable import Executable
from lissom.runtime.program import (
    DataLayout,
    Layout,
    LayoutKind,
    Parameter,
    StringLayout,
    TensorLayout,
    TupleLayout,
    UnionLayout,
    Variant,
)

if TYPE_CHECKING:
    from lissom.runtime.text.conversions import Conversion

STR = np.dtype(str)
"""The dtype by which a signature declares a tensor of strings."""


@dataclass(frozen=True, slots=True)
class MapLayout:
    """A dict, or a list of them. The glue declares it, and the VM holds tensors in its place."""

    keys: np.dtype[Any]
    values: np.dtype[Any]
    is_sequence: bool


@dataclass(frozen=True, slots=True)
class Signature:
    """As in a `Program`, a tensor has its dtype and shape, and any other value a layout."""

    params: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    layouts: tuple[Layout | MapLayout, ...]
    _module: _core.Module
    _texts: dict[int, str]
    """Where the glue changes a layout, its spelling."""

    def parameter(self, name: str, layout: int) -> Parameter:
        return _parameter(name, layout, self.layouts)

    def type_text(self, layout: int) -> str:
        """As the disassembly spells it: `(str, list[int64[]])` or `Leaf | Node`."""
        return self._texts.get(layout) or self._module.type_text(layout)


def signature(exe: Executable, func_name: str = "main") -> Signature:
    module = exe._module
    layouts: list[Layout | MapLayout] = [_layout(*entry) for entry in module.layouts()]
    texts: dict[int, str] = {}

    def declared(entry: tuple[str, int], conversion: Conversion | None) -> Parameter:
        name, index = entry
        if conversion is not None and (maps := conversion.map_types) is not None:
            layouts.append(MapLayout(*maps))
            index, text = len(layouts) - 1, f"dict[{maps[0].name}, {maps[1].name}]"
            texts[index] = f"list[{text}]" if maps[2] else text
        elif conversion is not None and isinstance(layouts[index], TensorLayout):
            # Other parameters may share this layout.
            return replace(_parameter(name, index, layouts), dtype=STR)
        elif conversion is not None:
            _declare_strings(layouts, index)
            texts[index] = module.type_text(index).replace("int32", STR.name)
        return _parameter(name, index, layouts)

    _, _, params, results = module.functions()[exe._function_index(func_name)]
    inputs, outputs = (glue.inputs, glue.outputs) if (glue := exe._glue) else ({}, [])
    return Signature(
        tuple(declared(entry, inputs.get(entry[0])) for entry in params),
        tuple(itertools.starmap(declared, itertools.zip_longest(results, outputs))),
        tuple(layouts),
        module,
        texts,
    )


def _declare_strings(layouts: list[Layout | MapLayout], index: int) -> None:
    """Changes the tensors within a sequence or an optional."""
    match layout := layouts[index]:
        case TensorLayout():
            layouts[index] = replace(layout, dtype=STR)
        case UnionLayout(members):
            for inner in (inner for _, held in members for inner in held):
                _declare_strings(layouts, inner)
        case DataLayout(variants):
            for inner in {inner for x in variants for _, inner in x.fields} - {index}:
                _declare_strings(layouts, inner)


def data_declarations(exe: Executable) -> tuple[str, ...]:
    """A line for each variant of a data type."""
    return exe._module.data_declarations()


def _parameter(name: str, index: int, layouts: Sequence[Layout | MapLayout]) -> Parameter:
    layout = layouts[index]
    if isinstance(layout, TensorLayout):
        return Parameter(name, layout.dtype, layout.shape)
    return Parameter(name, layout=index)


def _layout(
    kind: int,
    dtype: int,
    shape: tuple[int | str | None, ...],
    variants: tuple[tuple[int, str, tuple[tuple[str, int], ...]], ...],
) -> Layout:
    match kind:
        case LayoutKind.TENSOR:
            return TensorLayout(dtypes.from_code(dtype), shape)
        case LayoutKind.STRING:
            return StringLayout()
        case LayoutKind.TUPLE:
            ((_, _, fields),) = variants
            return TupleLayout(tuple(layout for _, layout in fields))
        case LayoutKind.UNION:
            return UnionLayout(
                tuple((tag, tuple(layout for _, layout in fields)) for tag, _, fields in variants)
            )
    return DataLayout(tuple(Variant(*entry) for entry in variants), kind == LayoutKind.LIST)
