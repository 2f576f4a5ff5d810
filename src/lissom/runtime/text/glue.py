"""Reads an executable's glue, and applies it around the calls of its functions."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from lissom import _core
from lissom.errors import InputError, LoadError
from lissom.runtime.dtypes import from_code, to_code
from lissom.runtime.function import Named, Positional
from lissom.runtime.text.conversions import CONVERSIONS, Conversion, Maps, Strings
from lissom.runtime.text.strings import StringTable, Vocabulary

T = TypeVar("T")


class Glue:
    """What Python does for an executable. The file gives it as data, and names no code."""

    def __init__(self, text: str) -> None:
        self.running = threading.local()
        """Its `table` is that of the call that is running on this thread."""
        try:
            glue = json.loads(text)
            self.vocabulary = Vocabulary(glue["strings"])
            self.inputs: dict[str, Strings | Maps] = {
                name: _built(CONVERSIONS, entry) for name, entry in glue["inputs"].items()
            }
            self.outputs: list[Conversion | None] = [
                entry and _built(CONVERSIONS, entry) for entry in glue["outputs"]
            ]
            self.externs = tuple(_extern(entry, self.running) for entry in glue["functions"])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise LoadError(f"the executable's glue is malformed: {error!r:.100}") from None

    def entry(self, machine: _core.Machine, function: int, params: Sequence[str]) -> _core.Entry:
        return _GluedEntry(machine, function, params, self)


def _built(kinds: Mapping[str, Callable[..., Any]], entry: Sequence[Any]) -> Any:
    name, arguments = entry
    return kinds[name](**arguments)


def _extern(entry: Sequence[Any], running: threading.local) -> Callable[[Any], Any]:
    from lissom.runtime.text.functions import FUNCTIONS  # most classifiers need none

    function = _built(FUNCTIONS, entry)

    def call(inputs: Sequence[tuple[int, tuple[int, ...], bytes]]) -> list[Any]:
        arrays = [np.ndarray(shape, from_code(code), raw) for code, shape, raw in inputs]
        return [(to_code(x.dtype), x.shape, x) for x in function(running.table, *arrays)]

    return call


class _GluedEntry(_core.Entry):
    """An entry that takes and gives strings and dicts. Each call has a table of strings."""

    def __init__(
        self, machine: _core.Machine, function: int, params: Sequence[str], glue: Glue
    ) -> None:
        super().__init__(machine, function)
        self._params, self._glue = params, glue
        self._decoders = [(n, x.decode) for n, x in enumerate(glue.outputs) if x]

    def call(self, args: Positional, kwargs: Named, /) -> Any:
        return self._decoded(*self._run(_core.Entry.call, args, kwargs))

    def call_until(self, args: Positional, kwargs: Named, stop: Any, /) -> Any:
        return self._decoded(*self._run(_core.Entry.call_until, args, kwargs, stop))

    def round_trip(self, args: Positional, kwargs: Named, /) -> Any:
        return self._decoded(*self._run(_core.Entry.round_trip, args, kwargs))

    def observe(self, args: Positional, kwargs: Named, hook: Any, /) -> Any:
        return self._decoded(*self._run(_core.Entry.observe, args, kwargs, hook))

    def record(self, args: Positional, kwargs: Named, *options: Any) -> tuple[Any, float]:
        (result, seconds), table = self._run(_core.Entry.record, args, kwargs, *options)
        return self._decoded(result, table), seconds

    def time(
        self, args: Positional, kwargs: Named, options: Any, prepare: Any, clock: int
    ) -> tuple[tuple[float, ...], int]:
        return self._run(_core.Entry.time, args, kwargs, options, prepare, clock)[0]

    def snapshot(self, args: Positional, kwargs: Named, /) -> tuple[object, ...]:
        copies, table = self._run(_core.Entry.snapshot, args, kwargs)
        return tuple(self._restored(n, x, table) for n, x in zip(self._params, copies, strict=True))

    def snapshot_one(self, index: int, value: object) -> object:
        name, table = self._params[index], StringTable(self._glue.vocabulary)
        value = self._encoded({name: value}, table)[name]
        return self._restored(name, super().snapshot_one(index, value), table)

    def _run(
        self, method: Callable[..., T], args: Positional, kwargs: Named, *options: object
    ) -> tuple[T, StringTable]:
        glue = self._glue
        table = StringTable(glue.vocabulary)
        if glue.inputs:
            if args:
                args = self._encoded_positional(args, kwargs, table)
            kwargs = self._encoded(kwargs, table)
        if not glue.externs:
            return method(self, args, kwargs, *options), table
        # A hook or a signal handler may call the model again during the call.
        outer, glue.running.table = getattr(glue.running, "table", None), table
        try:
            return method(self, args, kwargs, *options), table
        finally:
            glue.running.table = outer

    def _encoded(self, values: Mapping[str, object], table: StringTable) -> Named:
        named = dict(values)
        for name, conversion in self._glue.inputs.items():
            if name in named:
                try:
                    named[name] = conversion.encode(named[name], table)
                except InputError as error:
                    raise InputError(f"input '{name}' {error}") from None
        return named

    def _encoded_positional(
        self, args: Positional, kwargs: Named, table: StringTable
    ) -> Positional:
        """Follows the native core's rules, and leaves it to refuse a wrong number of values."""
        if len(args) == 1 and isinstance(args[0], Mapping):
            return (self._encoded(args[0], table),)
        unnamed = [name for name in self._params if name not in kwargs]
        named = self._encoded(dict(zip(unnamed, args, strict=False)), table)
        return (*named.values(), *args[len(named) :])

    def _decoded(self, result: Any, table: StringTable) -> Any:
        if len(self._glue.outputs) == 1:
            return self._decoders[0][1](result, table) if self._decoders else result
        results = [*result]
        for index, decode in self._decoders:
            results[index] = decode(results[index], table)
        return tuple(results)

    def _restored(self, name: str, copy: object, table: StringTable) -> object:
        """The VM's copy of an input, in the form in which callers give it."""
        conversion = self._glue.inputs.get(name)
        return conversion.decode(copy, table) if conversion else copy
