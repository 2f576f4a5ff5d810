"""Where tensors live and kernels run."""

from dataclasses import dataclass

from lissom.errors import Error


@dataclass(frozen=True, slots=True)
class Device:
    """A device, by kind and index. Get one from `lissom.cpu()`."""

    kind: str
    index: int = 0

    def __str__(self) -> str:
        return f"{self.kind}({self.index})"


CPU = Device("cpu")


def cpu(index: int = 0) -> Device:
    """The processors of this machine, which count as one device."""
    device = Device("cpu", index)
    require_available(device)
    return device


def require_available(device: object) -> None:
    if not isinstance(device, Device):
        raise Error(f"expected a device such as lissom.cpu(), not {device!r}")
    if device != CPU:
        raise Error(f"there is no device {device}: the only one is {CPU}")
