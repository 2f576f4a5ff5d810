"""Tensors that have come from another machine, or that are still there."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lissom import _core
from lissom.runtime import dtypes
from lissom.runtime.device import CPU, Device, parse_device
from lissom.runtime.inputs import Array
from lissom.runtime.tensor import Tensor

if TYPE_CHECKING:
    from lissom.rpc.session import Session


@dataclass(frozen=True, slots=True)
class RemoteDevice(Device):
    address: str = ""

    def __str__(self) -> str:
        return f"{self.kind}({self.index}) at {self.address}"


class ReceivedTensor(Tensor):
    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array: np.ndarray[tuple[int, ...], np.dtype[Any]] = array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype

    @property
    def device(self) -> Device:
        return CPU

    def numpy(self) -> Array:
        return self._array.view()


class RemoteTensor(Tensor):
    """A tensor on a session's device. As an input there it is not sent again.

    It lasts until it is dropped or the session ends.
    """

    __slots__ = ("__weakref__", "_device", "_dtype", "_handle", "_session", "_shape")

    def __init__(
        self, session: Session, handle: int, dtype: str, shape: list[int], device: str
    ) -> None:
        self._device = session._remote(parse_device(device))
        self._session, self._handle, self._shape = session, handle, tuple(shape)
        self._dtype = dtypes.from_code(_core.DTYPES.index(dtype))
        weakref.finalize(self, session._connection.tell, "release", handle)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def device(self) -> Device:
        return self._device

    def numpy(self) -> Array:
        """Fetches a copy."""
        fetched: Tensor = self._session._ask("echo", self)
        return fetched.numpy()

    def __repr__(self) -> str:
        return f"RemoteTensor(shape={self.shape}, dtype={self.dtype.name}, device={self.device})"
