"""Devices and tensors of a remote machine, and the requests that carry them."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lissom import _core
from lissom.errors import Error, InputError
from lissom.rpc import values
from lissom.rpc.connection import Connection
from lissom.rpc.messages import Message
from lissom.runtime import dtypes
from lissom.runtime.device import CPU, Device, parse_device
from lissom.runtime.inputs import Array
from lissom.runtime.tensor import Tensor


@dataclass(frozen=True, slots=True)
class RemoteDevice(Device):
    address: str = ""

    def __str__(self) -> str:
        return f"{self.kind}({self.index}) at {self.address}"


class ReceivedTensor(Tensor):
    """A result that has been copied to this machine."""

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
    """A tensor on a session's device. Passing it as an input there does not send it again.

    It lasts until it is dropped or the session ends.
    """

    __slots__ = ("__weakref__", "_device", "_dtype", "_handle", "_session", "_shape")

    def __init__(
        self, session: SessionClient, handle: int, dtype: str, shape: list[int], device: str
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


class SessionClient:
    """The part of a `Session` that its tensors and VMs use. They keep the session open."""

    def __init__(self, address: str, connection: Connection) -> None:
        self.address, self._connection = address, connection

    def _remote(self, device: Device) -> Device:
        return RemoteDevice(device.kind, device.index, self.address)

    def _name_of(self, device: object) -> str:
        """A local device stands for the server's device of the same kind and index."""
        if (
            not isinstance(device, Device)
            or getattr(device, "address", self.address) != self.address
        ):
            raise Error(
                f"expected this session's device, such as {self._remote(CPU)}, not {device}"
            )
        return str(Device(device.kind, device.index))

    def _ask(
        self,
        operation: str,
        *arguments: object,
        handle: int | None = None,
        keep: bool | str = False,
        classes: Sequence[type] = (),
    ) -> Any:
        nodes, buffers = values.encode(arguments, self._handle_of)
        header = {"operation": operation, "handle": handle, "keep": keep, "value": nodes}
        reply = self._connection.ask(Message(header, buffers))
        resolve = partial(RemoteTensor, self)
        return values.decode(reply.header["value"], reply.buffers, resolve, ReceivedTensor, classes)

    def _handle_of(self, value: object) -> values.Node | None:
        if not isinstance(value, RemoteTensor):
            return None
        if value._session is not self:
            raise InputError("a RemoteTensor belongs to another session: pass its numpy()")
        return ["handle", value._handle]
