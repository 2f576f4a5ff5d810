"""`lissom.ops.on_device`: marks the edges of an expression, which then hold through all passes."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler.graph import ir
from lissom.compiler.graph.devices import Pin, PinnedInput
from lissom.compiler.graph.op import PureOp
from lissom.compiler.graph.structure import Constant
from lissom.errors import CompileError, Error
from lissom.frontend.script.values import Value, as_tensor, describe, is_numeric
from lissom.frontend.tensors import Tensor, Tracer
from lissom.runtime.device import ACCELERATOR, CPU, HOST, OPENCL, Device, parse_device


def pin(tracer: Tracer, traced: Sequence[ir.Node], /, x: Value, device: Value) -> Value:
    """`traced` are the nodes that the expression added. They are built again, inside the marks."""
    builder, number = tracer.builder, _virtual_device(device)
    inside: dict[ir.Value, ir.Value] = {}

    def pinned(value: ir.Value) -> ir.Value:
        if value in inside or isinstance(value.op, Constant):
            return inside.get(value, value)
        return builder.emit(PinnedInput(number), value)

    def result(item: Value) -> Value:
        if isinstance(item, tuple):
            return type(item)(map(result, item))
        if not is_numeric(item):
            raise CompileError(f"on_device takes a tensor or a tuple of them, not {describe(item)}")
        return Tensor(tracer, builder.emit(Pin(number), pinned(as_tensor(tracer, item).value)))

    origins = builder.origins
    for node in traced:
        if isinstance(node.op, PureOp):
            builder.origins = node.origins
            inside[node.output] = builder.emit(node.op, *map(pinned, node.inputs))
    builder.origins = origins
    return result(x)


def _virtual_device(device: Value) -> int:
    try:
        device = parse_device(device) if isinstance(device, str) else device
    except Error as error:
        raise CompileError(str(error)) from None
    if not isinstance(device, Device):
        raise CompileError(
            f"on_device takes a device, or 'cpu' or 'opencl', not {describe(device)}"
        )
    if device not in (CPU, Device(OPENCL)):
        raise CompileError(
            f"an expression cannot be pinned to {device}: choose 'cpu' or 'opencl', and give the "
            "VirtualMachine the device that is to stand for 'opencl'"
        )
    return HOST if device == CPU else ACCELERATOR
