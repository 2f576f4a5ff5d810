"""The fingerprints of kernels and the JSON of schedules, as tuning files store them."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lissom.compiler.loop.lower import lower
from lissom.compiler.loop.schedule import Primitive, Schedule, ScheduleError
from lissom.compiler.loop.stage import Definition
from lissom.compiler.loop.text import procedure_text

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
"""Names are restricted, because a loop's name ends up in generated code."""
_MAX_FACTOR = 1 << 40


def fingerprint(definition: Definition) -> str:
    """A hash that is equal, in any process, for kernels with the same stages."""
    bounds = [(size.name, *size.bounds) for size in definition.sizes]
    stages = [
        (stage.name, [f"{axis.name}<{axis.extent}" for axis in stage.all_axes])
        for stage in definition.stages
    ]
    loops = procedure_text("kernel", lower(Schedule.plain(definition), compensated=False))
    return hashlib.sha256(f"{bounds}\n{stages}\n{definition.is_cold}\n{loops}".encode()).hexdigest()


def trace_to_json(trace: Iterable[Primitive]) -> list[Any]:
    """A step is its primitive's name and then its fields, as in `["Vectorize", "out", "lane"]`."""

    def plain(field: object) -> object:
        return list(field) if isinstance(field, tuple) else field

    return [[type(step).__name__, *map(plain, dataclasses.astuple(step))] for step in trace]


def trace_from_json(steps: object) -> tuple[Primitive, ...]:
    if not isinstance(steps, list):
        raise ScheduleError(f"a trace is a list of steps, not {steps!r}")
    return tuple(map(_step, steps))


def _step(step: object) -> Primitive:
    primitives: dict[str, Any] = {kind.__name__: kind for kind in Primitive.__subclasses__()}
    match step:
        case [str(name), *values] if name in primitives:
            fields = dataclasses.fields(primitives[name])
            required = sum(field.default is dataclasses.MISSING for field in fields)
            if required <= len(values) <= len(fields) and all(
                _FITS[str(field.type)](value) for field, value in zip(fields, values, strict=False)
            ):
                result: Primitive = primitives[name](
                    *(tuple(value) if isinstance(value, list) else value for value in values)
                )
                return result
    raise ScheduleError(f"{step!r} is not a step of a schedule")


def _is_name(value: object) -> bool:
    return isinstance(value, str) and _NAME.fullmatch(value) is not None


_FITS: Mapping[str, Callable[[Any], bool]] = {
    "str": _is_name,
    "tuple[str, ...]": lambda value: isinstance(value, list) and all(map(_is_name, value)),
    "int": lambda value: type(value) is int and 1 <= value <= _MAX_FACTOR,
    "bool": lambda value: isinstance(value, bool),
}
