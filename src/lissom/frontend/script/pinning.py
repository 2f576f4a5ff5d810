"""`lissom.ops.on_device`: marks the inputs and results of an expression with its device."""

from __future__ import annotations

from collections.abc import Callable

from lissom.compiler.graph.devices import Pin
from lissom.errors import CompileError, Error
from lissom.frontend.script.values import Value, as_tensor, describe, is_numeric
from lissom.frontend.tensors import Tracer
from lissom.runtime.device import ACCELERATOR, CPU, HOST, Device, device_kinds, parse_device


def pin(tracer: Tracer, /, x: Callable[[], Value], device: Callable[[], Value]) -> Value:
    """Takes its arguments as thunks, since `x` must be traced while the device is in force."""
    number = _virtual_device(device())

    def result(item: Value) -> Value:
        if isinstance(item, tuple):
            return type(item)(map(result, item))
        if not is_numeric(item):
            raise CompileError(f"on_device takes a tensor or a tuple of them, not {describe(item)}")
        return as_tensor(tracer, item).apply(Pin(number))

    with tracer.builder.pinning(number):
        return result(x())


def _virtual_device(device: Value) -> int:
    try:
        device = parse_device(device) if isinstance(device, str) else device
    except Error as error:
        raise CompileError(str(error)) from None
    _, *accelerators = kinds = [*map(repr, device_kinds())]
    if not isinstance(device, Device):
        raise CompileError(
            f"on_device takes a device, or {' or '.join(kinds)}, not {describe(device)}"
        )
    if device not in map(Device, device_kinds()):
        raise CompileError(
            f"an expression cannot be pinned to {device}: choose {' or '.join(kinds)}, and give "
            f"the VirtualMachine the device that is to stand for {' or '.join(accelerators)}"
        )
    return HOST if device == CPU else ACCELERATOR
