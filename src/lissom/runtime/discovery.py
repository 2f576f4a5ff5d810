"""Lists the devices of this machine, each with the target to compile for."""

from collections.abc import Mapping
from typing import Any

from lissom.errors import Error
from lissom.runtime.cpus import describe_host
from lissom.runtime.device import CPU, Device
from lissom.runtime.drivers import DRIVERS, Driver


def list_devices() -> dict[str, Any]:
    """The `devices`, CPU first, and the `problem` that keeps a driver's from the list, or None."""
    devices, problems = [_host_entry()], []
    for driver in DRIVERS.values():
        try:
            devices += _accelerator_entries(driver)
        except Error as error:
            problems.append(str(error))
    return {"devices": devices, "problem": "; ".join(problems) or None}


def find_device(listing: Mapping[str, Any], device: Device) -> dict[str, Any]:
    """A device's entry in what `list_devices` gave, here or on another machine."""
    name = str(Device(device.kind, device.index))
    entries: dict[str, dict[str, Any]] = {each["device"]: each for each in listing["devices"]}
    if name not in entries:
        lacks_kind = device.kind in DRIVERS and str(Device(device.kind)) not in entries
        problem = listing["problem"] if lacks_kind else None
        raise Error(f"there is no device {name}: {problem or 'choose from ' + ', '.join(entries)}")
    return entries[name]


def _host_entry() -> dict[str, Any]:
    host = describe_host()
    return {
        "device": str(CPU),
        "name": host["processor"],
        "type": CPU.kind,
        "target": host["target"] and host["target"] + host["offers"],
        "compute_units": host["cpus"],
    }


def _accelerator_entries(driver: Driver) -> list[dict[str, Any]]:
    found = driver.devices()
    if not found:
        raise Error(f"the {driver.title} drivers offer no device")
    return [
        {"device": str(Device(driver.kind, index)), **each, "target": driver.best_target(each)}
        for index, each in enumerate(found)
    ]
