"""Complex tensors, as pairs of real ones. They cannot enter or leave a graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils._pytree import tree_map

from lissom.compiler.loop.narrow import is_float
from lissom.compiler.sym import Shape
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import unstack
from lissom.frontend.tensors.shaping import stack


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imaginary: Tensor
    source: Tensor | None = None
    """The pairs that the parts were taken from, if any. It saves a copy to join them again."""

    @classmethod
    def of_pairs(cls, x: Tensor) -> Complex:
        """From a last axis of size 2."""
        real, imaginary = unstack(x, -1, 2)
        return cls(real, imaginary, x)

    @property
    def shape(self) -> Shape:
        return self.real.shape

    def pairs(self) -> Tensor:
        return stack([self.real, self.imaginary], -1) if self.source is None else self.source

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def map(self, function: Callable[[Tensor], Tensor]) -> Complex:
        real, imaginary = function(self.real), function(self.imaginary)
        is_same = real.value is self.real.value and imaginary.value is self.imaginary.value
        return self if is_same else Complex(real, imaginary)


def part_by_part(function: Callable[..., Any], *arguments: Any) -> Any:
    """For a function that is linear in its tensors of floats. It may give a list of tensors."""

    def imaginary(x: Any) -> Any:
        if isinstance(x, Tensor) and is_float(x.dtype):
            return full(x.shape, x.scalar(0))
        return x.imaginary if isinstance(x, Complex) else x

    reals = function(*tree_map(lambda x: x.real if isinstance(x, Complex) else x, arguments))
    return tree_map(Complex, reals, function(*tree_map(imaginary, arguments)))
