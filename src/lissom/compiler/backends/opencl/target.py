"""The OpenCL devices that code can be generated for."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass

from lissom.compiler.backends.gpu import Gpu
from lissom.errors import CompileError
from lissom.runtime.cpus import OPTIONAL
from lissom.runtime.device import OPENCL
from lissom.runtime.gpus import DOUBLES, USUAL_GROUP, USUAL_LOCAL_KB, list_devices

_LIMIT = re.compile(r"(group|local)([1-9]\d{0,3})", re.ASCII)
_LEAST_LOCAL_KB = 4


@dataclass(frozen=True)
class OpenclTarget:
    machine: Gpu
    has_doubles: bool
    """A file only needs them if a kernel uses them."""
    processor: str | None = None
    """The name of this machine's own device, if it stands for that."""

    @property
    def name(self) -> str:
        group, local = self.machine.group_items, self.machine.local_bytes >> 10
        limits = f"+group{group}" * (group != USUAL_GROUP) + f"+local{local}" * (
            local != USUAL_LOCAL_KB
        )
        return OPENCL + limits


def find_target(name: str) -> OpenclTarget:
    """Plain `opencl` takes the limits of this machine's first device, if it has one."""
    for own in list_devices()["devices"][1:2] if name == OPENCL else ():
        return dataclasses.replace(parse_target(own["target"]), processor=own["name"])
    return parse_target(name)


def parse_target(name: str) -> OpenclTarget:
    _, *features = name.split("+")
    limits, has_doubles = {"group": USUAL_GROUP, "local": USUAL_LOCAL_KB}, False
    for feature in features:
        if feature.removesuffix(OPTIONAL) == DOUBLES:
            has_doubles = True
        elif match := _LIMIT.fullmatch(feature):
            limits[match[1]] = int(match[2])
        else:
            raise CompileError(
                f"target {OPENCL} has no feature {feature!r}: choose from {DOUBLES}, "
                f"group{USUAL_GROUP} (a work-group's items) and local{USUAL_LOCAL_KB} (its KB)"
            )
    if limits["local"] < _LEAST_LOCAL_KB:
        raise CompileError(f"kernels need at least {_LEAST_LOCAL_KB} KB of local memory")
    # A tree of sums takes local memory for each item.
    items = min(limits["group"], limits["local"] * 32)
    gpu = Gpu(1 << (items.bit_length() - 1), limits["local"] << 10)
    return OpenclTarget(gpu, has_doubles)
