"""The OpenCL devices of this machine, and the targets that fit them."""

from collections.abc import Mapping
from typing import Any

from lissom import _core
from lissom.errors import Error
from lissom.runtime.cpus import OPTIONAL, describe_host
from lissom.runtime.device import CPU, OPENCL, Device

USUAL_GROUP = 256
USUAL_LOCAL_KB = 32
"""Kernels ask for no more, whatever a device has, so that one file runs on nearly all."""
DOUBLES = "fp64"


def opencl_target(info: dict[str, Any]) -> str:
    group = min(info["group_items"], USUAL_GROUP)
    local = min(info["local_bytes"] >> 10, USUAL_LOCAL_KB)
    return f"{OPENCL}+group{group}+local{local}" + f"+{DOUBLES}{OPTIONAL}" * bool(info[DOUBLES])


def find_device(listing: Mapping[str, Any], device: Device) -> dict[str, Any]:
    """Its entry in what `list_devices` gave, here or on another machine."""
    name = str(Device(device.kind, device.index))
    entries: dict[str, dict[str, Any]] = {each["device"]: each for each in listing["devices"]}
    if name not in entries:
        problem = listing["problem"] if device.kind == OPENCL else None
        raise Error(f"there is no device {name}: {problem or 'choose from ' + ', '.join(entries)}")
    return entries[name]


def list_devices() -> dict[str, Any]:
    """The `devices`, and the `problem` that keeps OpenCL's from the list, if there is one."""
    host = describe_host()
    devices = [
        {
            "device": str(CPU),
            "name": host["processor"],
            "type": "cpu",
            "target": host["target"] and host["target"] + host["offers"],
            "compute_units": host["cpus"],
        }
    ]
    try:
        found = _core.opencl_devices()
    except Error as error:
        return {"devices": devices, "problem": str(error)}
    devices += [
        {"device": str(Device(OPENCL, index)), **info, "target": opencl_target(info)}
        for index, info in enumerate(found)
    ]
    return {"devices": devices, "problem": None if found else "the OpenCL drivers offer no device"}
