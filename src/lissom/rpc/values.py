"""Values as JSON and raw buffers. Nothing that is received names code to run.

A value is a list of nodes, each after its parts, so that neither side recurses into a long list or
a deep tree, and what is shared stays shared.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lissom import _core
from lissom.errors import InputError
from lissom.runtime import dtypes, records
from lissom.runtime.inputs import Array, as_array, convert_input
from lissom.runtime.text.strings import as_strings, object_array

Node: TypeAlias = list[Any]
Buffers: TypeAlias = Sequence[NDArray[np.uint8]]


class Unusable:
    """A placeholder for a value that cannot be sent.

    The error is left to the VM, which knows whether the value is used, and for which input.
    """

    def __init__(self, problem: str) -> None:
        self.problem = problem

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise InputError(self.problem)


def encode(root: object, handle_of: Callable[[object], Node | None]) -> tuple[list[Node], Buffers]:
    """`handle_of` gives the node of a value that stays where it is, and None for any other."""
    nodes: list[Node] = []
    buffers: list[NDArray[np.uint8]] = []
    numbers: dict[int, int] = {}
    # It also keeps the parts alive, whose ids could otherwise be reused.
    visited: dict[int, tuple[Node, Sequence[object]]] = {}
    stack = [(root, False)]
    while stack:
        value, has_parts = stack.pop()
        if has_parts:
            head, parts = visited[id(value)]
            numbers[id(value)] = len(nodes)
            nodes.append([*head, [numbers[id(part)] for part in parts]])
        elif id(value) not in visited:
            given = value.value if isinstance(value, _core.Donation) else value
            handle = handle_of(given)
            visited[id(value)] = (handle, ()) if handle else _split(given, buffers)
            stack.append((value, True))
            stack.extend((part, False) for part in visited[id(value)][1])
        elif id(value) not in numbers:
            raise InputError("an input leads back to a value that contains it")
    return nodes, buffers


def _split(value: Any, buffers: list[NDArray[np.uint8]]) -> tuple[Node, Sequence[object]]:
    """The head of a value's node, and the values that it contains."""
    if value is None or type(value) in (bool, int, float) or isinstance(value, str):
        return ["plain", value], ()
    if isinstance(value, tuple | list):
        return ["tuple" if isinstance(value, tuple) else "list"], list(value)
    if isinstance(value, Mapping):
        return ["dict"], [part for item in value.items() for part in item]
    if records.key_of(type(value)):  # type: ignore[arg-type]
        fields = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        return ["record", type(value).__name__, fields], [getattr(value, x) for x in fields]
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUST" and not hasattr(value, "mask"):
        strings = as_strings(value).ravel().tolist()
        return ["strings", value.shape, strings, value.dtype.kind == "U"], ()
    try:
        array = as_array(value)
        if array.dtype.name not in _core.DTYPES:
            array = convert_input(array, dtypes.to_code(np.dtype(np.float64)))
    except InputError as error:
        return ["other", type(value).__name__, str(error)], ()
    dense = np.asarray(array, dtypes.from_code(dtypes.to_code(array.dtype)), order="C")
    buffers.append(dense.reshape(-1).view(np.uint8))
    return ["array", dense.dtype.name, dense.shape, len(buffers) - 1], ()


def decode(
    nodes: Iterable[Node],
    buffers: Buffers,
    resolve: Callable[..., object],
    wrap: Callable[[Array], object] = lambda array: array,
    classes: Iterable[type] = (),
) -> Any:
    """`resolve` takes what follows "handle" in a node. `classes` are preferred for records."""
    own = {records.key_of(cls): cls for cls in classes}
    values: list[Any] = []
    for *head, numbers in nodes:
        parts = [values[number] for number in numbers]
        match head:
            case ["plain", value]:
                pass
            case ["tuple"]:
                value = tuple(parts)
            case ["list"]:
                value = parts
            case ["dict"]:
                value = dict(zip(parts[::2], parts[1::2], strict=True))
            case ["record", str(name), list(fields)]:
                cls = records.class_for(own, (name, frozenset(fields)), tuple(fields))
                value = object.__new__(cls)
                for field, part in zip(fields, parts, strict=True):
                    object.__setattr__(value, field, part)
            case ["array", dtype, shape, number]:
                elements = buffers[number].view(dtypes.from_code(_core.DTYPES.index(dtype)))
                value = wrap(elements.reshape(shape))
            case ["strings", shape, list(strings), has_fixed_width]:
                value = object_array(strings, shape).astype(str if has_fixed_width else object)
            case ["other", str(name), str(problem)]:
                value = type(name, (Unusable,), {})(problem)
            case ["handle", *details]:
                value = resolve(*details)
            case _:
                raise ValueError(f"no value is spelled {head!r:.60}")
        values.append(value)
    return values[-1]
