"""The precision in which a back end computes products."""

from __future__ import annotations

from dataclasses import dataclass

from lissom.compiler.loop.scalar import U8, DType


@dataclass(frozen=True)
class Numerics:
    precision: str = "f32"
    activation_dtype: DType = U8
    """The dtype of the left operand of 8-bit products. It does not affect results."""
    is_decoder: bool = False
    """Whether most calls have one row, which rules out algorithms that only pay with more."""

    @property
    def weight_bits(self) -> int | None:
        return {"int8": 8, "int4": 4}.get(self.precision)


EXACT = Numerics()
