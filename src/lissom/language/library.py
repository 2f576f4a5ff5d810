"""The Python object for a function of `prelude.lir`, which only compiled code can call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lissom.errors import Error


@dataclass(frozen=True)
class LibraryFunction:
    name: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise Error(f"lissom.prelude.{self.name} only runs in compiled code: use lissom.compile")
