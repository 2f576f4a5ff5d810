"""Flattens a function's inputs and outputs into leaves: named arrays, as NumPy's files hold.

The items of a tuple `x` are `x.0`, `x.1`..., and a string is an array of one `str`. A dict `x` is
`x.keys` and `x.values`. In a list of dicts, all have the same keys, and the values have a row each.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lissom.errors import InputError
from lissom.runtime.inputs import Array
from lissom.runtime.program import DataLayout, Parameter, TensorLayout, TupleLayout, UnionLayout
from lissom.runtime.signature import MapLayout, Signature


def input_leaves(signature: Signature) -> list[Parameter]:
    """The tensors and strings within a function's inputs."""
    return [leaf for param in signature.params for leaf in _leaves(signature, param, "input")]


def check_outputs(signature: Signature) -> None:
    """Refuses, before the run, outputs that are not arrays, or that would share a name."""
    names = [
        leaf.name for result in signature.results for leaf in _leaves(signature, result, "output")
    ]
    if len(set(names)) < len(names):
        raise InputError(f"two outputs have one name, among {', '.join(map(repr, names))}")


def nest_inputs(signature: Signature, arrays: Mapping[str, Array]) -> dict[str, Any]:
    def value(param: Parameter) -> object:
        if (maps := _maps(signature, param)) is not None:
            keys, values = (arrays[item.name] for item in _map_items(param.name, maps))
            if keys.ndim != 1 or values.shape[maps.is_sequence :] != keys.shape:
                raise InputError(f"input {param.name!r} needs one value for each of its keys")
            rows = values.tolist() if maps.is_sequence else [values.tolist()]
            dicts = [dict(zip(keys.tolist(), row, strict=True)) for row in rows]
            return dicts if maps.is_sequence else dicts[0]
        if (items := _items(signature, param)) is not None:
            return tuple(map(value, items))
        array = arrays[param.name]
        if param.layout is None:
            return array
        if array.dtype.kind != "U" or array.size != 1:
            raise InputError(f"input {param.name!r} must be an array of one str")
        return array.item()

    return {param.name: value(param) for param in signature.params}


def flatten_outputs(signature: Signature, result: Any) -> dict[str, Array]:
    def arrays(param: Parameter, value: Any) -> Iterator[tuple[str, Array]]:
        if (maps := _maps(signature, param)) is not None:
            dicts = value if maps.is_sequence else [value]
            keys = [*dicts[0]] if dicts else []
            if any([*entries] != keys for entries in dicts):
                raise InputError(f"the dicts of output {param.name!r} differ in their keys")
            table = np.array([[*x.values()] for x in dicts], maps.values).reshape(
                len(dicts), len(keys)
            )
            yield f"{param.name}.keys", np.array(keys, maps.keys)
            yield f"{param.name}.values", table if maps.is_sequence else table[0]
        elif (items := _items(signature, param)) is None:
            array = np.asarray(value)
            yield param.name, array.astype(str) if array.dtype == object else array
        else:
            for item, part in zip(items, value or (), strict=True):
                yield from arrays(item, part)

    pairs = paired_results(signature, result)
    return {name: array for param, value in pairs for name, array in arrays(param, value)}


def paired_results(signature: Signature, result: Any) -> list[tuple[Parameter, Any]]:
    """Each declared result with its value. A call gives one value, a tuple of several, or None."""
    values = (result,) if len(signature.results) == 1 else result or ()
    return list(zip(signature.results, values, strict=True))


def _maps(signature: Signature, param: Parameter) -> MapLayout | None:
    layout = None if param.layout is None else signature.layouts[param.layout]
    return layout if isinstance(layout, MapLayout) else None


def _map_items(name: str, maps: MapLayout) -> list[Parameter]:
    size = f"{name}.size"
    return [
        Parameter(f"{name}.keys", maps.keys, (size,)),
        Parameter(f"{name}.values", maps.values, (None, size) if maps.is_sequence else (size,)),
    ]


def _items(signature: Signature, param: Parameter) -> list[Parameter] | None:
    layout = None if param.layout is None else signature.layouts[param.layout]
    if isinstance(layout, MapLayout):
        return _map_items(param.name, layout)
    if not isinstance(layout, TupleLayout):
        return None
    return [
        signature.parameter(f"{param.name}.{index}", item)
        for index, item in enumerate(layout.items)
    ]


def _has_arrays(signature: Signature, index: int, role: str) -> bool:
    layout = signature.layouts[index]
    if isinstance(layout, UnionLayout):
        # An output may have any of several ranks.
        return role == "output" and all(
            fields and isinstance(signature.layouts[fields[0]], TensorLayout)
            for _, fields in layout.members
        )
    return not isinstance(layout, DataLayout)


def _leaves(signature: Signature, param: Parameter, role: str) -> Iterator[Parameter]:
    if param.layout is not None and not _has_arrays(signature, param.layout, role):
        raise InputError(
            f"{role} {param.name!r} is {signature.type_text(param.layout)}, but only tensors, "
            "strings and tuples can be made up or kept in files: use the value itself, from Python"
        )
    if (items := _items(signature, param)) is None:
        yield param
    else:
        for item in items:
            yield from _leaves(signature, item, role)


def arrays_in(result: object) -> list[Array]:
    """All the numbers of any result, in order, however deep its lists and trees are."""
    arrays, stack = [], [result]
    while stack:
        value = stack.pop()
        if dataclasses.is_dataclass(value):
            stack += [getattr(value, field.name) for field in dataclasses.fields(value)][::-1]
        elif isinstance(value, tuple | list):
            stack += reversed(value)
        elif isinstance(value, dict):
            stack += [np.array([*value.values()]), np.array([*value])]
        elif isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            stack.append("\0".join(value.flat))
        elif isinstance(value, str):
            arrays.append(np.frombuffer(value.encode(errors="surrogatepass"), np.uint8))
        elif value is not None:
            arrays.append(np.asarray(value))
    return arrays
