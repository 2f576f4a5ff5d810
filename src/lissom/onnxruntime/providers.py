"""Execution providers. Lissom stands for the CPU's, and the others are not available."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import NoReturn, TypeAlias

from lissom.errors import Error
from lissom.onnxruntime.devices import OrtMemoryInfo, cpu_memory
from lissom.onnxruntime.enums import OrtDeviceMemoryType, OrtHardwareDeviceType
from lissom.onnxruntime.exceptions import failure, unsupported
from lissom.runtime import cpus

CPU = "CPUExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, object]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, object]] | None

_KNOWN = (
    *("Tensorrt", "CUDA", "MIGraphX", "OpenVINO", "Dnnl", "VitisAI", "QNN", "Nnapi", "VSINPU"),
    *("Js", "CoreML", "Dml", "Rknpu", "WebNN", "WebGpu", "Xnnpack", "CANN", "Azure", "CPU"),
)
_VENDORS = {"GenuineIntel": ("Intel", 0x8086), "AuthenticAMD": ("AMD", 0x1022)}


def get_all_providers() -> list[str]:
    """The providers that ONNX Runtime knows, in its order of preference."""
    return [f"{name}ExecutionProvider" for name in _KNOWN]


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def check_and_normalize_provider_args(
    providers: Providers, provider_options: ProviderOptions, available_provider_names: Sequence[str]
) -> tuple[list[str], list[dict[str, str]]]:
    """The names, and each one's options as text. Warns of a provider that is not available."""
    chosen: dict[str, dict[str, str]] = {}
    for name, options in _pairs(providers, provider_options):
        if name in chosen:
            warnings.warn(f"Duplicate provider '{name}' encountered, ignoring.", stacklevel=4)
        elif name not in available_provider_names:
            # Programs filter this warning by ONNX Runtime's first words.
            warnings.warn(
                f"Specified provider '{name}' is not in available provider names. "
                "Lissom runs the model on the CPU.",
                stacklevel=4,
            )
        chosen.setdefault(name, {str(key): str(value) for key, value in options.items()})
    return [*chosen], [*chosen.values()]


def _pairs(
    providers: Providers, options: ProviderOptions
) -> list[tuple[str, Mapping[str, object]]]:
    if providers is None:
        return []
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise failure(ValueError, f"providers must be a list or None, not {providers!r:.60}")
    if options is None:
        pairs: list[object] = [(x, {}) if isinstance(x, str) else x for x in providers]
    elif isinstance(options, Sequence) and len(options) == len(providers):
        pairs = [*zip(providers, options, strict=True)]
    else:
        raise failure(ValueError, "provider_options must be a list with a dict for each provider")
    return [*map(_checked_pair, pairs)]


def _checked_pair(pair: object) -> tuple[str, Mapping[str, object]]:
    match pair:
        case tuple([str(name), Mapping() as options]):
            return name, options
    raise failure(ValueError, f"a provider is a name with a dict of options, not {pair!r:.60}")


def check_providers(providers: Providers, options: ProviderOptions, *, may_fall_back: bool) -> None:
    """As in ONNX Runtime, a faulty request leads to the CPU, unless falling back is disabled."""
    try:
        names, _ = check_and_normalize_provider_args(providers, options, [CPU])
        if not may_fall_back and (unknown := set(names).difference(get_all_providers())):
            raise failure(RuntimeError, f"Unknown Provider Type: {min(unknown)}")
    except Error as error:
        if not may_fall_back:
            raise
        warnings.warn(f"{error}. Lissom runs the model on the CPU.", stacklevel=3)


class OrtHardwareDevice:
    """This machine's CPU."""

    def __init__(self) -> None:
        self.type, self.device_id = OrtHardwareDeviceType.CPU, 0
        self.vendor, self.vendor_id = _VENDORS.get(cpus.read_cpuinfo("vendor_id"), ("", 0))
        self.metadata: dict[str, str] = {}


class OrtEpDevice:
    """The CPU provider on this machine's CPU."""

    def __init__(self) -> None:
        self.ep_name, self.ep_vendor, self.device = CPU, "Lissom", OrtHardwareDevice()
        self.ep_metadata: dict[str, str] = {}
        self.ep_options: dict[str, str] = {}

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo | None:
        return cpu_memory() if memory_type == OrtDeviceMemoryType.DEFAULT else None

    def create_sync_stream(self) -> NoReturn:
        raise unsupported("the CPU provider has no streams")


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


def get_hardware_devices() -> list[OrtHardwareDevice]:
    return [OrtHardwareDevice()]
