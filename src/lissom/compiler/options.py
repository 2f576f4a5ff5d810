"""The options of a compilation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lissom.compiler.backends.platform import Platform, find_platform
from lissom.compiler.passes.numerics import PRECISIONS
from lissom.errors import CompileError
from lissom.runtime.paths import PathLike


@dataclass(frozen=True)
class CompileOptions:
    """The arguments of `lissom.compile`. They are checked here, before a model is read."""

    target: str | Sequence[str] = "host"
    target_host: str | Sequence[str] | None = None
    params: Mapping[str, Any] | None = None
    shapes: Mapping[str, Sequence[int | str]] | None = None
    precision: str = "f32"
    tuning: PathLike | None = None
    fuse: bool = True
    platform: Platform = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "platform", find_platform(self.target, self.target_host))
        if not isinstance(self.precision, str) or self.precision.lower() not in PRECISIONS:
            raise CompileError(
                f"there is no precision {self.precision!r}: choose from {', '.join(PRECISIONS)}"
            )
        object.__setattr__(self, "precision", self.precision.lower())
        for name, option in (("params", self.params), ("shapes", self.shapes)):
            if option is not None and not isinstance(option, Mapping):
                raise CompileError(f"{name} must be a dict by input name, not {option!r}")
