"""The precision that a user asks for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from lissom.compiler.loop.scalar import I8, U8, DType
from lissom.errors import CompileError

PRECISIONS = ("f32", "bf16", "int8", "int4")


@dataclass(frozen=True)
class Numerics:
    precision: str = "f32"
    rows: DType = U8
    """The byte for the left side of integer products. It changes no result."""

    @classmethod
    def of(cls, precision: object, architectures: Iterable[str]) -> Numerics:
        name = precision.lower() if isinstance(precision, str) else precision
        if not isinstance(name, str) or name not in PRECISIONS:
            raise CompileError(
                f"there is no precision {precision!r}: choose from {', '.join(PRECISIONS)}"
            )
        # Arm's dot product wants both sides signed, and x86's wants one unsigned.
        return cls(name, I8 if set(architectures) == {"aarch64"} else U8)

    @property
    def weight_bits(self) -> int | None:
        return {"int8": 8, "int4": 4}.get(self.precision)


EXACT = Numerics()
