"""Lets a command take a dataclass of options as one parameter, which Typer does not offer."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of each dataclass parameter in its place. Groups may be nested."""

    @functools.wraps(command)
    def flat(**values: object) -> None:
        _call(command, values)

    parameters = list(_flatten(command))
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {x.name: x.annotation for x in parameters}
    return flat


def _flatten(function: Any) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(function, eval_str=True).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            yield from _flatten(parameter.annotation)
        else:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _call(function: Any, values: Mapping[str, object]) -> object:
    arguments = {
        name: _call(x.annotation, values)
        if dataclasses.is_dataclass(x.annotation)
        else values[name]
        for name, x in inspect.signature(function, eval_str=True).parameters.items()
    }
    return function(**arguments)
