"""Frozen dataclasses whose fields pydantic checks, whether they come from Python, TOML or JSON."""

import contextlib
import dataclasses
import inspect
import os
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, GetPydanticSchema, Strict
from pydantic_core import ArgsKwargs, core_schema

from lissom.errors import Error
from lissom.suite.choices import pick, unknown

T = TypeVar("T")


class FrozenMap(Mapping[str, T]):
    def __init__(self, items: Mapping[str, T] | None = None) -> None:
        self._items = dict(items or {})

    def __getitem__(self, key: str) -> T:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def must_be(description: str) -> GetPydanticSchema:
    """Replaces all errors of the annotated type with "<field> must be <description>"."""
    return GetPydanticSchema(
        lambda hint, schema_of: core_schema.custom_error_schema(
            schema_of(hint), "must_be", custom_error_message=description
        )
    )


def _accepting(kind: type, convert: Callable[[Any], object]) -> BeforeValidator:
    """Lets a strict field take paths or NumPy's numbers. A bool is not taken for a number."""
    return BeforeValidator(
        lambda x: convert(x) if isinstance(x, kind) and type(x) not in (bool, int) else x
    )


def _as_tuple(value: object) -> tuple[object, ...]:
    if isinstance(value, Set):
        return tuple(sorted(value, key=str))
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return tuple(value)
    return (value,)


def _choice_schema(literal: Any, handler: pydantic.GetCoreSchemaHandler) -> core_schema.CoreSchema:
    name = f"{handler.field_name}".replace("_", " ")
    return core_schema.no_info_plain_validator_function(
        lambda x: pick(name, x, typing.get_args(literal))
    )


Text = Annotated[str, Strict(), _accepting(os.PathLike, os.fsdecode), must_be("a string")]
Integer = Annotated[int, Strict(), _accepting(Integral, int), must_be("an integer")]
Number = Annotated[pydantic.FiniteFloat, Strict(), _accepting(Real, float), must_be("a number")]
Flag = Annotated[bool, Strict(), must_be("true or false")]
Choice = Annotated[T, GetPydanticSchema(_choice_schema)]
"""One of a `Literal`'s strings, in any letter case."""
Many = Annotated[Sequence[T], BeforeValidator(_as_tuple)]
"""It is stored as a tuple. A lone item stands for a list of one."""
ByName = Annotated[Mapping[Text, T], AfterValidator(FrozenMap)]


@typing.dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Record:
    """Each subclass becomes a frozen dataclass, whose constructor raises `Error` for a bad value.

    Validators and `__post_init__` raise `Error` too, and it gains the record's place in the file.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _signature: ClassVar[inspect.Signature]

    def __init_subclass__(cls, *, kw_only: bool = False) -> None:
        pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=kw_only)
        cls._signature = inspect.signature(cls)

    @classmethod
    def _parse(cls, table: object) -> Self:
        """From a table of TOML or JSON."""
        with _explaining_errors():
            return pydantic.TypeAdapter(cls).validate_python(table)

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _validate(cls, value: Any, validate: Callable[[object], Self]) -> Self:
        if isinstance(value, ArgsKwargs):  # a call of the constructor
            # As for any function, these raise TypeError: for an unknown name, then a missing one.
            arguments = cls._signature.bind_partial(*value.args, **value.kwargs or {}).arguments
            cls._signature.bind(**arguments)
            with _explaining_errors():
                return validate(arguments)
        try:
            if isinstance(value, Mapping):
                check_keys(value, cls._signature.parameters)
                return validate(dict(value))
            if not isinstance(value, cls):
                raise Error(f"expected {cls.__name__}, or a table of its fields, not {value!r:.60}")
            return value
        except Error as error:
            raise ValueError(error) from None  # pydantic records the place of a ValueError

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


@contextlib.contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as failure:
        error = failure.errors()[0]
        steps, value = error["loc"], f"{error['input']!r:.60}"
        match error["type"]:
            case "missing":
                steps, problem = steps[:-1], f": the key {steps[-1]!r} is missing"
            case "must_be" if steps[-1] == "[key]":
                steps, problem = steps[:-2], f" must have names as its keys, not {value}"
            case "must_be":
                problem = f" must be {error['msg']}, not {value}"
            case "greater_than_equal":
                problem = f" must be at least {error['ctx']['ge']}, not {value}"
            case "dict_type":
                problem = f" must be a table by name, not {value}"
            case _:
                problem = f": {error['msg'].removeprefix('Value error, ')}"
        place = "".join(f"[{x}]" if isinstance(x, int) else f".{x}" for x in steps)
        raise Error(f"{place}{problem}".lstrip(".: ")) from None


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Puts `place` before the message of any `Error`."""
    try:
        yield
    except Error as error:
        raise Error(f"{place}: {error}") from None


def check_keys(table: Iterable[str], known: Collection[str]) -> None:
    for key in table:
        if key not in known:
            raise unknown("key", key, known)


def check_version(version: object, supported: int) -> None:
    """Each version so far has only added fields, so one reader serves them all."""
    if version not in range(1, supported + 1):
        raise Error(f"its version is {version!r}, and this Lissom reads up to {supported}")


def to_json(
    value: Any, keep: Callable[[dataclasses.Field[Any], object], bool] | None = None
) -> Any:
    """As dicts and lists, with the fields that `keep` accepts. Stored ids are hashes of this."""
    if isinstance(value, Record):
        fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        value = {field.name: x for field, x in fields if keep is None or keep(field, x)}
    if isinstance(value, Mapping):
        return {key: to_json(item, keep) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_json(item, keep) for item in value]
    return value
