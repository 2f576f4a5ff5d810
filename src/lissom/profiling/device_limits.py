"""The most arithmetic and memory traffic that an accelerator achieves."""

import numpy as np

from lissom import _core
from lissom.runtime.assembler import assemble
from lissom.runtime.device import ACCELERATOR, Device, describe_accelerator
from lissom.runtime.opencl import OPENCL
from lissom.runtime.program import (
    Build,
    BytecodeFunction,
    CallSite,
    Instruction,
    Kernel,
    Parameter,
    Program,
    Reg,
    Step,
)
from lissom.runtime.vm import VirtualMachine

_MAX_ITEMS = 128
_CHAINS, _STEPS = 6, 512
"""Each chain is a vector of 16, since a driver for CPUs does not widen a loop's scalars."""
_GROUPS_PER_UNIT = 32
_READ_BYTES = 128 << 20

# The results are never stored, but no compiler can know that.
_OPENCL_SOURCE = """
#define ARGUMENTS global const float16* x, long from, global float* y, long to
kernel void multiply(ARGUMENTS) {{
  float16 factor = x[0], sums[{chains}], total = 0;
  _Pragma("unroll") for (int c = 0; c < {chains}; ++c) sums[c] = x[c] + get_local_id(0);
  for (int step = 0; step < {steps}; ++step)
    _Pragma("unroll") for (int c = 0; c < {chains}; ++c) sums[c] = sums[c] * factor + factor;
  _Pragma("unroll") for (int c = 0; c < {chains}; ++c) total += sums[c];
  if (any(total < 0)) y[to / 4] = 1;
}}
kernel void stream(ARGUMENTS) {{
  if (any(x[from / 64 + get_global_id(0)] < 0)) y[to / 4] = 1;
}}
"""
_SOURCES = {OPENCL: _OPENCL_SOURCE}
"""The two benchmark kernels, by kind of device. Its driver compiles them."""


def measure_limits(device: Device) -> tuple[float, float]:
    """FLOP/s in f32, and bytes a second from the device's main memory."""
    info = describe_accelerator(device)
    items = min(info["group_items"], _MAX_ITEMS)
    zeros = np.zeros(min(_READ_BYTES, info["block_bytes"] // 2), np.uint8)
    groups = {
        "multiply": info["compute_units"] * _GROUPS_PER_UNIT,
        "stream": zeros.size // (64 * items),
    }
    vm = VirtualMachine(assemble(_program(device.kind, items, groups)), device, "naive")
    multiplying, streaming = (
        vm.benchmark(device, zeros, func_name=name, repeat=3, number=2).min for name in groups
    )
    operations = groups["multiply"] * items * _CHAINS * _STEPS * 16 * 2
    return operations / max(multiplying, 1e-9), zeros.size / max(streaming, 1e-9)


def _program(kind: str, items: int, groups: dict[str, int]) -> Program:
    x, y, byte = Reg(0), Reg(1), np.dtype(np.uint8)

    def function(site: int, name: str) -> BytecodeFunction:
        code = (
            Instruction("device_copy", (x, x, ACCELERATOR)),
            Instruction("alloc_storage", (y, 4, ACCELERATOR)),
            Instruction("alloc_tensor", (y, y, 0, byte, (4,))),
            Instruction("kernel", (site, (x,), (y,), (groups[name],))),
            Instruction("return", ((), ())),
        )
        return BytecodeFunction(name, (Parameter("x", byte, (None,)),), (), code)

    source = _SOURCES[kind].format(chains=_CHAINS, steps=_STEPS).encode()
    return Program(
        tuple(function(*each) for each in enumerate(groups)),
        (),
        tuple(Kernel(name, 1, 1, 1, (), ACCELERATOR, (Step(name, items, 0),)) for name in groups),
        tuple(CallSite(site, (), {}) for site in range(len(groups))),
        (Build("none", _core.HOST_ARCHITECTURE, (), b"", ()),),
        device_build=Build(kind, kind, (), source, (0,) * len(groups)),
    )
