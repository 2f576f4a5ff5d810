"""Where tensors live and kernels run."""

import re
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from lissom import _core
from lissom.errors import Error

OPENCL = "opencl"
HOST, ACCELERATOR = 0, 1
"""The virtual devices that bytecode names. A VM binds them to real ones."""

_NAME = re.compile(r"(cpu|opencl)(?::(\d{1,9})|\((\d{1,9})\))?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Device:
    """A device, by kind and index. Get one from `lissom.cpu()` or `lissom.opencl()`."""

    kind: str
    index: int = 0

    @property
    def is_host(self) -> bool:
        """Whether it is the CPU, which also runs the bytecode."""
        return self.kind == "cpu"

    def __str__(self) -> str:
        return f"{self.kind}({self.index})"


CPU = Device("cpu")


def cpu(index: int = 0) -> Device:
    """The processors of this machine, which count as one device."""
    return require_available(Device("cpu", index))


def opencl(index: int = 0) -> Device:
    """One of this machine's OpenCL devices, as `lissom devices` lists them. GPUs come first."""
    return require_available(Device(OPENCL, index))


def default_device(target: str) -> Device:
    """The first device of the kind that runs code for `target`. It need not exist here."""
    return Device(OPENCL) if target.partition("+")[0] == OPENCL else CPU


def parse_device(name: str) -> Device:
    """From `cpu`, `opencl`, `opencl:1` or `opencl(1)`. It need not exist here."""
    if not (match := _NAME.fullmatch(name.strip().lower())):
        raise Error(f"there is no device {name!r:.60}: choose cpu, opencl or opencl:INDEX")
    return Device(match[1], int(match[2] or match[3] or 0))


def require_available(device: object) -> Device:
    if not isinstance(device, Device):
        raise Error(f"expected a device such as lissom.cpu(), not {device!r}")
    if type(device) is Device and device.kind == OPENCL:
        describe_opencl(device.index)
        return Device(OPENCL, int(device.index))
    if device != CPU:
        raise Error(f"there is no device {device}: this machine's CPU is {CPU}")
    return device


def describe_opencl(index: object) -> dict[str, Any]:
    found = _core.opencl_devices()
    if not isinstance(index, Integral) or not 0 <= int(index) < len(found):
        names = ", ".join(f"{Device(OPENCL, n)}, {each['name']}" for n, each in enumerate(found))
        raise Error(f"there is no device {OPENCL}({index!r}): the drivers offer {names or 'none'}")
    return found[int(index)]
