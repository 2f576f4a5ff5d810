"""Python's handle on a function that exists only in the language's text form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lissom.errors import Error


@dataclass(frozen=True)
class LibraryFunction:
    name: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise Error(f"lissom.prelude.{self.name} only runs in compiled code: use lissom.compile")
