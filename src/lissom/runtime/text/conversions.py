"""How inputs and results with strings or maps differ between the caller and the VM."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise, repeat
from typing import Any, Protocol, TypeAlias

import numpy as np

from lissom.errors import InputError
from lissom.runtime import dtypes
from lissom.runtime.inputs import Array, convert_input
from lissom.runtime.text.strings import StringTable

STRING = "string"
"""The name of the element type, beside those of the dtypes."""

_MAX_DISPLAYED_KEYS = 16
"""CPython builds a dict display of up to this many keys in one step."""


_MapTypes: TypeAlias = tuple[np.dtype[Any], np.dtype[Any], bool]


class Conversion(Protocol):
    @property
    def map_types(self) -> _MapTypes | None:
        """For maps, the dtypes of the keys and the values, and whether they form a list."""

    def decode(self, result: Any, table: StringTable) -> Any: ...


class Strings:
    """A tensor of strings, a list of them, or None."""

    map_types = None

    def __init__(self, is_sequence: bool = False, is_optional: bool = False) -> None:
        self.is_sequence, self.is_optional = is_sequence, is_optional

    def encode(self, value: Any, table: StringTable) -> Any:
        if value is None and self.is_optional:
            return None
        if not self.is_sequence:
            return table.encode(value)
        if not isinstance(value, list | tuple):
            raise InputError(f"must be a list of arrays, not {type(value).__name__}")
        return [table.encode(x) for x in value]

    def decode(self, result: Any, table: StringTable) -> Any:
        if result is None:
            return None
        if self.is_sequence:
            return [table.decode(x.numpy()) for x in result]
        return table.decode(result.numpy())


class Maps:
    """A dict, which the VM holds as its keys and its values, in the order of the keys.

    For a list of dicts it holds all keys, all values, and the size of each dict.
    """

    def __init__(self, keys: str, values: str, is_sequence: bool = False) -> None:
        self.keys, self.values, self.is_sequence = keys, values, is_sequence
        self.map_types = _dtype(keys), _dtype(values), is_sequence

    def encode(self, value: Any, table: StringTable) -> tuple[Array, ...]:
        maps = value if self.is_sequence else [value]
        if not isinstance(maps, list | tuple) or not all(isinstance(x, Mapping) for x in maps):
            wanted = "a list of dicts" if self.is_sequence else "a dict"
            raise InputError(f"must be {wanted}, but is this {type(value).__name__}: {value!r:.60}")
        key_type = str if self.keys == STRING else int | np.integer
        keys: list[object] = []
        values: list[object] = []
        for entries in maps:
            for key in entries:
                if not isinstance(key, key_type):
                    raise InputError(f"has the key {key!r:.60}, but its keys must be {self.keys}")
            keys += (ordered := sorted(entries))
            values += map(entries.__getitem__, ordered)
        columns = _column(keys, self.keys, table), _column(values, self.values, table)
        return (*columns, np.array([*map(len, maps)], np.int64)) if self.is_sequence else columns

    def decode(self, result: Any, table: StringTable) -> Any:
        keys, values = (
            table.strings(x.numpy()) if element == STRING else x.numpy().tolist()
            for x, element in zip(result, (self.keys, self.values), strict=False)
        )
        sizes = result[2].numpy().tolist() if self.is_sequence else [len(keys)]
        spans = pairwise([0, *accumulate(sizes)])
        maps = [dict(zip(keys[a:b], values[a:b], strict=True)) for a, b in spans]
        return maps if self.is_sequence else maps[0]


def _dtype(element: str) -> np.dtype[Any]:
    return np.dtype(str) if element == STRING else dtypes.from_name(element)


def _column(items: list[Any], element: str, table: StringTable) -> Array:
    if element == STRING:
        array = table.encode(items)
    else:
        dtype = _dtype(element)
        array = convert_input(items, dtypes.to_code(dtype)).view(dtype)
    if array.ndim != 1:
        raise InputError("has a value that is no single number or string")
    return array


class Rows:
    """A list with a dict for each row of a matrix, whose columns have these `keys`."""

    def __init__(self, keys: Sequence[int | str]) -> None:
        self.keys = tuple(keys)
        self.map_types = np.dtype(type(keys[0])), np.dtype(np.float32), True
        is_short = len(keys) <= _MAX_DISPLAYED_KEYS
        self._display = _dict_display(len(keys))(*keys) if is_short else None

    def decode(self, result: Any, _table: StringTable) -> list[dict[Any, float]]:
        matrix = result.numpy()
        if self._display is not None:
            return list(map(self._display, *matrix.T.tolist()))
        return list(map(dict, map(zip, repeat(self.keys), matrix.tolist())))


@cache
def _dict_display(size: int) -> Callable[..., Callable[..., dict[Any, float]]]:
    """`f(*keys)(*values)` is a dict, three times as fast as by `dict(zip(keys, values))`.

    Nothing but `size` goes into the source.
    """
    keys, values = ([f"{letter}{n}" for n in range(size)] for letter in "kv")
    entries = ", ".join(map("{}: {}".format, keys, values))
    function: Callable[..., Any] = eval(
        f"lambda {', '.join(keys)}: lambda {', '.join(values)}: {{{entries}}}"
    )
    return function


CONVERSIONS: dict[str, Callable[..., Any]] = {"strings": Strings, "maps": Maps, "rows": Rows}
"""By the names that files use."""
