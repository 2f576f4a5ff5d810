"""The operators that put tensors on devices. None changes an element."""

from __future__ import annotations

from dataclasses import dataclass

from lissom.compiler.graph.op import Op
from lissom.compiler.graph.types import TensorType, Type
from lissom.runtime.device import ACCELERATOR, HOST


@dataclass(frozen=True)
class PlacementOp(Op):
    device: int
    """A virtual device: 0 is the host, and 1 the accelerator."""

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        self.expect(len(inputs) == 1 and isinstance(inputs[0], TensorType), "takes one tensor")
        self.expect(self.device in (HOST, ACCELERATOR), f"there is no device {self.device}")
        return inputs


@dataclass(frozen=True)
class DeviceCopy(PlacementOp):
    """Copies a tensor to a device. It costs nothing if the tensor is already there."""


@dataclass(frozen=True)
class Pin(PlacementOp):
    """Ends an expression that must be computed on a device, and brings its result there."""


@dataclass(frozen=True)
class PinnedInput(PlacementOp):
    """Marks where an outside value enters a pinned expression."""
