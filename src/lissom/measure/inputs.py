"""Makes up inputs that a model is likely to accept, from their names, dtypes and shapes."""

from __future__ import annotations

import math
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lissom.errors import ExecutionError, InputError
from lissom.runtime.inputs import Array
from lissom.runtime.program import Parameter

T = TypeVar("T")

_SEARCH_SECONDS = 10
_DEFAULT_SIZE = 16
_OTHER_SIZES = (32, 1, 64, 224, 256, 512, 3000, 16000, 2, 3, 4, 8)
_MAX_ELEMENTS = 1 << 24
_TOKEN_ID_LIMIT = 8  # small enough for any vocabulary


@dataclass(frozen=True)
class PartialInputs:
    """Some of a function's inputs by name, and the sizes of dimensions for making up the rest."""

    given: Mapping[str, Any]
    sizes: Mapping[str, int]


def complete_inputs(
    params: Sequence[Parameter],
    given: Mapping[str, Array],
    sizes: Mapping[str, int],
    seed: int = 0,
) -> dict[str, Array]:
    """The `given` inputs, and seeded made-up ones for the other parameters.

    A named dimension takes its size from a given input, or else from `sizes`, or else is 1 for a
    batch and 16 for anything else.
    """
    dimensions = [dim for param in params for dim in param.shape if isinstance(dim, str)]
    _check_names("input", given, [param.name for param in params])
    _check_names("dimension", sizes, list(dict.fromkeys(dimensions)))
    known = _sizes_of_given(params, given, sizes)
    rng = np.random.default_rng(seed)
    return {
        param.name: (
            given[param.name] if param.name in given else _make_up(param, _shape(param, known), rng)
        )
        for param in params
    }


def accepted_inputs(
    params: Sequence[Parameter],
    given: Mapping[str, Array],
    sizes: Mapping[str, int],
    run: Callable[[dict[str, Array]], T],
) -> tuple[dict[str, Array], T | ExecutionError]:
    """Searches for sizes at which `run` accepts `complete_inputs`. Gives the inputs and its result.

    The default sizes can fail a model's checks: a mask may have to cover a cache and the new
    tokens, or a signal to fill a window. Sizes that reach a new check are varied further. If none
    succeed, it gives the first inputs and their error.
    """
    first: tuple[dict[str, Array], ExecutionError] | None = None
    trials, failures = deque([dict(sizes)]), set()
    deadline = time.monotonic() + _SEARCH_SECONDS
    while trials and (first is None or time.monotonic() < deadline):
        chosen = trials.popleft()
        inputs = complete_inputs(params, given, chosen)
        try:
            return inputs, run(inputs)
        except ExecutionError as error:
            first = first or (inputs, error)
            # Two failures of one check differ only in their numbers.
            if (check := re.sub(r"(?<=[ (])-?\d+", "", str(error))) not in failures:
                failures.add(check)
                trials.extend(_other_sizes(params, given, chosen))
    assert first is not None
    return first


def _other_sizes(
    params: Sequence[Parameter], given: Mapping[str, Array], sizes: Mapping[str, int]
) -> Iterator[dict[str, int]]:
    """Variations of `sizes` that set one more dimension, or all free lengths at once."""
    known = _sizes_of_given(params, given, sizes)
    made_up = [param for param in params if param.name not in given]
    defaults = dict(known)
    for param in made_up:
        _shape(param, defaults)
    free = [dim for dim in defaults if dim not in known]
    lengths = tuple(dim for dim in free if defaults[dim] == _DEFAULT_SIZE)
    # One length may be the sum of a known one and a free one, or their difference.
    related = [n + step for n in known.values() for step in (_DEFAULT_SIZE, 0, -_DEFAULT_SIZE)]
    for size in dict.fromkeys(n for n in (*related, *_OTHER_SIZES) if n > 0):
        for group in filter(None, dict.fromkeys([*((dim,) for dim in free), lengths])):
            chosen = known | dict.fromkeys(group, size)
            if sum(math.prod(_shape(param, dict(chosen))) for param in made_up) <= _MAX_ELEMENTS:
                yield chosen


def _check_names(kind: str, used: Mapping[str, object], valid: Sequence[str]) -> None:
    for name in used:
        if name not in valid:
            choices = ", ".join(map(repr, valid)) or "none"
            raise InputError(f"the model has no {kind} named {name!r}; it has {choices}")


def _sizes_of_given(
    params: Sequence[Parameter], given: Mapping[str, Array], sizes: Mapping[str, int]
) -> dict[str, int]:
    known = dict(sizes)
    for param in params:
        if param.name not in given:
            continue
        # A wrong rank, or inputs that disagree with each other, are for the VM to report.
        for dim, size in zip(param.shape, given[param.name].shape, strict=False):
            if isinstance(dim, str):
                if sizes.get(dim, size) != size:
                    raise InputError(
                        f"dimension {dim!r} is set to {sizes[dim]}, "
                        f"but input {param.name!r} has {size} there"
                    )
                known.setdefault(dim, size)
    return known


def _shape(param: Parameter, known: dict[str, int]) -> tuple[int, ...]:
    """Records in `known` the sizes that it chooses, so that later inputs agree."""
    shape = []
    for axis, dim in enumerate(param.shape):
        is_batch = (axis == 0 and len(param.shape) > 1) or "batch" in str(dim).lower()
        default = 1 if is_batch else _DEFAULT_SIZE
        if isinstance(dim, str):
            dim = known.setdefault(dim, default)
        shape.append(default if dim is None else dim)
    return tuple(shape)


def _make_up(param: Parameter, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    try:
        return np.array(_values(param, shape, rng), param.dtype, order="C")
    except (MemoryError, ValueError) as error:
        raise InputError(f"input {param.name!r} is too large with shape {list(shape)}") from error


def _values(param: Parameter, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    words = set(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", param.name))
    words = {word.lower().removesuffix("s") for word in words}
    if param.dtype.kind == "U":
        return np.full(shape, "text")
    if param.dtype.kind == "b" or "mask" in words:
        return np.ones(shape, np.int8)
    if "int" not in param.dtype.name:
        is_setting = all(dim == 1 for dim in param.shape)  # a speed, a scale or a temperature
        return np.ones(shape) if is_setting else rng.standard_normal(shape, np.float32)
    if words & {"type", "segment"}:
        return np.zeros(shape, np.int8)
    if "position" in words and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    if words & {"id", "token"}:
        return rng.integers(_TOKEN_ID_LIMIT, size=shape)
    if param.dtype == np.uint8:
        return rng.integers(256, size=shape, dtype=np.uint8)  # most likely pixels
    return np.ones(shape, np.int8)  # valid as a divisor, a size, a length and nearly any index
