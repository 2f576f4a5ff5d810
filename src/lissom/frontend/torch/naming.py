"""Flat names for the nested arguments and results of an exported program."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import torch

from lissom.frontend.torch.releases import children, source_name

KeyPath: TypeAlias = tuple[Any, ...]
"""The keys, field names and positions that lead to a leaf."""


def input_paths(program: torch.export.ExportedProgram) -> list[KeyPath]:
    """Each starts with the name of a parameter of `forward`."""
    positional, keywords = children(program.call_spec.in_spec)
    names = program.module_call_graph[0].signature.forward_arg_names or ()
    if len(names) < positional.num_children:
        names = [f"input{position}" for position in range(positional.num_children)]
    paths = [(names[first], *rest) for first, *rest in _paths(positional)]
    return [*paths, *_paths(keywords)]


def output_names(program: torch.export.ExportedProgram) -> list[str]:
    def name(path: KeyPath) -> KeyPath:
        if not path:
            return ("output",)
        return (f"output{path[0]}", *path[1:]) if isinstance(path[0], int) else path

    return flat_names(map(name, _paths(program.call_spec.out_spec)))


def flat_names(paths: Iterable[KeyPath]) -> list[str]:
    names: dict[str, None] = {}
    for path in paths:
        name = "_".join(map(str, path)) or "_"
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def dimension_names(examples: Iterable[Any]) -> dict[str, str]:
    """The name of the `Dim` behind each symbol. PyTorch does not keep them in a `.pt2` file."""
    names: dict[str, str] = {}
    for example in examples:
        for size in example.shape if isinstance(example, torch.Tensor) else ():
            if isinstance(size, torch.SymInt) and len(symbols := size.node.expr.free_symbols) == 1:
                environment = size.node.shape_env
                for source in environment.var_to_sources.get(size.node._expr, ()):
                    # That of a derived dimension is a formula.
                    formula = environment.source_name_to_debug_name.get(source_name(source), "")
                    if found := re.search(r"[^\W\d]\w*", formula):
                        names.setdefault(next(iter(symbols)).name, found[0])
    # Dimensions that the program treats as unrelated must not come to share a name.
    counts = collections.Counter(names.values())
    return {symbol: name for symbol, name in names.items() if counts[name] == 1}


def _paths(spec: Any) -> Iterator[KeyPath]:
    if spec.is_leaf():
        yield ()
    for key, child in zip(_keys(spec), children(spec), strict=True):
        yield from ((key, *path) for path in _paths(child))


def _keys(spec: Any) -> Sequence[Any]:
    context = getattr(spec.context, "_fields", spec.context)
    if isinstance(context, list) and context and isinstance(context[0], list):
        context = context[0]  # A dataclass also lists its fields that are None.
    if isinstance(context, list | tuple) and len(context) == spec.num_children:
        return context
    return range(spec.num_children)
