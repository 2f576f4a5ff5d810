"""The inputs that a model is tuned for, from the user's examples and sizes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from lissom.errors import ExecutionError, InputError
from lissom.measure.inputs import PartialInputs, accepted_inputs, complete_inputs
from lissom.measure.leaves import input_leaves, nest_inputs
from lissom.runtime.function import Positional
from lissom.runtime.inputs import as_array
from lissom.runtime.signature import Signature

Example: TypeAlias = Mapping[str, object] | tuple[object, ...] | PartialInputs
Examples: TypeAlias = Example | list[Example] | None


def example_list(inputs: Examples) -> list[Example]:
    examples = inputs if isinstance(inputs, list) else [{} if inputs is None else inputs]
    if not examples or not all(isinstance(x, Mapping | tuple | PartialInputs) for x in examples):
        raise InputError(
            "inputs must be a dict by the names of inputs or dimensions, a tuple of all inputs, "
            f"or a list of those, not {inputs!r:.60}"
        )
    return examples


def make_sample(
    example: Example, signature: Signature, run: Callable[[Positional], object]
) -> tuple[Positional, list[str]]:
    """Inputs that `run` accepts, and a note on each size that had to be made up."""
    names = [param.name for param in signature.params]
    if isinstance(example, Mapping):
        sizes = {k: x for k, x in example.items() if k not in names and isinstance(x, Integral)}
        given = {name: value for name, value in example.items() if name not in sizes}
        example = PartialInputs(given, {name: int(size) for name, size in sizes.items()})
    if (
        isinstance(example, PartialInputs)
        and not example.sizes
        and set(names) == set(example.given)
    ):
        example = tuple(example.given[name] for name in names)
    if isinstance(example, tuple):
        run(example)
        return example, []

    leaves = input_leaves(signature)
    arrays = {name: _leaf(name, value) for name, value in example.given.items()}
    inputs, outcome = accepted_inputs(
        leaves, arrays, example.sizes, lambda x: run(_positional(signature, x))
    )
    if isinstance(outcome, ExecutionError):
        raise outcome
    specified = {*example.sizes, *(dim for x in leaves if x.name in arrays for dim in x.shape)}
    guessed = {
        dim or f"{leaf.name}[{axis}]": inputs[leaf.name].shape[axis]
        for leaf in leaves
        for axis, dim in enumerate(leaf.shape)
        if leaf.name not in arrays
        and (dim is None or (isinstance(dim, str) and dim not in specified))
    }
    notes = [f"No size was given for {dim}, so it is tuned at {n}." for dim, n in guessed.items()]
    return _positional(signature, inputs), notes


def other_sizes(signature: Signature, samples: Sequence[Positional]) -> Iterator[Positional]:
    """Made-up inputs at odd sizes, to check partial tiles. The model need not accept them."""
    with contextlib.suppress(InputError):
        leaves = input_leaves(signature)
        sizes = {
            dim: size
            for param, value in zip(signature.params, samples[0], strict=True)
            if param.layout is None
            for dim, size in zip(param.shape, as_array(value).shape, strict=True)
            if isinstance(dim, str)
        }
        if sizes and all(leaf.layout is None for leaf in leaves):
            larger = {dim: size + 1 for dim, size in sizes.items()}
            smaller = {dim: size // 3 | 1 for dim, size in sizes.items()}
            for changed in (larger, smaller):
                yield _positional(signature, complete_inputs(leaves, {}, changed))


def _leaf(name: str, value: object) -> Any:
    if isinstance(value, str) or (isinstance(value, np.ndarray) and value.dtype.kind in "OU"):
        return np.asarray(value)
    try:
        return as_array(value)
    except InputError as error:
        raise InputError(f"input {name!r} {error}") from None


def _positional(signature: Signature, arrays: Mapping[str, Any]) -> Positional:
    return tuple(nest_inputs(signature, arrays).values())
